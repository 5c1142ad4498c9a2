"""Keeping a provider's key out of everything that the provider sends back."""

import re

MASK = b"[redacted]"
SHORTEST_SECRET = 8  # shorter "keys" are placeholders such as EMPTY, and also ordinary words
SHORTEST_EXCERPT = 12
_WORD = re.compile(rb"[\w-]*\*{3,}[\w-]*|[\w-]+")


class Redactor:
    """For one reply."""

    def __init__(self, key: str | None) -> None:
        self._key = key.encode() if key and len(key) >= SHORTEST_SECRET else b""
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        return data.replace(self._key, MASK) if self._key else data

    def text(self, text: str) -> str:
        return text.replace(self._key.decode(), MASK.decode()) if self._key else text

    def piece(self, data: bytes) -> bytes:
        """Redact part of a stream, holding back an ending that may be the key's beginning."""
        if not self._key:
            return data
        data = (self._held + data).replace(self._key, MASK)
        held = 0 if data.endswith(b"\n") else self._key_begun(data)
        self._held = data[len(data) - held :]
        return data[: len(data) - held]

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return held

    def error(self, body: bytes) -> bytes:
        """An error about a key often quotes part of it, as in `sk-ab****wxyz`."""
        if not self._key:
            return body
        return _WORD.sub(lambda word: MASK if self._quotes_key(word[0]) else word[0], self.whole(body))

    def _key_begun(self, data: bytes) -> int:
        return next((size for size in range(len(self._key) - 1, 0, -1) if data.endswith(self._key[:size])), 0)

    def _quotes_key(self, word: bytes) -> bool:
        if b"*" not in word:
            return len(word) >= SHORTEST_EXCERPT and word in self._key
        head, tail = word.partition(b"*")[0], word.rpartition(b"*")[2]
        return bool(head or tail) and self._key.startswith(head) and self._key.endswith(tail)
