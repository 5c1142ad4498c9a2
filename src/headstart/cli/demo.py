"""`headstart demo`: a latency budget missed and then kept, on simulated providers and with no key."""

import asyncio
import logging
import signal
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from random import Random

import uvloop

from headstart.cli.options import seconds
from headstart.config.load import load_config
from headstart.core.handler import collect
from headstart.core.record import CallRecord
from headstart.gateway import Gateway, WorkerId
from headstart.render.lines import Line, print_lines
from headstart.render.units import duration
from headstart.server.app import listening
from headstart.server.process.sockets import bind, url_of
from headstart.testing import Model, SimulatedProvider, lognormal

BUDGET_MS, CALLS_A_SECOND = 500, 30
_TTFT = {"simulated-a": lognormal(0.15, p95=1.0), "simulated-b": lognormal(0.17, p95=1.1)}
_BUDGETS = {
    "simulated-before": f'{{ ttft_p95 = "{BUDGET_MS}ms" }}',
    "simulated-after": f'{{ ttft_p95 = "{BUDGET_MS}ms", max_extra_cost = 0.5 }}',
}
_PRICES = "models.m.prices = { input = 1, output = 4 }\n"


def demo(*, port: int = 0, each: str = "16s") -> None:
    """Send calls to two simulated providers with slow tails: first with no money for speed, then with some.

    In a terminal the calls and the dashboard then go on until Ctrl-C. Nothing is kept.

    Parameters
    ----------
    port
        The dashboard's port; 0 takes any free one.
    each
        How long each of the two parts lasts.
    """
    logging.getLogger("headstart").setLevel(logging.ERROR)  # the first part misses its budget on purpose
    stopped = suppress(KeyboardInterrupt, asyncio.CancelledError)
    with tempfile.TemporaryDirectory(prefix="headstart-demo-") as folder, stopped:
        uvloop.run(_run(Path(folder), port, max(1.0, seconds("--each", each))))


async def _run(folder: Path, port: int, part_seconds: float) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):  # closing the terminal must remove the folder too
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    async with AsyncExitStack() as exits:
        toml = '[server]\ndata_dir = "data"\n'
        for seed, (name, ttft) in enumerate(_TTFT.items()):
            provider = SimulatedProvider(Model(ttft=ttft, speed=200, reply=20), seed=seed, keep_log=False)
            toml += (await exits.enter_async_context(provider)).toml(name) + _PRICES
        for route, budget in _BUDGETS.items():
            toml += f"[routes.{route}]\ntargets = {[f'{name}/m' for name in _TTFT]}\nbudget = {budget}\n"
        (file := folder / "headstart.toml").write_text(toml)
        listener = exits.enter_context(bind("127.0.0.1", port)[0])
        gateway = await exits.enter_async_context(
            Gateway.open(load_config(file), environ={}, worker=WorkerId())
        )
        gateway.services.random.seed(0)
        await exits.enter_async_context(listening(gateway, listener))

        _say(Line("Everything here is simulated: no model runs, and no money is spent.", "bold"))
        _say(
            Line("Two providers answer in about 160 ms, but now and then take seconds."),
            Line(f"Watch the dashboard: {url_of(listener)}/#overview?range=15m"),
        )
        for route, budget in _BUDGETS.items():
            _say(Line(), Line(f"budget = {budget}", "cyan"))
            _say(_verdict(await _send(gateway, route, part_seconds)))
        if sys.stdin.isatty() and sys.stdout.isatty():
            _say(Line(), Line("The calls go on, on both routes, until Ctrl-C. Next: `headstart init`."))
            while True:
                await asyncio.gather(*(_send(gateway, route, part_seconds) for route in _BUDGETS))


async def _send(gateway: Gateway, route: str, for_seconds: float) -> list[CallRecord]:
    async def call() -> CallRecord:
        question = f"Question {gateway.clock():.6f}"  # were any repeated, the advice would be a cache
        body = {"model": route, "stream": True, "messages": [{"role": "user", "content": question}]}
        request = gateway.dispatcher.request("chat", body, purpose="", background=False)
        await collect(gateway.dispatcher, request)
        return request.call.record

    calls, random = [], Random(0)
    async with asyncio.TaskGroup() as group:
        for _ in range(int(for_seconds * CALLS_A_SECOND)):
            calls.append(group.create_task(call()))
            await asyncio.sleep(random.expovariate(CALLS_A_SECOND))
    await gateway.ledger.flush()  # which prices them
    return [each.result() for each in calls]


def _verdict(calls: list[CallRecord]) -> Line:
    waits = sorted(call.ttft_ms or call.total_ms for call in calls)
    p95, late = waits[int(0.95 * len(waits))], sum(wait > BUDGET_MS for wait in waits) / len(waits)
    losers, spent = sum(call.loser_cost_usd for call in calls), sum(call.cost_usd or 0 for call in calls)
    extra = losers / (spent - losers)
    figures = f"p95 {duration(p95)}; {late:.1%} of {len(waits)} calls late; {extra:.0%} more spend"
    return Line(f"  Kept: {figures}", "bold") if p95 <= BUDGET_MS else Line(f"  Missed: {figures}", "red")


def _say(*lines: Line) -> None:
    print_lines(lines)
    sys.stdout.flush()
