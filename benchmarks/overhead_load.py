"""The overhead benchmark's workloads. Every answer is checked, so a gateway cannot be fast by failing."""

import asyncio
import itertools
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from benchmarks.processes import Server
from headstart.bench.simulated import Model
from headstart.providers.transport import Transport

STREAMS = 200
CONCURRENCY = 8
SETTLE_SECONDS = 1.2  # for work that a gateway puts off, such as writing its records
MODELS = {"whole": Model(reply=20), "brief": Model(reply=1), "paced": Model(reply=41, speed=20)}

_TOKEN = b"sim "
_LINE = 'The "quick" brown fox jumps over the lazy dog, and then it waits by the river for the ferry.\n'
_SMALL = [{"role": "user", "content": "Say hello. Call NUMBER."}]
_LARGE = [{"role": role, "content": _LINE * 52} for role in ("user", "assistant") * 10] + _SMALL  # 100 KB


@dataclass
class Client:
    base_url: str
    model_prefix: str = ""
    transport: Transport = field(default_factory=Transport)
    _numbers: itertools.count = field(default_factory=itertools.count)

    def caller(self, model: str, *, stream: bool, large: bool = False, tokens: int | None = None):
        """A function that makes one call, each with a prompt of its own, and gives its TTFT in seconds."""
        document = {"model": self.model_prefix + model, "stream": stream, "max_tokens": tokens or 100}
        before, after = (
            json.dumps(document | {"messages": _LARGE if large else _SMALL}).encode().split(b"NUMBER")
        )
        url, expected = f"{self.base_url}/chat/completions", tokens or MODELS[model].reply
        headers = [("content-type", "application/json"), ("authorization", "Bearer none")]

        async def call() -> float:
            body, answer, first = b"%b%d%b" % (before, next(self._numbers), after), b"", 0.0
            began = time.perf_counter()
            response = await self.transport.send("POST", url, headers, body)
            while piece := await response.read():
                answer += piece
                if not first and _TOKEN in answer:
                    first = time.perf_counter()
            response.close()
            if response.status != 200 or answer.count(_TOKEN) != expected:
                raise RuntimeError(f"{url} gave a wrong answer ({response.status}): {answer[-500:]!r}")
            return first - began

        return call


Turn = Callable[[Client], Awaitable[int]]  # one gateway's share of a round; gives the number of calls made


def closed_loop(seconds: float, model: str, concurrency: int = CONCURRENCY, **shape: bool) -> Turn:
    async def turn(client: Client) -> int:
        call, end = client.caller(model, **shape), time.perf_counter() + seconds

        async def user() -> int:
            made = 0
            while time.perf_counter() < end:
                await call()
                made += 1
            return made

        return sum(await asyncio.gather(*(user() for _ in range(concurrency))))

    return turn


def paced_streams(tokens: int | None = None) -> Turn:
    async def turn(client: Client) -> int:
        call = client.caller("paced", stream=True, tokens=tokens)

        async def stream(index: int) -> None:
            await asyncio.sleep(0.25 * index / STREAMS)  # or their chunks would all fall due together
            await call()

        return len(await asyncio.gather(*map(stream, range(STREAMS))))

    return turn


async def cpu_per_call(
    servers: Mapping[str, Server], clients: Mapping[str, Client], turn: Turn, rounds: int
) -> dict[str, float]:
    """Microseconds. The gateways take turns, so that all meet the same drift in the machine's speed."""
    before = {name: server.cpu_seconds() for name, server in servers.items()}
    calls = dict.fromkeys(servers, 0)
    for number in range(rounds):
        for name in reversed(servers) if number % 2 else servers:
            calls[name] += await turn(clients[name])
    await asyncio.sleep(SETTLE_SECONDS)
    return {
        name: (server.cpu_seconds() - before[name]) * 1e6 / calls[name] for name, server in servers.items()
    }


async def first_tokens(clients: Mapping[str, Client], rounds: int, calls: int = 25) -> dict[str, list[float]]:
    """Milliseconds, one call at a time."""
    waits: dict[str, list[float]] = {name: [] for name in clients}
    for _, (name, client) in itertools.product(range(rounds), clients.items()):
        call = client.caller("brief", stream=True)
        await call()  # the last gateway may still be busy with its own records
        waits[name] += [await call() * 1000 for _ in range(calls)]
    return waits
