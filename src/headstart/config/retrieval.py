from typing import Annotated, Literal

from msgspec import Meta

from headstart.config.values import Count, Duration, Table, Url


class Source(Table):
    kind: Literal["index", "http"]
    url: Url | None = None
    api_key_env: str | None = None  # sent as a bearer token
    headers: dict[str, str] = {}  # ${NAME} in a value is read from the environment

    def __post_init__(self) -> None:
        if self.kind == "http" and self.url is None:
            raise ValueError('a source of kind "http" needs a url')
        if self.kind == "index" and (self.url or self.api_key_env or self.headers):
            raise ValueError('url, api_key_env and headers are for kind = "http"; remove them')


class Retrieve(Table):
    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    top_k: Annotated[Count, Meta(le=50)] = 3
    deadline: Duration = Duration(0.15)
    ttl: Duration = Duration(600)
