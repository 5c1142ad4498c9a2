from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct


class Launch(Struct, frozen=True):
    """How to start an engine. Every backend takes `--host` and `--port`, which are added to the command."""

    command: Sequence[str]
    key_variable: str  # where it reads its key: a command line is visible to every user
    weights: Path | None = None
