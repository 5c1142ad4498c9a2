"""`headstart doctor`: find what would keep a configuration from working, and say how to fix it."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import uvloop

from headstart.check.diagnosis import Checkup, Status
from headstart.check.doctor import examine
from headstart.cli.options import print_json, seconds
from headstart.cli.signals import until_stopped
from headstart.render.lines import Line, Style, print_lines

_STYLES: dict[Status, Style | None] = {"ok": None, "warning": "yellow", "fault": "red"}


def doctor(
    *, no_calls: bool = False, timeout: str = "20s", config: Path | None = None, json: bool = False
) -> None:
    """Check the file, the stores and every target, with one tiny call each. Exits with 1 on any fault.

    A target that is over its route's TTFT budget gets up to two more calls, and is judged by the quickest.

    Parameters
    ----------
    no_calls
        Contact no provider, and so spend nothing.
    timeout
        How long each target has to answer.
    config
        The configuration file; by default headstart.toml, if there is one.
    json
        Print JSON.
    """
    logging.getLogger("headstart").setLevel(logging.CRITICAL)  # the findings say the same
    if not (allowed := seconds("--timeout", timeout)):
        sys.exit("headstart: --timeout must be more than zero")
    checks = uvloop.run(until_stopped(examine(config, calls=not no_calls, timeout=allowed)))
    faults = sum(each.status == "fault" for each in checks)
    if json:
        print_json({"ok": not faults, "checks": checks})
    else:
        verdict = f"Faults: {faults}." if faults else "No faults."
        print_lines([*_lines(checks), Line(), Line(verdict + " No provider was called." * no_calls, "bold")])
    sys.exit(1 if faults else 0)


def _lines(checks: list[Checkup]) -> Iterator[Line]:
    for subject in dict.fromkeys(each.subject for each in checks):
        yield Line(subject, "bold")
        for each in checks:
            if each.subject == subject:
                yield Line(f"  {each.status:<8} {each.check}: {each.message}", _STYLES[each.status])
                if each.fix:
                    yield Line(f"  {'':<8} fix: {each.fix}")
