"""Which turns may be compressed: never those that a provider is holding in its prefix cache."""

import asyncio
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from headstart.context.compress.select import compress
from headstart.context.history import own_words, prefix_keys
from headstart.context.marks import is_marked_for_caching
from headstart.context.tokens import counts, text_tokens
from headstart.core.recent import Recent
from headstart.core.request import Request
from headstart.wire.outline import JsonPath, Passage, outline

SHARE = 1 / 3  # documents are cut to this share before any history is dropped for their sake
LONG_TOKENS = 300  # a user's message from this size on is taken to hold documents
SHORT_TOKENS = 50  # no turn below this size is worth taking apart
MAX_TOKENS = 1_000_000  # more would take many seconds, and is left to be refused
EARLIER_QUESTIONS = 2  # that help to rank documents for a follow-up
ENTRY_CHARS = 200  # what remembering a turn costs beyond its text


@dataclass(frozen=True, slots=True)
class Sent:
    """How a turn last went to a provider."""

    texts: tuple[str, ...] = ()  # its passages, if they were compressed
    question: str = ""  # the prefix key of the question that they were compressed for


class Compressor:
    def __init__(self) -> None:
        self._sent: Recent[str, Sent] = Recent(16 << 20)

    def documents(self, request: Request, room: float, *, forced: bool = False) -> "Documents":
        """`forced` is for when the only other way out is an error."""
        turns, keys, sizes = outline(request).turns, prefix_keys(request), counts(request).turns
        question = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=None)
        answered = max(
            (at for at, turn in enumerate(turns[:question]) if turn.role == "assistant"), default=-1
        )
        system = sum(size for turn, size in zip(turns, sizes, strict=True) if turn.role == "system")
        documents = Documents(request, room, question)
        for at, turn in enumerate(turns):
            if at == question:
                # It may be all question, so it stays whole for as long as it can.
                long = LONG_TOKENS if room == math.inf else room - system
            elif room < math.inf and (turn.role == "tool" or at > answered):
                long = SHORT_TOKENS
            else:
                long = min(LONG_TOKENS, room / 2)
            sent = self._sent.get(keys[at])
            if turn.role in ("user", "tool") and (forced or (sizes[at] >= long and sent != Sent())):
                documents.add(at, None if forced else sent)
        return documents

    def remember(self, request: Request, kept: Collection[int], texts: Mapping[JsonPath, str]) -> None:
        turns, keys = outline(request).turns, prefix_keys(request)
        question = next((keys[at] for at in sorted(kept, reverse=True) if turns[at].role == "user"), "")
        for at in kept:
            if turns[at].role not in ("user", "tool"):
                continue
            before = tuple(passage.text for passage in turns[at].passages)
            after = tuple(texts.get(passage.path, passage.text) for passage in turns[at].passages)
            if after == before:
                self._sent.put(keys[at], Sent(), ENTRY_CHARS)
            else:
                self._sent.put(keys[at], Sent(after, question), ENTRY_CHARS + sum(map(len, after)))


class Documents:
    """The compressible turns of one request."""

    def __init__(self, request: Request, room: float, question: int | None) -> None:
        self._request, self._turns, self._sizes = request, outline(request).turns, counts(request).turns
        self._room, self._question = room, question
        self._open: dict[int, list[Passage]] = {}
        self._spare: dict[int, int] = {}  # the tokens in those passages
        self._as_before: dict[int, dict[JsonPath, str]] = {}
        self.least: list[float] = list(self._sizes)  # what each turn can be brought down to

    def add(self, at: int, sent: Sent | None) -> None:
        turn, request = self._turns[at], self._request
        spoken = own_words(request, turn) if turn.role == "tool" else []
        passages = [p for p in turn.passages if p not in spoken and not is_marked_for_caching(request, p)]
        if not passages:
            return
        self._open[at] = passages
        self._spare[at] = spare = sum(counts(request).passages[passage.path] for passage in passages)
        self.least[at] += min(spare * SHARE, self._room / 4) - spare
        if sent and len(sent.texts) == len(turn.passages) and self._still_apt(sent):
            before = zip(turn.passages, sent.texts, strict=True)
            self._as_before[at] = {passage.path: text for passage, text in before if passage in passages}

    async def compressed(self, kept: Collection[int], room: float) -> dict[JsonPath, str]:
        """New texts that bring the kept turns within `room`, as far as that can be done."""
        opened = [at for at in self._open if at in kept]
        free = room - sum(self._sizes[at] for at in kept) + sum(self._spare[at] for at in opened)
        # What was sent compressed is sent the same way again while it fits, for the prefix cache's sake.
        texts = {path: text for at in opened for path, text in self._as_before.get(at, {}).items()}
        fresh = [at for at in opened if at not in self._as_before]
        least = sum(self.least[at] - self._sizes[at] + self._spare[at] for at in fresh)
        taken = sum(map(text_tokens, texts.values()))
        if taken + least > free:
            # Compress anew, and leave space, so that the next few steps need not.
            texts, fresh, free, taken = {}, opened, free * (2 / 3 if texts else 1), 0
        tokens = least if room == math.inf else free - taken
        if not (fresh and tokens < sum(self._spare[at] for at in fresh) <= MAX_TOKENS):
            return texts
        documents = [passage for at in fresh for passage in self._open[at]]
        return texts | await asyncio.to_thread(
            compress, documents, self._asking(), int(tokens), self._earlier()
        )

    def _still_apt(self, sent: Sent) -> bool:
        if self._question is None:
            return False
        keys = prefix_keys(self._request)
        # A question that brings documents of its own is not about the earlier ones.
        self_contained = self._sizes[self._question] >= LONG_TOKENS
        return sent.question == keys[self._question] or (self_contained and sent.question in keys)

    def _earlier(self) -> str:
        if self._question is None or self._sizes[self._question] >= LONG_TOKENS:
            return ""
        before = zip(self._turns[: self._question], self._sizes, strict=False)
        asked = [turn.text for turn, size in before if turn.role == "user" and size < SHORT_TOKENS]
        return " ".join(asked[-EARLIER_QUESTIONS:])

    def _asking(self) -> list[Passage]:
        since = self._turns[self._question or 0 :]
        return [passage for turn in since for passage in own_words(self._request, turn)]
