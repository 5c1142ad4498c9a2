"""The options of `headstart bench`, and the stages of load that they come to."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from msgspec.structs import replace

from headstart.bench.workload import MAX_TOKENS, Job, own_prompts, poisson_times, read_trace
from headstart.core.errors import UserError

DEFAULT_REQUESTS = 100
SWEEP_CEILING = 64
SWEEP_CALLS_EACH = 5  # for each concurrent caller, at least

_Count = Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=1_000_000))]
_Tokens = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=MAX_TOKENS))]
_POSITIVE = Parameter(validator=validators.Number(gt=0))


@dataclass(frozen=True)
class Stage:
    name: str
    jobs: list[Job]
    concurrency: int | None = None  # None: open loop, each job at its own time


@Parameter(name="*", group="Load")
@dataclass(frozen=True, kw_only=True)
class Load:
    requests: _Count = None
    """Calls to each contender at each load: 100, or a whole trace."""
    concurrency: _Count = None
    """Calls kept in flight: 1. With --sweep, the most to try: 64."""
    rate: Annotated[float | None, _POSITIVE] = None
    """Poisson arrivals a second, whether or not earlier calls have been answered."""
    sweep: bool = False
    """Double the concurrency until each contender is saturated."""
    trace: Path | None = None
    """Replay a CSV or JSONL file of timestamp (ms), input_length and output_length."""
    speedup: Annotated[float, _POSITIVE] = 1
    """Replay the trace this many times faster."""
    prompts: Path | None = None
    """Your own prompts, as JSONL, CSV or text, in place of synthetic ones."""
    input_tokens: _Tokens = 200
    """The length of a synthetic prompt."""
    output_tokens: _Tokens = 100
    """The limit on each answer."""
    seed: int = 0
    """For the arrival times."""

    def stages(self) -> list[Stage]:
        self._check()
        if self.trace:
            jobs = read_trace(self.trace, self.speedup)[: self.requests]
            return [Stage(f"{self.trace.name} at {self.speedup:g}x", jobs)]
        count, prompts = self.requests or DEFAULT_REQUESTS, self._prompts()
        if self.rate:
            arrivals = zip(itertools.cycle(prompts), poisson_times(self.rate, count, self.seed))
            return [Stage(f"{self.rate:g} a second", [replace(job, at=at) for job, at in arrivals])]
        if not self.sweep:
            return [_closed_stage(prompts, self.concurrency or 1, count)]
        # Whole waves of calls, or the idle end of the last would pass for saturation.
        levels = [1 << power for power in range((self.concurrency or SWEEP_CEILING).bit_length())]
        return [_closed_stage(prompts, n, n * max(SWEEP_CALLS_EACH, math.ceil(count / n))) for n in levels]

    def _check(self) -> None:
        closed = "--sweep" if self.sweep else "--concurrency"
        given = {"--trace": self.trace, "--rate": self.rate, closed: self.sweep or self.concurrency}
        if len(shapes := [flag for flag, value in given.items() if value]) > 1:
            raise UserError(f"{' and '.join(shapes)} are different shapes of load; choose one")
        if self.trace and self.prompts:
            raise UserError("a trace sets the length of each prompt; leave out --prompts")
        if self.speedup != 1 and not self.trace:
            raise UserError("--speedup needs a --trace to replay")

    def _prompts(self) -> list[Job]:
        if self.prompts:
            return own_prompts(self.prompts, self.output_tokens)
        return [Job(self.input_tokens, self.output_tokens)]


def _closed_stage(prompts: list[Job], concurrency: int, count: int) -> Stage:
    jobs = list(itertools.islice(itertools.cycle(prompts), count))
    return Stage(f"{concurrency} at a time", jobs, concurrency)
