"""The command's entry point. A subcommand's module is imported only when it runs."""

import sys

from cyclopts import App

from headstart.core.errors import CallError, UserError

COMMANDS = ("serve", "report", "advise", "check", "bench", "rightsize", "index", "batch", "tune", "keys")


def main() -> None:
    app = App(name="headstart", help="The LLM gateway that keeps a latency budget.")
    for name in COMMANDS:
        app.command(f"headstart.cli.{name}:{name}", name=name)
    try:
        app()
    except (UserError, CallError) as error:
        sys.exit(f"headstart: {error}")
