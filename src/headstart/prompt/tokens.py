"""The token estimator: counts from the shape of a text, with nothing to download.

`text_tokens` is the count. `prompt_tokens` applies it to every character of a prompt, for the levers that
cut one. `Estimate` applies it to a sample, and adds a low and a high bound. `Calibration` scales it by what
one model reports.
"""

import math
import string
from collections import deque

from msgspec import Struct, field

from headstart.core.long_text import SLICE, slices_of
from headstart.core.request import Request, per_request
from headstart.prompt.fingerprint import prompt_bytes
from headstart.prompt.outline import JsonPath, outline

CHARS_PER_TOKEN = 4  # of ordinary prose; for when only a text's length is known
MAX_CHARS_PER_TOKEN = 5  # prose stays under this with any tokenizer
MIN_BYTES_PER_TOKEN = 3  # and nearly any text over this
SAMPLE_CHARS = 512
TURN_TOKENS = 4  # a chat template's own marks around each message
MEDIA_TOKENS = 1000  # an image or a file, whose true cost only the provider knows
RECENT_PROMPTS = 100
MAX_MARGIN = 1.15  # over the usual scale, so that one odd prompt cannot shrink every other
MIN_OBSERVED_TOKENS = 30  # in a shorter prompt, the template outweighs the text
LOWEST_RATIO, HIGHEST_RATIO = 0.5, 6  # no tokenizer is further from the estimate
DECAY = 0.7  # what earlier prompts still weigh after each new one
# The scale is quick to rise, which keeps the budget, and slow to fall, because every move can shift a cut.
RISE_AT, FALL_AT = 1.02, 0.9

# A text is counted in C, by turning each byte into a letter for its kind and counting those.
_KINDS = {
    b"a": string.ascii_letters.encode(),
    b"0": string.digits.encode(),
    b".": string.punctuation.encode() + b"\n",
    b"2": bytes(range(0xC0, 0xE0)),  # in UTF-8, these open Greek, Cyrillic, Arabic and accented letters
    b"3": bytes(range(0xE0, 0xF0)),  # Chinese, Japanese, Korean and Indic characters
    b"4": bytes(range(0xF0, 0x100)),  # emoji
}
_KIND_OF = b"".join(next((kind for kind, own in _KINDS.items() if byte in own), b" ") for byte in range(256))
# On top of one token for each word. A long word costs one more for every seven letters.
_TOKENS_EACH = {b"0": 0.5, b".": 0.7, b"2": 0.5, b"3": 1.0, b"4": 2.0, b"a" * 7: 1.0}
_WORD_STARTS = (b" a", b".a", b"0a")


def text_tokens(text: str) -> int:
    """Four characters a token, or more where the text is dense in digits, symbols or another script."""
    if len(text) > SLICE:  # so that a thread lets go of the interpreter now and then
        return sum(map(text_tokens, slices_of(text)))
    kinds = b" " + text.encode(errors="replace").translate(_KIND_OF)
    words = sum(map(kinds.count, _WORD_STARTS))
    extras = sum([kinds.count(kind) * tokens for kind, tokens in _TOKENS_EACH.items()])
    return math.ceil(max(words + extras, len(text) / CHARS_PER_TOKEN))


class Counts(Struct):
    """A prompt's estimated tokens, part by part."""

    tools: int
    turns: list[int]  # in the outline's order
    passages: dict[JsonPath, int]


@per_request
def counts(request: Request) -> Counts:
    prompt = outline(request)
    passages = {passage.path: text_tokens(passage.text) for turn in prompt.turns for passage in turn.passages}
    turns = [
        TURN_TOKENS
        + sum([passages[passage.path] for passage in turn.passages])
        + (text_tokens(turn.other) if turn.other else 0)
        + MEDIA_TOKENS * len(turn.media)
        for turn in prompt.turns
    ]
    return Counts(text_tokens(prompt.tools), turns, passages)


def prompt_tokens(request: Request) -> int:
    return counts(request).tools + sum(counts(request).turns)


class Estimate:
    """A prompt's tokens before a provider has counted them, cheap enough for the request path."""

    __slots__ = ("_request",)

    def __init__(self, request: Request) -> None:
        self._request = request

    @property
    def low(self) -> int:
        """To refuse a prompt by. Tool calls and reasoning are left out: signatures are long, and are free."""
        prompt = outline(self._request)
        certain = len(prompt.tools) + sum([turn.size - len(turn.other) for turn in prompt.turns])
        return math.ceil(certain / MAX_CHARS_PER_TOKEN)

    @property
    def likely(self) -> int:
        """The whole prompt is taken to be as dense as a sample of its longest text."""
        prompt = outline(self._request)
        sample = max([turn.text for turn in prompt.turns], key=len, default="")[-SAMPLE_CHARS:]
        density = text_tokens(sample) / SAMPLE_CHARS if len(sample) == SAMPLE_CHARS else 1 / CHARS_PER_TOKEN
        return int(prompt.sizes.total * density) + TURN_TOKENS * (len(prompt.turns) + 1)

    @property
    def high(self) -> int:
        """To reserve a key's allowance by."""
        media = sum([len(turn.media) for turn in outline(self._request).turns])
        return len(prompt_bytes(self._request)) // MIN_BYTES_PER_TOKEN + 2 * MEDIA_TOKENS * media


class Calibration(Struct):
    """How many of one model's tokens an estimated token is. Long prompts and recent ones weigh most."""

    scale: float = 1.0
    estimated: float = 0.0
    reported: float = 0.0
    longest: int = 0
    ratios: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_PROMPTS))

    def observe(self, estimated: int, reported: int) -> None:
        if estimated < MIN_OBSERVED_TOKENS or not LOWEST_RATIO <= reported / estimated <= HIGHEST_RATIO:
            return
        if estimated > 2 * self.longest:  # what far shorter prompts showed was mostly their template
            self.ratios.clear()
        if 2 * estimated >= self.longest:
            self.ratios.append(reported / estimated)
        self.estimated = DECAY * self.estimated + estimated
        self.reported = DECAY * self.reported + reported
        self.longest = max(self.longest, estimated)
        ratio = self.reported / self.estimated
        if not FALL_AT <= ratio / self.scale <= RISE_AT:
            self.scale = ratio

    def room_in(self, budget: float) -> float:
        """The estimated tokens that fit, even if they are as dense as the densest of late."""
        scale = min(max([self.scale, *self.ratios]), MAX_MARGIN * self.scale)
        # A low count is believed only for prompts of about the length that showed it.
        return min(budget / scale, budget + 2 * self.longest * max(1 - scale, 0))

    def at_least(self, estimated: int) -> int:
        """A count to refuse a prompt by: what short prompts showed may have been a fixed overhead."""
        proven = min(estimated, 2 * self.longest)
        return round(proven * self.scale + (estimated - proven) * min(self.scale, 1))
