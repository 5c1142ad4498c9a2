"""Cutting text into passages of the size that the embedding model reads."""

import re
from collections.abc import Iterator

MAX_CHARS = 1200
ENOUGH_CHARS = 400

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
# Tried in turn, each for the longest stretch that it can end.
_STRETCHES = tuple(
    re.compile(rf".{{{ENOUGH_CHARS},{MAX_CHARS - 2}}}{ending}", re.S)
    for ending in (r"(?:[.!?]\s|[\u3002\uff01\uff1f])", r"\n", r"\s", "")
)


def passages(text: str) -> list[str]:
    """A paragraph that is long enough closes its passage, so an edit shifts few passages besides its own."""
    found: list[str] = []
    for paragraph in _PARAGRAPH_BREAK.split(text):
        for part in _parts(paragraph.strip()):
            short = found and len(found[-1]) < ENOUGH_CHARS
            if short and len(found[-1]) + 2 + len(part) <= MAX_CHARS:
                found[-1] += f"\n\n{part}"
            elif part:
                found.append(part)
    return found


def _parts(paragraph: str) -> Iterator[str]:
    start = 0
    while (left := len(paragraph) - start) > 0:
        if left <= MAX_CHARS:
            end = len(paragraph)
        else:
            limit = len(paragraph) - ENOUGH_CHARS  # so that the last part is no scrap
            end = next(match.end() for way in _STRETCHES if (match := way.match(paragraph, start, limit)))
        if part := paragraph[start:end].strip():
            yield part
        start = end
