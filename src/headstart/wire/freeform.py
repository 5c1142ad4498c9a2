"""A custom tool's raw text, taken out of the JSON arguments that a function call wrapped it in."""

import json
import re

from headstart.wire.tools import CUSTOM_PARAMETER, custom_input

_OPENING = re.compile(rf'\s*\{{\s*"{CUSTOM_PARAMETER}"\s*:\s*"')
_MAX_OPENING_FRAGMENTS = 64
_HIGH_SURROGATE = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
# Inside a JSON string: its end, an escape that the fragment's end may have cut, or a whole escape.
_SPECIAL = re.compile(
    rf"""(?P<end>".*)
    | (?P<cut>(?:{_HIGH_SURROGATE})?(?:\\(?:u[0-9a-fA-F]{{0,3}})?)\Z | {_HIGH_SURROGATE}\Z)
    | (?P<escape>(?:{_HIGH_SURROGATE})?\\u[0-9a-fA-F]{{4}} | \\["\\/bfnrt])""",
    re.VERBOSE | re.DOTALL,
)


class Unwrapper:
    """Gives the text as it arrives where it is wrapped as asked, and else when the call ends."""

    def __init__(self) -> None:
        self._before: list[str] | None = []  # the arguments, until the opening of the string is among them
        self._cut = ""
        self._closed = False

    def feed(self, fragment: str) -> str:
        if self._before is not None:
            self._before.append(fragment)
            head = "".join(self._before) if len(self._before) <= _MAX_OPENING_FRAGMENTS else ""
            if not (opening := _OPENING.match(head)):
                return ""
            self._before, fragment = None, head[opening.end() :]
        if self._closed:
            return ""
        fragment, self._cut = self._cut + fragment, ""
        return _SPECIAL.sub(self._plain, fragment)

    def finish(self) -> str:
        return "" if self._before is None else custom_input("".join(self._before))

    def _plain(self, special: re.Match[str]) -> str:
        if special["escape"]:
            character: str = json.loads(f'"{special["escape"]}"')
            return character.encode(errors="replace").decode()  # half of a pair cannot be written
        self._closed, self._cut = bool(special["end"]), special["cut"] or ""
        return ""
