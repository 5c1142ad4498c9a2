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


class IdRewriter:
    """Takes a history's ids in order. Earlier ids never change as it grows, so prefix caches hold."""

    def __init__(self, rule: ToolIds) -> None:
        self._allowed = _ALLOWED[rule].fullmatch
        self._used: set[str] = set()
        self._awaited: defaultdict[str, deque[str]] = defaultdict(deque)

    def call(self, written: object) -> str:
        """Some providers number their calls afresh in every turn, and others refuse an id twice."""
        original = rewritten = str(written or "")
        while not self._allowed(rewritten) or rewritten in self._used:
            rewritten = hashlib.sha256(f"{len(self._used)} {rewritten}".encode()).hexdigest()[:9]
        self._used.add(rewritten)
        self._awaited[original].append(rewritten)
        return rewritten

    def result(self, written: object) -> object:
        """A result that answers no call keeps its id, and is the provider's to judge."""
        awaited = self._awaited.get(str(written or ""))
        return awaited.popleft() if awaited else written
