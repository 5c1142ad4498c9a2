from typing import Annotated, Any

from msgspec import Meta

from headstart.config.values import Count, Duration, Size, Table
from headstart.core.types import Api

DEFAULT_SIZE = Size(256 << 20)


class Similar(Table):
    max_wrong: Annotated[float, Meta(gt=0, lt=1)] = 0.02
    audit: Annotated[float, Meta(gt=0, le=1)] = 0.05  # the share of would-be hits that is checked instead
    judge: str | None = None  # a model that says whether two differently worded answers agree
    max_entries: Annotated[Count, Meta(le=1_000_000)] = 100_000


class Cache(Table):
    ttl: Duration = Duration(3600)
    max_size: Size = DEFAULT_SIZE
    similar: Similar | None = None

    def __post_init__(self) -> None:
        if not self.ttl or not self.max_size:
            raise ValueError("ttl and max_size must be above zero; to turn the cache off, remove the table")


class Prewarm(Table):
    system: str | None = None
    system_file: str | None = None
    tools_file: str | None = None  # providers read tools first, so they are part of the prefix
    api: Api = "chat"  # the one that the application speaks
    every: Duration = Duration(240)

    def __post_init__(self) -> None:
        if bool(self.system) == bool(self.system_file):
            raise ValueError("give the system prompt as either system or system_file")
        if not self.every:
            raise ValueError("every must be above zero")


class Precompute(Table):
    questions: str
    template: str | dict[str, Any] | None = None  # the request's body, or a JSON file that holds it
    api: Api = "chat"
    headers: dict[str, str] = {}
    keys: tuple[str, ...] = ()  # the names of those that may read the answers, or "*"
    refresh: Duration = Duration(86400)

    def __post_init__(self) -> None:
        if not self.refresh:
            raise ValueError("refresh must be above zero")
