"""`headstart bench`: targets, routes and other servers, head to head."""

import gc
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import uvloop
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from headstart.bench import report
from headstart.bench.budgets import budget_from
from headstart.bench.contenders import for_benchmark, off_the_record, with_urls
from headstart.bench.plan import Load, Stage
from headstart.bench.results import Result, Results, to_json
from headstart.bench.runner import Contender, Runner
from headstart.cli.options import seconds
from headstart.config.load import load_config
from headstart.core.errors import UserError
from headstart.gateway import Gateway
from headstart.insight import units
from headstart.server.sockets import allow_many_sockets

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
    settings, stages, patience = load_config(config), load.stages(), seconds("--timeout", timeout)
    if not (contenders or settings.routes):
        raise UserError("name what to measure: a route, provider/model, MODEL@URL or local")
    if html and (html.is_dir() or not os.access(html.parent, os.W_OK)):
        raise UserError(f"--html: cannot write {html}; name a file in a folder that exists")
    common = budget_from(budget, settings) if budget else None
    settings, models = with_urls(settings, contenders or list(settings.routes), key_env)
    settings = for_benchmark(settings, keep_caches=keep_caches)

    async def measure() -> Results:
        with nullcontext(settings) if seed_router else off_the_record(settings) as opened:
            async with Gateway.open(opened) as gateway:
                runner = Runner(gateway, patience, keep_caches)
                field = runner.field(models, common)
                cost = await _state_cost(runner, field, stages, max_cost)
                return Results(estimated_cost_usd=cost, results=await _run(runner, field, stages))

    allow_many_sockets()  # an overloaded server leaves thousands of calls open
    results = uvloop.run(measure())
    if json:
        print(to_json(results))
    else:
        report.print_results(results.results, Console())
    if html:
        html.write_text(report.html(results.results), encoding="utf-8")
    if silent := models.keys() - {r.name for r in results.results if r.errors < r.calls}:
        raise UserError(f"every call to {', '.join(sorted(silent))} failed")


async def _state_cost(
    runner: Runner, field: Sequence[Contender], stages: Sequence[Stage], most: float
) -> float | None:
    costs = {contender.name: await runner.likely_cost(contender, stages) for contender in field}
    known, calls = sum(filter(None, costs.values())), sum(len(stage.jobs) for stage in stages)
    each = ", ".join(f"{name} {units.dollars(cost)}" for name, cost in costs.items())
    told = f"Likely cost of {'up to ' if len(stages) > 1 else ''}{calls:,} calls each: {each}."
    if last := stages[-1].jobs[-1].at:
        told += f" They arrive over {units.duration(last * 1000)}."
    Console(stderr=True).print(told, markup=False, highlight=False, soft_wrap=True)
    if known > most:
        raise UserError(
            f"{units.dollars(known)} is over --max-cost {most:g}; raise that, or lower --requests"
        )
    return None if None in costs.values() else known


async def _run(runner: Runner, field: Sequence[Contender], stages: Sequence[Stage]) -> list[Result]:
    for contender in field:
        await runner.warm_up(contender, stages[0].jobs[0])
    gc.freeze()  # a full collection of all that is loaded would pass for a slow call
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    # Drawing holds up the calls being timed, so it is done seldom.
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as progress:
        return await runner.run(field, stages, progress)
