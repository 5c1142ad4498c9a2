"""Each target's concurrency limit, divided among the workers of a machine."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from msgspec.structs import replace

from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.core.types import Clock
from headstart.providers.target import Target
from headstart.routing.admission import DEFAULT_QUEUE, Gate


@dataclass(frozen=True)
class Seat:
    """A process's place among the workers that serve on one machine."""

    index: int = 0
    workers: int = 1
    run: str = ""  # the same for workers that were started together; empty for one alone

    def share(self, slots: int) -> int:
        return slots // self.workers + (self.index < slots % self.workers)


class Gates:
    """They outlive a reload, or the calls in flight would stop counting."""

    def __init__(self, seat: Seat, clock: Clock) -> None:
        self._seat, self._clock = seat, clock
        self._gates = WeakValueDictionary[tuple[str, int, int], Gate]()  # clients choose the names

    def check(self, config: Config) -> None:
        for name, provider in config.providers.items():
            limits = [each.max_concurrency for each in provider.models.values()] + [provider.max_concurrency]
            if any(limit and limit < self._seat.workers for limit in limits):
                mend = "raise max_concurrency or lower workers"
                raise UserError(f"providers.{name}: each worker needs a slot; {mend}")

    def of(self, target: Target) -> Gate:
        settings = target.settings
        slots = self._seat.share(settings.max_concurrency or 1) or 1
        queue = self._seat.share(DEFAULT_QUEUE if settings.max_queue is None else settings.max_queue)
        ours = replace(target, settings=replace(settings, max_concurrency=slots, max_queue=queue))
        return self._gates.setdefault((target.name, slots, queue), Gate(ours, self._clock))
