"""`headstart bench`: targets, routes and other servers, head to head."""

import gc
import time
from collections.abc import Sequence
from pathlib import Path

import uvloop

from headstart.bench import report
from headstart.bench.gateways import for_benchmark, private_gateway
from headstart.bench.options import Load, Stage, budget_from, with_urls
from headstart.bench.results import BenchReport, to_json, total_cost
from headstart.bench.runner import Contender, Runner
from headstart.bench.workload import sizes_in_words
from headstart.cli.options import seconds
from headstart.cli.signals import until_stopped
from headstart.config.load import load_config
from headstart.core.errors import UserError
from headstart.gateway import Gateway
from headstart.render import page, terminal, units
from headstart.render.lines import printable_json
from headstart.render.units import plural
from headstart.server.process.sockets import allow_many_sockets

_DEFAULT_LOAD = Load()


def bench(
    *contenders: str,
    load: Load = _DEFAULT_LOAD,
    budget: str | None = None,
    timeout: str = "2m",
    key_env: str | None = None,
    keep_caches: bool = False,
    seed_router: bool = False,
    max_cost: float = 1.0,
    html: Path | None = None,
    config: Path | None = None,
    json: bool = False,
) -> None:
    """Measure routes, targets or other servers head to head.

    Parameters
    ----------
    contenders
        Routes, provider/model, or MODEL@URL. By default, every route.
    budget
        For goodput: a preset, a route's name, or keys such as ttft_p95=500ms.
        By default a route's own, else the first route's, else chat.
    timeout
        When to give up on a call.
    key_env
        The environment variable that holds the key for MODEL@URL.
    keep_caches
        Send prompts unchanged, and leave the routes' response caches on.
    seed_router
        Record the calls like any others, so that the gateway starts out with these forecasts.
    max_cost
        Dollars. Send nothing if the likely cost is higher.
    html
        Also write a report with charts to this file.
    config
        The configuration file.
    json
        Print JSON, which `headstart check` reads.
    """
    settings, stages, timeout_seconds = load_config(config), load.stages(), seconds("--timeout", timeout)
    if not (contenders or settings.routes):
        raise UserError("name what to measure: a route, provider/model, MODEL@URL or local")
    if html:
        page.check_writable(html)
    common_budget = budget_from(budget, settings) if budget else None
    settings, models = with_urls(settings, contenders or list(settings.routes), key_env)
    settings = for_benchmark(settings, keep_caches=keep_caches)

    async def measure() -> BenchReport:
        async with Gateway.open(settings) if seed_router else private_gateway(settings) as gateway:
            runner = Runner(gateway, timeout_seconds, keep_caches)
            return await _run(runner, runner.contenders(models, common_budget), stages, max_cost)

    allow_many_sockets()  # an overloaded server leaves thousands of calls open
    results = uvloop.run(until_stopped(measure()))
    _print(results, json)
    if html:
        html.write_text(report.html(results), encoding="utf-8")
    answered = {result.name for result in results.results if result.errors < result.calls}
    if unanswered := models.keys() - answered:
        raise UserError(f"every call to {', '.join(sorted(unanswered))} failed")


async def _run(
    runner: Runner, contenders: Sequence[Contender], stages: Sequence[Stage], max_cost: float
) -> BenchReport:
    costs = {contender.name: await runner.likely_cost(contender, stages) for contender in contenders}
    terminal.state_cost(_describe(stages), costs, max_cost)
    for contender in contenders:
        await runner.warm_up(contender, stages[0].jobs[0])
    started = time.time()
    gc.freeze()  # a full collection of all that is loaded would pass for a slow call
    with terminal.progress_bars() as progress:
        results = await runner.run(contenders, stages, progress)
    cost = total_cost(costs.values())
    return BenchReport(
        estimated_cost_usd=cost, results=results, started=started, workload=sizes_in_words(stages[-1].jobs)
    )


def _describe(stages: Sequence[Stage]) -> str:
    calls = f"{plural(sum(len(stage.jobs) for stage in stages), 'call')} each"
    if len(stages) > 1:
        return f"up to {calls}"
    last_arrival = stages[0].jobs[-1].at
    return f"{calls}, over {units.duration(last_arrival * 1000)}" if last_arrival else calls


def _print(results: BenchReport, json: bool) -> None:
    if json:
        print(printable_json(to_json(results)))
        for warning in report.lag_warnings(results.results):
            terminal.tell(warning)
    else:
        report.print_results(results, terminal.Terminal())
