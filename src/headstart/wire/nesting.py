"""How deeply a request may be nested. Code that walks one can then recurse freely."""

import gc
from typing import Any

from headstart.core.types import JsonObject

MAX_DEPTH = 128
TOO_DEEP = f"the body is nested too deeply: the limit is {MAX_DEPTH} levels"


def too_deep(document: JsonObject) -> bool:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        # What these lists and dicts hold, gathered in C: a loop here would cost as much as parsing did.
        level = gc.get_referents(*level)
        if not level:
            return False
    return any(isinstance(value, dict | list) for value in level)
