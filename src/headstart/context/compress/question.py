"""Finding the question in a message that also holds pasted documents."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from headstart.context.compress.pieces import Piece

REACH_TOKENS = 150  # how far from either end of the message the question is looked for
ASIDE_TOKENS = 40  # a paragraph this short, at either end, is likely an instruction

_SIGNS = (  # surest first
    re.compile(r"\W{0,4}(?:(?:user|my|the)[ _])?(?:question|query)\W{0,3}[:>]", re.I),
    re.compile(r".*[?\uff1f]\W{0,8}$", re.S),
    re.compile(r"(?:q:|who|what|when|where|which|why|how)\b[^.]*$", re.I),
)


@dataclass(frozen=True, slots=True)
class Question:
    text: str  # what documents are ranked against
    required: list[Piece]  # the question and what belongs to it
    asides: list[Piece]  # kept ahead of any document, if there is room


def find_question(pieces: Sequence[Piece]) -> Question:
    prose = [piece for piece in pieces if piece.kind == "sentence" and piece.text.strip()]
    if not prose:  # whatever is asked is in the code
        return Question("", [piece for piece in pieces if piece.kind != "json"], [])
    head, tail = _within_reach(prose), _within_reach(prose[::-1])
    sign, asking = next(
        ((sign, piece) for sign in _SIGNS for piece in tail + head if sign.match(piece.text)), (None, tail[0])
    )
    at = prose.index(asking)
    first, last = _line_around(prose, at)
    if sign is _SIGNS[0]:  # a label, which may stand on a line of its own
        first = at
        last = min(last + (sign.sub("", asking.text).strip(" *\r\n") == ""), len(prose) - 1)
    focus = prose[first : last + 1]
    closes = asking in tail and (asking not in head or at >= len(prose) / 2 or len(head) == len(prose))
    required = prose[first:] if closes else prose[: last + 1]
    if sign is None:  # nothing reads as a question, so it may as well be the opening line
        focus = focus + _aside(prose, prose[0])
    neighbours = [prose[0], prose[-1], asking, *prose[max(first - 1, 0) : first]]
    asides = [piece for near in neighbours for piece in _aside(prose, near)]
    return Question("".join(piece.text for piece in focus), _with_its_code(pieces, required), asides)


def _within_reach(pieces: Sequence[Piece]) -> list[Piece]:
    totals = itertools.accumulate(piece.tokens for piece in pieces)
    count = sum(1 for _ in itertools.takewhile(lambda total: total <= REACH_TOKENS, totals))
    return list(pieces[: max(count, 1)])


def _line_around(prose: Sequence[Piece], at: int) -> tuple[int, int]:
    """The line that holds a piece or, where documents run on in the same line, just its sentence."""
    first, last = _extent(prose, at, re.compile(r"\n\s*$"))
    if sum(piece.tokens for piece in prose[first : last + 1]) <= REACH_TOKENS:
        return first, last
    return _extent(prose, at, re.compile(r"(?:\n|[^\w\s,])\s*$"))


def _extent(prose: Sequence[Piece], at: int, ending: re.Pattern[str]) -> tuple[int, int]:
    def joined(left: int) -> bool:
        return not (prose[left].ends_text or ending.search(prose[left].text[-20:]))

    first = last = at
    while first > 0 and joined(first - 1):
        first -= 1
    while last < len(prose) - 1 and joined(last):
        last += 1
    return first, last


def _aside(prose: Sequence[Piece], member: Piece) -> list[Piece]:
    block = [piece for piece in prose if piece.block == member.block]
    return block if sum(piece.tokens for piece in block) <= ASIDE_TOKENS else []


def _with_its_code(pieces: Sequence[Piece], required: list[Piece]) -> list[Piece]:
    """A block of code inside the question or beside it is what the question is about."""
    first, last = pieces.index(required[0]), pieces.index(required[-1])
    fences = [piece for piece in pieces[max(first - 1, 0) : last + 2] if piece.kind == "fence"]
    # Unfenced code at the very end may have run on into the question.
    return required + fences + [piece for piece in pieces[-1:] if piece.kind == "code"]
