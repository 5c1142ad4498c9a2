"""A cached route in front of a simulated provider."""

from tests.support.gateway import ask

PRICES = "models.m.prices = { input = 1000, output = 1000 }\n"


def config(provider, cache="{}", api="chat", more=""):
    return f'{provider.toml(api=api)}{PRICES}[routes.r]\ntargets = ["sim/m"]\ncache = {cache}\n{more}'


async def status(gw, body=None, **options):
    return (await gw.chat(body or ask("r"), **options)).headers["x-headstart-cache"]
