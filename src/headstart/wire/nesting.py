"""How deeply a request may be nested. Code that walks one can then recurse freely."""

from typing import Any

from headstart.core.types import JsonObject

MAX_DEPTH = 128
TOO_DEEP = f"the body is nested too deeply: the limit is {MAX_DEPTH} levels"


def too_deep(document: JsonObject) -> bool:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
