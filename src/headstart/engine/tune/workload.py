"""The prompts that settings are timed on."""

import os
from collections.abc import Sequence
from itertools import count

from headstart.engine.tune.measure import Conversation

_MAX_PROMPTS = 1000  # more than any time limit gets through

_SYSTEM = (
    "You are the assistant of a public library. Answer in plain, friendly English and keep to the question. "
    "Do not invent opening hours, fees or titles. When you are asked to correct a text, give back the whole "
    "text and nothing else."
)
_REQUESTS = (
    "Correct this text: Books may be kept for three weeks and renewd twice, unless someone is waiting.",
    "What makes a good first novel for a ten-year-old?",
    "Correct this text: The reading room on the second floor is closed on Monday mornings for cleening.",
    "Explain how a library decides which books to buy.",
    "Correct this text: Please bring proof of your adress when you come to collect your new library card.",
    "How could I start a book club with my neighbours?",
)


def sample_prompts() -> list[Conversation]:
    """Half chat and half editing, behind one system prompt."""
    return [[{"role": "system", "content": _SYSTEM}, {"role": "user", "content": text}] for text in _REQUESTS]


class Workload:
    """Endless prompts, none of which comes twice.

    A repeat would be read wholly from the prefix cache, as real traffic is not. So a prompt that comes
    round again is numbered at the point where it stops resembling the others.
    """

    def __init__(self, conversations: Sequence[Conversation], concurrency: int, max_tokens: int) -> None:
        self.conversations = conversations[:_MAX_PROMPTS]
        self.concurrency, self.max_tokens = concurrency, max_tokens
        self._serials = count()

    def next_wave(self) -> list[Conversation]:
        return [self._prompt(next(self._serials)) for _ in range(self.concurrency)]

    def _prompt(self, serial: int) -> Conversation:
        lap, index = divmod(serial, len(self.conversations))
        messages = self.conversations[index]
        if not lap:
            return messages
        others = (other for other in self.conversations if other != messages)
        at, offset = max((_first_difference(messages, other) for other in others), default=(0, 0))
        content, mark = messages[at].get("content") or "", f"({serial}) "
        if isinstance(content, str):
            offset = content.rfind(" ", 0, offset) + 1
            marked: object = content[:offset] + mark + content[offset:]
        else:
            marked = [{"type": "text", "text": mark}, *content]
        return [*messages[:at], {**messages[at], "content": marked}, *messages[at + 1 :]]


def _first_difference(messages: Conversation, other: Conversation) -> tuple[int, int]:
    """The message, and the place in its text, at which two conversations first differ."""
    for at, (ours, theirs) in enumerate(zip(messages, other, strict=False)):
        if ours != theirs:
            texts = [text if isinstance(text := each.get("content"), str) else "" for each in (ours, theirs)]
            return at, len(os.path.commonprefix(texts))  # noqa: RUF071 (text, not paths)
    return min(len(other), len(messages) - 1), 0
