"""What `doctor` finds, and a failed call put into words: what happened, and what to do about it."""

import html
import re
from typing import Literal, TypeAlias

from msgspec import Struct

from headstart.core.errors import BrokenAnswer, CallError, Cause, ConnectFailed, Refused, TimedOut
from headstart.providers.catalogue import load_catalogue
from headstart.providers.target import Provider

_WEB_PAGE = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.I)
_TITLE = re.compile(r"<title[^>]*>([^<]+)</title>", re.I)
_FIXES: dict[Cause | None, str] = {
    "account": "check {login}, access to this model, and the account's credit",
    "quota": "wait, raise the quota with the provider, or add another target to the route",
    "overload": "try again later, and give the route a second target",
    "model_gone": "check the model's name and {table}.base_url (most end in /v1), or move to a current model",
}
_NOT_THE_API = (
    "check that {table}.base_url is the API's own address, which usually ends in /v1, "
    "and that {table}.api is the API that the server speaks"
)
_OTHER_FIX = "check the model's name, and that {table}.api is the API that the server speaks"

Status: TypeAlias = Literal["ok", "warning", "fault"]


class Checkup(Struct):
    """The result of one check."""

    subject: str
    check: str
    status: Status
    message: str
    fix: str | None = None


def symptom(error: Exception) -> str:
    """On one line, with the provider's status if it gave one."""
    if not isinstance(error, Refused):
        return " ".join(str(error).split())
    said = error.brief
    if _is_web_page(error):
        title = _TITLE.search(error.body.decode(errors="replace"))
        said = f'a web page titled "{html.unescape(title[1]).strip()[:100]}"' if title else "a web page"
    return " ".join(f"HTTP {error.status}: {said}".split())


def remedy(provider: Provider, error: Exception) -> str | None:
    """None where the error's own message gives the fix."""
    if not isinstance(error, CallError) or not provider.endpoint:
        return None
    if isinstance(error, TimedOut):
        fix = "check that the server is healthy, or allow it longer with --timeout"
    elif isinstance(error, ConnectFailed):
        fix = "check {table}.base_url, and that the server is running and reachable"
    elif isinstance(error, BrokenAnswer):
        fix = _NOT_THE_API
    elif not isinstance(error, Refused):
        return None
    elif _is_web_page(error) and error.status < 500 and error.status not in (401, 429):
        fix = f"{_NOT_THE_API}; a proxy or firewall may also have answered in its place"
    elif error.reason == "out of credit":
        fix = "add credit to the account behind {login}"
    elif error.cause == "account" and not provider.login:
        return f"no key was sent; {how_to_give_a_key(provider)}"
    else:
        fix = _FIXES.get(error.cause, _OTHER_FIX)
    return fix.format(login=provider.login or "this server", table=f"providers.{provider.name}")


def how_to_give_a_key(provider: Provider) -> str:
    usual = provider.kind == provider.name and load_catalogue()[provider.kind].key_env
    return f"set {usual}" if usual else f"name its variable in providers.{provider.name}.api_key_env"


def _is_web_page(error: Refused) -> bool:
    return bool(_WEB_PAGE.match(error.message))
