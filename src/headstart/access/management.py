"""Creates, changes and lists gateway keys, for `headstart keys` and `/api/keys` alike."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection

from headstart.access import table
from headstart.access.keys import Key, digest_of, new_secret
from headstart.config.load import suggestion
from headstart.config.values import Duration
from headstart.core.errors import BadRequest, NotFound
from headstart.core.types import JsonObject

_PerMinute: TypeAlias = Annotated[int, Meta(ge=1, lt=1 << 53)]
_Dollars: TypeAlias = Annotated[float, Meta(ge=0, lt=1e12)]
_LATEST = 2.5e11  # Unix seconds; later years have five digits
_NUMBERS = dict.fromkeys(("rpm", "tpm"), "a whole number from 1, such as 600") | dict.fromkeys(
    ("spend_limit", "daily_limit", "monthly_limit"), "dollars as a plain number, such as 5 or 0.5"
)
_PRIVATE = ("digest", "day", "spent_before_day", "spent_before_month")


class NameTaken(BadRequest):
    """Another key has, or once had, this name."""

    status, code = 409, "name_taken"


class _Settings(Struct, forbid_unknown_fields=True):
    """What may be set on a key. None is no limit."""

    admin: bool = False
    routes: tuple[Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+$")], ...] = ()
    rpm: _PerMinute | None = None
    tpm: _PerMinute | None = None
    spend_limit: _Dollars | None = None
    daily_limit: _Dollars | None = None
    monthly_limit: _Dollars | None = None
    expires: float | str | None = None


def create(connection: Connection, name: object, settings: Mapping[str, object]) -> tuple[Key, str]:
    """The new key, and its secret."""
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.@ -]{0,63}", name)):
        raise BadRequest("a key's name is up to 64 letters, digits, spaces and . @ _ -")
    secret = new_secret()
    key = Key(name=name, digest=digest_of(secret), created=time.time(), **_checked(settings))
    if not table.add(connection, key):
        raise NameTaken(f"the name {name!r} is taken; it stays so after revoking, since records carry it")
    return key, secret


def update(connection: Connection, name: str, settings: Mapping[str, object]) -> Key:
    """Change only what `settings` names. The secret and the spend stay."""
    if find(connection, name).revoked:
        raise BadRequest(f"the key {name!r} has been revoked, which cannot be undone; create another")
    if not settings:
        raise BadRequest(f"name what to change: {', '.join(_Settings.__struct_fields__)}")
    table.update(connection, name, _checked(settings))
    return find(connection, name)


def revoke(connection: Connection, name: str) -> Key:
    table.update(connection, find(connection, name).name, {"revoked": True})
    return find(connection, name)


def find(connection: Connection, name: str) -> Key:
    keys = {key.name: key for key in table.all_keys(connection)}
    if name not in keys:
        raise NotFound(f"there is no key {name!r}" + (f"; {suggestion(name, keys)}" if keys else ""))
    return keys[name]


def describe(key: Key) -> JsonObject:
    """All that an operator may see of a key."""
    key = key.as_of(time.time())
    shown = {field: value for field, value in msgspec.structs.asdict(key).items() if field not in _PRIVATE}
    today, this_month = key.spent - key.spent_before_day, key.spent - key.spent_before_month
    return {**shown, "spent_today": today, "spent_this_month": this_month}


def _checked(written: Mapping[str, object]) -> dict[str, Any]:
    if written.get("routes", ()) is None:  # null lifts any limit
        written = {**written, "routes": ()}
    try:
        settings = msgspec.convert(written, _Settings)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).replace(" | null", "").partition(" - at `$.")
        if (field := field.rstrip("`")) in _NUMBERS:
            problem = f"write {_NUMBERS[field]}, not {str(written[field])[:40]!r}"
        raise BadRequest(f"{field}: {problem}" if field else problem) from None
    if settings.expires is not None:
        settings.expires = _moment(settings.expires)
    return {field: getattr(settings, field) for field in written}


def _moment(written: float | str) -> float:
    """Unix seconds, from those, a duration from now, or a date. A date without a zone is UTC's."""
    try:
        if isinstance(written, float):
            moment = written
        elif re.fullmatch(r"[\d.]+ ?[a-zA-Z]+", written):
            moment = time.time() + Duration.parse(written)
        else:
            date = datetime.fromisoformat(written)
            moment = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        moment = -1
    if not 0 <= moment < _LATEST:
        raise BadRequest(
            f'expires: write a duration such as "30d" or a date such as 2030-01-31, not {written!r}'
        )
    return moment
