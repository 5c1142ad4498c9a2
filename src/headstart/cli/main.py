"""The command's entry point. A subcommand's module is imported only when it runs."""

import io
import keyword
import logging
import os
import sys

from cyclopts import App, Parameter

from headstart.core.errors import CallError, UserError
from headstart.render.lines import PlainFormatter, without_controls

COMMANDS = {
    "init": "Write a first headstart.toml from the keys that are set.",
    "import": "Turn a LiteLLM file into a headstart.toml.",
    "doctor": "Check the file, the stores and every target.",
    "serve": "Run the gateway.",
    "demo": "Watch a budget being missed and then kept, on simulated providers.",
    "report": "Percentiles and cost, from the recorded calls.",
    "advise": "Name the bottleneck, and what would help most.",
    "bench": "Compare targets, routes or URLs under load.",
    "check": "Fail when a budget is broken, for CI.",
    "rightsize": "Find the smallest model that passes your cases.",
    "index": "Fill a retrieval source from files.",
    "search": "Show what a question retrieves, with scores.",
    "batch": "Answer a file of requests.",
    "tune": "Find a local model's fastest settings.",
    "keys": "Create, list, update and revoke gateway keys.",
    "schema": "Print the JSON Schema of headstart.toml.",
}


def application() -> App:
    summary = "The LLM gateway that keeps a latency budget."
    app = App(name="headstart", help=summary, default_parameter=Parameter(negative=()))
    for place, (name, does) in enumerate(COMMANDS.items()):
        module = f"{name}_" if keyword.iskeyword(name) else name
        app.command(f"headstart.cli.{module}:{module}", name=name, help=does, sort_key=place)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale: JSON is, and reports draw bars
    if logging.lastResort:  # where a command's warnings go
        logging.lastResort.setFormatter(PlainFormatter())
    try:
        try:
            application()()
        finally:
            print(end="", flush=True)  # which, unlike `flush`, does without a standard output
    except KeyboardInterrupt:  # while a command's module was loading
        sys.exit(130)
    except BrokenPipeError:  # as with `| head`; Python would try to write the rest again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, CallError) as error:
        sys.exit(without_controls(f"headstart: {error}"))
