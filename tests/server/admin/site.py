"""One gateway with an admin key, its providers and one Chromium, for the browser tests to share."""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import Browser, async_playwright

from headstart.config.load import load_config
from headstart.gateway import Gateway, WorkerId
from headstart.server.app import listening
from headstart.server.process.sockets import bind, url_of
from headstart.testing import Fault, Model, SimulatedProvider
from tests.ledger.records import BOX, write
from tests.support.gateway import InProcess, write_config
from tests.support.keys import make_key
from tests.support.servers import program

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}

MODELS = {
    "quick": Model(reply="Hello there."),
    "late": Model(ttft=0.3),
    "hung": Model(ttft=3600),
    "endless": Model(reply=100_000, speed=20),
    "stalling": Model(reply=20, speed=500, faults=[Fault("stall", after=5)]),
    "limited": Model(faults=[Fault(status=429, retry_after=0.01)]),
    "locked": Model(faults=[Fault(status=401, message="Incorrect API key provided")]),
}
CROWD = [f"endless-{number}" for number in range(8)]
ROUTES = """
[routes]
quick = { targets = ["sim/quick"] }
late = { targets = ["sim/late"], prepare = {} }
idle = { targets = ["sim/quick"] }
stalling = { targets = ["sim/stalling"], timeouts = { stall = "300ms" } }
failover = { targets = ["other/locked", "sim/quick"], pick = "in-order" }
limited = { targets = ["other/limited", "sim/quick", "box/m", "box/n"], pick = "in-order" }
planned = { targets = ["box/n", "box/m"], budget = { ttft_p95 = "200ms", max_extra_cost = 0.1 } }
alerting = { targets = ["box/m"], budget = { ttft_p95 = "1s" } }
support = { targets = ["box/m", "box/n"], budget = { ttft_p95 = "1s" } }
""" + "".join(f'{name} = {{ targets = ["sim/endless"] }}\n' for name in CROWD)
RESUMING = """
[routes.resuming]
targets = ["sim/stalling", "sim/quick"]
pick = "in-order"
resume = true
timeouts.stall = "300ms"
"""


@dataclass
class Site:
    browser: Browser
    gw: InProcess
    key: str
    provider: SimulatedProvider
    recordings: dict[str, str]  # by model: the stream that the providers `chat` and `messages` replay

    async def record(self, *calls):
        await write(self.gw.core.ledger, calls)

    def replay(self, file):
        """The target that answers with this recording."""
        recording = json.loads(file.read_text())
        self.recordings[file.stem] = recording["body"]
        return f"{recording['api']}/{file.stem}"

    @asynccontextmanager
    async def visit(self, address, size=DESKTOP, *, signed_in=True, url=None):
        """A script error, or a request to anywhere else, fails the test. `page.clock` can skip a wait."""
        url, faults = url or self.gw.url, []
        async with await self.browser.new_context(**size) as context:
            if signed_in:
                await context.request.post(f"{url}/api/sign-in", data={"key": self.key})
            page = await context.new_page()
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
            await page.clock.install()
            await page.goto(f"{url}/{address}")
            yield page
        assert not faults


@asynccontextmanager
async def started(folder, toml):
    async with AsyncExitStack() as exits:
        config, [listener] = load_config(write_config(folder, toml)), bind("127.0.0.1", 0)
        url = url_of(exits.enter_context(listener))
        core = await exits.enter_async_context(Gateway.open(config, environ={}, worker=WorkerId()))
        await exits.enter_async_context(listening(core, listener))
        yield InProcess(url, core, await exits.enter_async_context(aiohttp.ClientSession(url)), exits)


@asynccontextmanager
async def open_site(folder):
    recordings, replayer, chromium = {}, web.Application(), program("chromium")

    async def replay(request):
        return web.Response(
            text=recordings[(await request.json())["model"]], content_type="text/event-stream"
        )

    replayer.router.add_post("/v1/{path:.*}", replay)
    async with SimulatedProvider(MODELS) as provider, TestServer(replayer) as replaying:
        toml = f"[server]\nstore_text = true\n{BOX}{provider.toml('sim')}{provider.toml('other')}{ROUTES}"
        toml += RESUMING
        for api in ("chat", "messages", "responses"):
            toml += f'[providers.{api}]\napi = "{api}"\nbase_url = "{replaying.make_url("/v1")}"\n'
        async with started(folder, toml) as gw, async_playwright() as playwright:
            admin = await make_key(gw, "ops", admin=True)
            gw.http.headers.update(admin)
            async with await playwright.chromium.launch(executable_path=chromium) as browser:
                yield Site(browser, gw, admin["authorization"].removeprefix("Bearer "), provider, recordings)
