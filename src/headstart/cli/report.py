"""`headstart report`: percentiles, cost and savings of the recorded calls."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from headstart.config.load import load_config
from headstart.config.values import Duration
from headstart.core.errors import UserError
from headstart.insight.report import Dimension, make_report
from headstart.ledger.history import open_history


def report(
    *,
    by: tuple[Dimension, ...] = ("route",),
    since: str = "7d",
    route: str | None = None,
    config: Path | None = None,
    json: bool = False,
) -> None:
    """Print p50, p95 and p99 of TTFT, speed and total time, with cost, savings and budgets.

    Parameters
    ----------
    by
        What to group by; `hour` is the local hour of day. Repeat it to cross two.
    since
        How far back to look, such as 15m, 24h or 90d.
    route
        Only this route.
    config
        The configuration file.
    json
        Print JSON.
    """
    try:
        start = max(0.0, time.time() - Duration.parse(since))
    except ValueError as error:
        raise UserError(f"--since: {error}") from error
    settings = load_config(config)
    with _without_collections(), open_history(settings) as history:
        rollups = history.rollups(since=start, routes=None if route is None else [route])
    result = make_report(rollups, start, tuple(dict.fromkeys(by)), settings.routes)
    if json:
        print(msgspec.json.format(msgspec.json.encode(result).decode()))
    elif result.groups:
        from headstart.insight.report_tables import print_report

        print_report(result, since)
    else:
        whose = "" if route is None else f" on route {route!r}"
        print(f"No calls{whose} in the last {since}. Send some through `headstart serve`, or raise --since.")


@contextmanager
def _without_collections() -> Iterator[None]:
    """Walking SQLAlchemy's objects, as they load and again at exit, would be a fifth of the command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
