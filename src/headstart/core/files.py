"""Files that other processes read or change while we run."""

from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """Differs whenever a file has been written or replaced."""

    inode: int
    modified_ns: int
    size: int


def stamp_of(file: Path) -> Stamp | None:
    """None if there is no such file to read."""
    try:
        status = file.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_mtime_ns, status.st_size)
