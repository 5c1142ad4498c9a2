"""What each backend's planner hands to the code that starts engines."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct


class Launch(Struct, frozen=True):
    """How to start an engine. Every backend takes `--host` and `--port`, which are added to the command."""

    command: Sequence[str]
    # A command line is visible to every user, so the key goes in this variable, or else in a `--config` file.
    key_variable: str | None
    weights: Path | None = None
