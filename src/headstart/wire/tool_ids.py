"""Tool-call ids in a history, changed only where the target would refuse them."""

import hashlib
import re
from collections import defaultdict, deque
from typing import Any

from headstart.wire.quirks import ToolIds

_ALLOWED = {
    "any": re.compile(r".+", re.DOTALL),
    "short": re.compile(r".{1,40}", re.DOTALL),
    "plain": re.compile(r"[a-zA-Z0-9_-]+"),
    "nine": re.compile(r"[a-zA-Z0-9]{9}"),
}


def are_acceptable(ids: list[Any], rule: ToolIds) -> bool:
    allowed = _ALLOWED[rule].fullmatch
    return all(type(call) is str and allowed(call) for call in ids) and len(set(ids)) == len(ids)


class IdMender:
    """Give it a history's ids in order. A longer history gives the same ids for its start, so caches hold."""

    def __init__(self, rule: ToolIds) -> None:
        self._allowed = _ALLOWED[rule].fullmatch
        self._used: set[str] = set()
        self._awaited: defaultdict[str, deque[str]] = defaultdict(deque)

    def call(self, written: object) -> str:
        """Some providers number their calls afresh in every turn, and others refuse an id twice."""
        original = mended = str(written or "")
        while not self._allowed(mended) or mended in self._used:
            mended = hashlib.sha256(f"{len(self._used)} {mended}".encode()).hexdigest()[:9]
        self._used.add(mended)
        self._awaited[original].append(mended)
        return mended

    def result(self, written: object) -> object:
        """A result that answers no call keeps its id, and is the provider's to judge."""
        awaited = self._awaited.get(str(written or ""))
        return awaited.popleft() if awaited else written
