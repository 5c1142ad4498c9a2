"""A gateway that cannot know its keys is alive, but not ready, and serves nobody."""

from tests.support.gateway import ask
from tests.support.waiting import eventually


async def statuses(gw):
    health, ready = await gw.http.get("/health"), await gw.http.get("/ready")
    return health.status, ready.status, (await gw.chat(ask("sim/m"))).status


async def test_calls_wait_for_the_first_reading_of_the_keys(gateway, simulated, postgres_server, caplog):
    provider = (await simulated()).toml("sim")
    alone = await gateway(provider)  # it leaves a copy of no keys, which says nothing of PostgreSQL's
    assert await statuses(alone) == (200, 200, 200)
    await alone.stop()

    postgres_server.stop()
    toml = f'[server]\ndatabase_url = "{postgres_server.url}"\n{provider}'
    gw = await gateway(toml)
    assert await statuses(gw) == (200, 503, 503)
    postgres_server.start()
    await eventually(lambda: gw.core.keys.known)
    assert await statuses(gw) == (200, 200, 200)
    assert caplog.text.count("so calls are served") == 1
    await gw.stop()

    postgres_server.stop()
    assert await statuses(await gateway(toml)) == (200, 200, 200)
