"""The child that fetches and converts a model. Progress goes to stderr; the cause of a failure, to stdout."""

import fcntl
import os
import sys
from pathlib import Path

import msgspec

from headstart.config.engine import Bits
from headstart.core.errors import UserError
from headstart.engine.weights import hub
from headstart.engine.weights.convert import convert
from headstart.engine.weights.quantize import bits_of, requantize
from headstart.engine.weights.source import Source


def prepare(source: Source, bits: Bits) -> None:
    """Processes take turns, and the file gets its name only when it is whole."""
    target = source.cached(bits)
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        for leftover in target.parent.glob("*.part"):
            leftover.unlink()
        part = target.with_suffix(".part")
        try:
            _make(source, bits, part)
            with part.open("rb") as written:
                os.fsync(written.fileno())
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)


def _make(source: Source, bits: Bits, part: Path) -> None:
    original = hub.download(source.name, bits) if source.kind == "hub" else Path(source.name)
    if original.is_dir():
        convert(original, bits, part)
    elif source.kind == "hub" or bits_of(original) == bits:
        part.symlink_to(original)
    else:
        requantize(original, bits, part)


def main() -> None:
    kind, name, bits = sys.argv[1:]
    try:
        prepare(*msgspec.convert(({"kind": kind, "name": name}, int(bits)), tuple[Source, Bits]))
    except (UserError, OSError) as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
