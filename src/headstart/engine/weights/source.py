"""Finds a model's GGUF file in the cache, or else has it downloaded and converted.

That work happens in a child process: it can be stopped at any moment, and takes its memory with it.
"""

import asyncio
import hashlib
import logging
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

import msgspec
from msgspec import Struct

from headstart.config.engine import Bits
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.engine.child import Child, run_child
from headstart.engine.launch import EngineFailed

log = logging.getLogger(__name__)

DEFAULT_BITS: Bits = 8
PROGRESS_SECONDS = 10  # between two log lines about one step
_LOOK_SECONDS = 0.5
_LAYOUT = "models-v1"  # raise it when the converter's output changes
_BAR = re.compile(r"\|[^|]*\| |\x1b\[A")  # with the cursor's moves between bars
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(/.+\.gguf)?", re.IGNORECASE)


class ModelSource(Struct, frozen=True):
    """Where a model's weights come from: a local file or folder, or the Hugging Face hub."""

    kind: Literal["file", "folder", "hub"]
    name: str  # an absolute path, `owner/repository` or `owner/repository/file.gguf`

    @property
    def is_gguf(self) -> bool:
        """One given file, which is served as it is unless `bits` is set."""
        return self.kind == "file" or (self.kind == "hub" and self.name.count("/") > 1)

    def cached(self, bits: Bits | None) -> Path:
        """The finished file, or a link to it. It exists only once it is whole."""
        label = re.sub(r"[^\w.-]", "-", Path(self.name).name)
        origin = self.name if self.kind == "hub" else identity(Path(self.name))
        digest = hashlib.sha256(origin.encode()).hexdigest()[:12]
        return _cache_folder() / f"{label}-{digest}" / (f"{bits}-bit.gguf" if bits else "original.gguf")


def find_source(model: str, config: Config) -> ModelSource:
    path = config.path(model)
    if path.is_dir():
        return ModelSource("folder", str(path))
    if path.is_file() and path.suffix == ".safetensors":
        return ModelSource("folder", str(path.parent))
    if path.is_file():
        return ModelSource("file", str(path))
    names_a_local_file = model.count("/") == 1 and model.lower().endswith((".gguf", ".safetensors"))
    if _HUB_NAME.fullmatch(model) and not names_a_local_file:
        return ModelSource("hub", model)
    raise UserError(
        f'there is no {path}; name a GGUF file, a folder of safetensors, or a hub repository as "owner/name"'
    )


def identity(path: Path) -> str:
    """Changes when the file, or a file in the folder, does."""
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    return repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _cache_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser().absolute() / "headstart" / _LAYOUT


async def obtain(source: ModelSource, bits: Bits | None, *, to_log: bool = False) -> Path:
    """Progress is drawn on standard error, or with `to_log` goes to the log."""
    if source.kind == "file" and bits is None:
        return Path(source.name)
    bits = bits if source.is_gguf else bits or DEFAULT_BITS
    cached = await asyncio.to_thread(source.cached, bits)
    if not cached.exists():
        await _prepare(source, bits, to_log)
    # llama.cpp finds the other parts of a split model beside the first, so it needs the real name.
    return cached.readlink() if cached.is_symlink() else cached


async def _prepare(source: ModelSource, bits: Bits | None, to_log: bool) -> None:
    arguments = msgspec.json.encode((source, bits)).decode()
    command = [sys.executable, "-P", "-m", "headstart.engine.weights.prepare", arguments]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as drawn:
        async with run_child(command, stdout=output, stderr=drawn if to_log else None, gently=True) as child:
            await (_log_progress(child, drawn) if to_log else child.ended())
            if not child.succeeded:
                output.seek(0)
                cause = output.read().decode(errors="replace").strip()
                raise EngineFailed(f"{source.name}: {cause or f'its preparation {child.how_it_ended}'}")


async def _log_progress(child: Child, drawn: IO[bytes]) -> None:
    """Until the child ends. A bar is drawn again after each carriage return, and only its latest counts."""
    offset, line, due, running = 0, b"", time.monotonic() + PROGRESS_SECONDS, True
    while running:
        with suppress(TimeoutError):
            await asyncio.wait_for(child.ended(), _LOOK_SECONDS)
        running = child.alive
        fresh = await asyncio.to_thread(os.pread, drawn.fileno(), 1 << 20, offset)
        offset += len(fresh)
        *lines, line = [each.rpartition(b"\r")[2] for each in (line + fresh).split(b"\n")]
        if time.monotonic() >= due or not running:
            lines, due = [*lines, line], time.monotonic() + PROGRESS_SECONDS
        for each in lines:
            if text := _BAR.sub(" ", each.decode(errors="replace")).strip():
                log.info("%s", text)
