"""The CI gate's judgement of prompt files against a token budget."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from headstart.bench.check import Finding
from headstart.bench.workload import tokens_in
from headstart.context.tokens import text_tokens
from headstart.core.errors import UserError
from headstart.tables import read_conversations, read_text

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
    if files := sorted(file for file in path.rglob("*") if file.is_file() and not _hidden(file, path)):
        return files
    raise UserError(f"{path}: holds no prompt files")


def _hidden(file: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in file.relative_to(folder).parts)


def _sizes(file: Path) -> list[int]:
    if file.suffix.lower() in _ONE_PROMPT_A_ROW:
        return list(map(tokens_in, read_conversations(file)))
    return [text_tokens(read_text(file))]
