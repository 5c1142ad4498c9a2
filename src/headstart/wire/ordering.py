"""One tool call at a time: Chat may interleave the arguments of several, and the other APIs cannot."""

from collections import deque
from collections.abc import Iterable, Iterator

from headstart.core.errors import BrokenAnswer
from headstart.core.events import (
    Citation,
    Event,
    Reasoning,
    Refusal,
    Signature,
    Text,
    ToolArguments,
    ToolCall,
)
from headstart.wire.documents import parse_object

_CONTENT = (Text, Refusal, Reasoning, Signature, Citation, ToolCall, ToolArguments)


class CallOrder:
    """Content waits only while the call before it has unfinished arguments."""

    def __init__(self) -> None:
        self._open: ToolCall | None = None
        self._arguments: list[str] = []
        self._waiting: list[Event] = []
        self._opened: set[int] = set()

    def feed(self, events: Iterable[Event]) -> Iterator[Event]:
        queue = deque(events)
        while queue:
            event = queue.popleft()
            if isinstance(event, ToolArguments) and self._open and event.index == self._open.index:
                self._arguments.append(event.text)
                yield event
                if self._waiting and "}" in event.text and self._is_finished():
                    queue.extendleft(reversed(self._release()))
            elif not isinstance(event, _CONTENT):  # usage and the like have no place in the order
                yield event
            elif isinstance(event, ToolArguments) and event.index in self._opened:  # of a closed call
                if event.text.strip():
                    raise BrokenAnswer("The provider sent more arguments for a tool call that was complete.")
            elif self._waiting or not self._is_finished():
                self._waiting.append(event)
            else:
                self._open, self._arguments = event if isinstance(event, ToolCall) else None, []
                if self._open:
                    self._opened.add(self._open.index)
                yield event

    def flush(self) -> Iterator[Event]:
        while self._waiting:
            yield from self.feed(self._release())

    def _is_finished(self) -> bool:
        return not self._open or self._open.freeform or parse_object("".join(self._arguments)) is not None

    def _release(self) -> list[Event]:
        waiting, self._waiting, self._open = self._waiting, [], None
        return waiting
