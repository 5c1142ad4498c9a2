from typing import Literal

from headstart.config.values import Count, Duration, Table, Url


class Source(Table):
    kind: Literal["index", "http"]
    url: Url | None = None


class Retrieve(Table):
    sources: tuple[str, ...]
    top_k: Count = 3
    deadline: Duration = Duration(0.15)
    ttl: Duration = Duration(600)
