"""What a benchmark asks: synthetic prompts, the user's own, or the sizes and times in a trace."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from msgspec import Struct

from headstart.context.tokens import text_tokens
from headstart.core.errors import UserError
from headstart.core.types import JsonObject
from headstart.tables import Row, read_conversations, read_rows

MAX_TOKENS = 2_000_000
BLOCK_TOKENS = 512  # that each of a trace's `hash_ids` stands for

# With its space, each is one token to the usual tokenizers, and four characters to those who estimate.
_WORDS = "air art bag bed box boy car cat cup day dog egg eye fly hat ice job key law map oil pen sea sun"
_TASK = "Write a very long story with these words."
_TASK_TOKENS = 10
_TIME = ("timestamp", "timestamp_ms")
_INPUT = ("input_length", "input_tokens", "prompt_tokens", "context_tokens")
_OUTPUT = ("output_length", "output_tokens", "completion_tokens", "generated_tokens")


class Job(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    messages: Sequence[JsonObject] = ()  # without them, a prompt is made up
    blocks: Sequence[str] = ()  # made-up prompts that open with the same blocks share a prefix
    at: float = 0.0  # seconds into an open-loop run

    def prompt(self, *, unique: bool) -> list[JsonObject]:
        """A `unique` one differs from its first token on, so that no cache can have seen it."""
        mark = f"{secrets.randbelow(10**9):09} " if unique else ""
        if not self.messages:
            filler = self.input_tokens - _TASK_TOKENS - len(mark) // 3
            return [{"role": "user", "content": f"{mark}{''.join(self._filler(filler))}{_TASK}"}]
        first, *rest = self.messages
        content = first.get("content") or ""
        if mark:
            content = (
                [{"type": "text", "text": mark}, *content]
                if isinstance(content, list)
                else f"{mark}{content}"
            )
        return [first | {"content": content}, *rest]

    def _filler(self, tokens: int) -> Iterator[str]:
        for index, start in enumerate(range(0, tokens, BLOCK_TOKENS)):
            random = Random(self.blocks[index] if index < len(self.blocks) else f"{self.blocks[-1:]}/{index}")
            yield " ".join(random.choices(_WORDS.split(), k=min(BLOCK_TOKENS, tokens - start))) + " "


def own_prompts(path: Path, output_tokens: int) -> list[Job]:
    return [
        Job(sum(text_tokens(str(message.get("content"))) for message in messages), output_tokens, messages)
        for messages in read_conversations(path)
    ]


def read_trace(path: Path, speedup: float = 1) -> list[Job]:
    """In order of arrival, the first at once."""
    arrivals = sorted(
        ((row.number(*_TIME), _sized(row)) for row in read_rows(path, _TIME)), key=lambda a: a[0]
    )
    if not arrivals:
        raise UserError(f"{path}: holds no calls")
    first = arrivals[0][0]
    return [
        Job(job.input_tokens, job.output_tokens, blocks=job.blocks, at=(ms - first) / 1000 / speedup)
        for ms, job in arrivals
    ]


def poisson_times(rate: float, count: int, seed: int) -> list[float]:
    random, times = Random(seed), [0.0]
    while len(times) < count:
        times.append(times[-1] + random.expovariate(rate))
    return times


def _sized(row: Row) -> Job:
    shared = row.get("hash_ids")
    blocks = [str(block) for block in shared] if isinstance(shared, list) and shared else [f"line {row.line}"]
    return Job(_tokens(row, _INPUT), _tokens(row, _OUTPUT), blocks=blocks)


def _tokens(row: Row, names: Sequence[str]) -> int:
    count = row.number(*names)
    if not (count.is_integer() and 0 <= count <= MAX_TOKENS):
        raise row.fault(f"{names[0]} is {count:g}; write a whole number of tokens, at most {MAX_TOKENS}")
    return max(1, int(count))
