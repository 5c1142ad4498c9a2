"""The CI gate's judgement of prompt files against a token budget."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from headstart.bench.check import Finding
from headstart.context.tokens import text_tokens
from headstart.core.errors import UserError
from headstart.tables import read_conversations

_ONE_PROMPT_A_ROW = (".jsonl", ".ndjson", ".csv", ".tsv")


def against_token_budget(paths: Iterable[Path], most: int) -> Iterator[Finding]:
    for file in (file for path in paths for file in _files(path)):
        sizes = _sizes(file)
        largest = max(sizes)
        which = f"prompt {sizes.index(largest) + 1:,} of {len(sizes):,} has " if len(sizes) > 1 else ""
        yield Finding(str(file), "tokens", largest <= most, f"{which}about {largest:,} against {most:,}")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    shown = (
        file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts)
    )
    if files := sorted(filter(Path.is_file, shown)):
        return files
    raise UserError(f"{path}: holds no prompt files")


def _sizes(file: Path) -> list[int]:
    if file.suffix.lower() in _ONE_PROMPT_A_ROW:
        return [sum(_tokens(m.get("content")) for m in messages) for messages in read_conversations(file)]
    try:
        return [text_tokens(file.read_text(encoding="utf-8-sig"))]
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file}: not UTF-8 text; save it as UTF-8") from error


def _tokens(content: object) -> int:
    return text_tokens(content if isinstance(content, str) else msgspec.json.encode(content).decode())
