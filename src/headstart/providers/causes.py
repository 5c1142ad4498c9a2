"""Sorts a provider's error by cause, and reads the limits it states. The wordings are in `causes.toml`.

The status alone misleads: a spent account, a retired model and a long prompt can all be a 400.
"""

import functools
import re
import tomllib
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from headstart.core.errors import Cause, Refused
from headstart.core.long_text import SLICE

Figure: TypeAlias = Literal["window", "prompt", "max_output"]

_MAX_BODY_BYTES, _MAX_TEXT, _MAX_DEPTH = 1 << 20, 4000, 8
_CODE_FIELDS = frozenset({"code", "type", "__type", "status", "reason", "quotaId"})
_ECHO_FIELDS = frozenset({"input", "failed_generation", "flagged_input", "previous_errors", "@type", "url"})
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[_\s]+")
_QUOTES = re.compile(r"""[`'"\\\u2019]|(?<=\d),(?=\d{3}\b)""")  # and the commas inside numbers
_STATED_WAIT = re.compile(r"(?:retry delay|try again in|retry (?:after|in)) ((?:[\d.]+ ?[hms][a-z]*)+)")
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s)")
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class _Rule(Struct, frozen=True, forbid_unknown_fields=True):
    cause: Cause
    reason: str
    lasting: bool = False
    statuses: frozenset[int] = frozenset()
    words: tuple[str, ...] = ()
    only: frozenset[int] | None = None
    unless: str | None = None


class _Wordings(Struct, frozen=True, forbid_unknown_fields=True):
    rules: tuple[_Rule, ...]
    figures: dict[Figure, tuple[str, ...]]


def classify(error: Refused, sent: bytes = b"") -> Refused:
    """Set the error's cause. `sent` is the request, whose own words prove nothing if quoted back."""
    if error.reason:
        return error
    fields = list(_fields(error))
    text, codes = _plain(fields), _plain(each for each in fields if each[0] in _CODE_FIELDS)
    quotable = sent if error.status in (400, 422) else b""
    rule = next(
        (rule for rule in _wordings().rules if _matches(rule, error.status, text, codes, quotable)), None
    )
    if rule is None:
        rule = (
            _Rule("overload", "server error")
            if error.status >= 500
            else _Rule("malformed", "invalid request")
        )
    error.cause, error.reason = rule.cause, rule.reason
    # Google words its wait in the body, and keeps it short even when the quota is a day's.
    error.lasting = rule.cause in ("account", "model_gone") or (rule.lasting and error.retry_after is None)
    if error.retry_after is None and error.transient and (wait := _STATED_WAIT.search(text)):
        error.retry_after = duration(wait[1])
    return error


def wording(error: Refused) -> str:
    """All that the error says, as it spells it, less what it echoes of the request."""
    return "\n".join(value for _, value in _fields(error))[:_MAX_TEXT]


def stated(error: Refused, figure: Figure) -> int | None:
    """A number of tokens that the error gives."""
    text = _plain(_fields(error))
    for pattern in _wordings().figures[figure]:
        if found := re.search(pattern, text):
            return int(found[1][:12]) - text.startswith(" (exclusive)", found.end(1))
    return None


def duration(written: str) -> float | None:
    """The seconds in "864ms", "1m30.5s" or "20 seconds"."""
    parts = _DURATION_PART.findall(written)
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


def plain(text: str) -> str:
    """Lower case, with no quotes, and names split into words: one spelling for codes, fields and prose."""
    return _WORD_BREAK.sub(" ", _QUOTES.sub("", text[:_MAX_TEXT])).lower()


def _matches(rule: _Rule, status: int, text: str, codes: str, quotable: bytes) -> bool:
    if status in rule.statuses:
        return True
    if (rule.only and status not in rule.only) or (rule.unless and re.search(rule.unless, text)):
        return False
    # Otherwise one client's prompt could take a target out for all.
    quotable = quotable if rule.cause not in ("context_overflow", "unsupported", "malformed") else b""
    found = (match[0] for word in rule.words if (match := re.search(word, text, re.MULTILINE)))
    return any(phrase in codes or not _is_quoted(phrase, quotable) for phrase in found)


def _is_quoted(phrase: str, sent: bytes) -> bool:
    words = phrase.encode(errors="replace")
    pieces = (sent[at : at + SLICE + len(words)] for at in range(0, len(sent), SLICE))
    return any(words in piece.lower().replace(b"_", b" ") for piece in pieces)


def _plain(fields: Iterable[tuple[str, str]]) -> str:
    return "\n".join(dict.fromkeys(plain(value) for _, value in fields))[:_MAX_TEXT]


def _fields(error: Refused) -> Iterator[tuple[str, str]]:
    """The texts in an error, each with its field's name, however proxies have wrapped it."""
    document = _parsed(error.body[:_MAX_BODY_BYTES])
    return _texts("", error.message if document is None else document, _MAX_DEPTH)


def _texts(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = _parsed(value) or value
    if isinstance(value, dict) and depth:
        for key, inner in list(value.items())[:20]:
            if key not in _ECHO_FIELDS:
                yield from _texts(key, inner, depth - 1)
    elif isinstance(value, list) and depth:
        for inner in value[:20]:
            yield from _texts(name, inner, depth - 1)
    elif name in ("n_ctx", "n_prompt_tokens", "retryDelay", "param", "loc"):  # these mean nothing unnamed
        yield name, f"{name} '{value}'"
    elif isinstance(value, str):
        yield name, value


def _parsed(document: str | bytes) -> object:
    try:
        return msgspec.json.decode(document)
    except (ValueError, RecursionError):
        return None


@functools.cache
def _wordings() -> _Wordings:
    text = files("headstart.providers").joinpath("causes.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Wordings)
