"""`headstart rightsize`: the smallest model that passes the user's own cases."""

from pathlib import Path
from typing import Annotated

import uvloop
from cyclopts import Parameter, validators

from headstart.bench.gateways import private_gateway
from headstart.cli.options import print_json
from headstart.cli.signals import until_stopped
from headstart.config.load import load_config
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.datasets import read_text
from headstart.render import page, terminal
from headstart.render.units import plural
from headstart.rightsize import report
from headstart.rightsize.cases import Defaults, read_cases
from headstart.rightsize.evaluation import Evaluator, ModelClient, one_route_each
from headstart.rightsize.results import StudyFindings
from headstart.rightsize.scoring import Method
from headstart.rightsize.study import Study
from headstart.rightsize.training import publish

_Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]
_Share = Annotated[float | None, Parameter(validator=validators.Number(gte=0, lte=1))]


def rightsize(
    cases: Path,
    /,
    *,
    route: str,
    also: tuple[str, ...] = (),
    score: Method | None = None,
    schema: Path | None = None,
    judge: str | None = None,
    min_quality: _Share = None,
    system: Path | None = None,
    shorten: bool = False,
    train: Annotated[bool, Parameter(negative="--no-train")] = True,
    max_tokens: _Count = 1024,
    concurrency: _Count = 4,
    max_cost: float = 5.0,
    html: Path | None = None,
    config: Path | None = None,
    json: bool = False,
) -> None:
    """Score a route's targets on your own prompts, and train its easy router.

    Parameters
    ----------
    cases
        JSONL or CSV, with the columns prompt (or messages) and expected.
    route
        The route whose targets and easy targets are tried.
    also
        Another provider/model to try. May be repeated.
    score
        For rows without a score column. By default it follows from what is expected.
    schema
        A JSON Schema file, for rows without a schema column.
    judge
        The provider/model that grades open answers.
    min_quality
        The share of cases that passes. By default, keep_quality of the best target's.
    system
        A file with the system prompt, for rows without one.
    shorten
        Have a model write a shorter system prompt, and score that too.
    train
        Train the route's easy router, replacing the one that the gateway uses.
    max_tokens
        The limit of each answer.
    concurrency
        Calls at a time.
    max_cost
        Dollars. Send nothing if the likely cost is higher.
    html
        Also write a report with charts to this file.
    config
        The configuration file.
    json
        Print JSON, with every answer.
    """
    settings = load_config(config)
    if route not in settings.routes:
        known = ", ".join(settings.routes) or "none; add a [routes.NAME] table with its targets"
        raise UserError(f"--route: no route is named {route!r}; the configuration has {known}")
    if html:
        page.check_writable(html)
    rows = read_cases(cases, Defaults(score, _text(system), _text(schema), judged=judge is not None))
    study = Study(route, settings.routes[route], rows, also, judge, shorten, min_quality, train)
    findings = uvloop.run(until_stopped(_run(study, settings, max_tokens, concurrency, max_cost)))
    if json:
        print_json(findings)
    else:
        report.print_findings(findings, terminal.Terminal())
    if html:
        html.write_text(report.html(findings), encoding="utf-8")
    if findings.easy and not findings.easy.stored:
        raise UserError("the easy router could not be stored; check the data folder, database or Redis")
    if all(result.errors == findings.cases for result in findings.targets):
        raise UserError("every call failed")


async def _run(
    study: Study, config: Config, max_tokens: int, concurrency: int, max_cost: float
) -> StudyFindings:
    async with private_gateway(one_route_each(config, study.name, study.targets)) as gateway:
        client = ModelClient(gateway, max_tokens)
        terminal.state_cost(plural(len(study.cases), "case"), await study.likely_costs(client), max_cost)
        with terminal.progress_bars() as progress:
            findings, router = await study.run(Evaluator(client, study.judge, concurrency, progress))
    if router and findings.easy:
        findings.easy.stored = await publish(config, study.name, router)
    return findings


def _text(path: Path | None) -> str:
    return read_text(path).strip() if path else ""
