"""A request as numbers: what its question means, and what shape it has. A change needs a new `VERSION`."""

import re
from math import log1p

import numpy as np
from numpy.typing import NDArray

from headstart.core.request import Request
from headstart.core.services import Embedder
from headstart.routing.easy.rules import conversation_size
from headstart.wire.outline import outline

SHAPES = 15  # the features that come before the embedding
_ENDS = 1000  # characters read at either end of a long question, where what is asked usually stands
_WORDS = re.compile(r"[^\W\d]+")
_NUMBERS = re.compile(r"\d+(?:[.,]\d+)*")
_COUNTED = (
    re.compile(r"[.?!](?:\s|$)"),
    re.compile(r"\n"),
    re.compile(r","),
    re.compile(r"[=+*/^<>\\{}()%_|-]"),
    re.compile(r"\b(?:not|no|never|except|false|least|unless|neither|none|wrong|incorrect)\b"),
    re.compile(r"\b(?:than|twice|half|times|double|triple|third|quarter|percent|ratio|remaining|rest)\b"),
)


async def features_of(request: Request, embedder: Embedder) -> NDArray[np.float64]:
    prompt = outline(request)
    text = prompt.question.text if prompt.question else ""
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]} {text[-_ENDS:]}"
    [meaning] = await embedder.embed([text])
    earlier = sum(turn.role == "assistant" for turn in prompt.turns)
    return np.concatenate(
        [[log1p(conversation_size(request)), log1p(earlier), *_shape(text.lower())], meaning]
    )


def _shape(text: str) -> list[float]:
    """Signs of many steps: sentences, quantities, symbols, negations and comparisons."""
    words, numbers = _WORDS.findall(text), _NUMBERS.findall(text)
    counts = [len(numbers), len(set(numbers)), sum("." in number for number in numbers)]
    counts += [max(map(len, numbers), default=0), *(len(pattern.findall(text)) for pattern in _COUNTED)]
    return [
        *map(log1p, counts),
        sum(map(len, numbers)) / (len(text) or 1),
        log1p(sum(map(len, words)) / (len(words) or 1)),
        len(set(words)) / (len(words) or 1),
    ]
