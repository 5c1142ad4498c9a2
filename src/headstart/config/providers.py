"""The `[providers.NAME]` table: where a provider is, and what is known of each of its models."""

import re
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from headstart.config.values import Count, Table, Url
from headstart.core.types import UpstreamApi

Ability: TypeAlias = Literal["tools", "images", "documents", "schema", "reasoning", "n"]
Cloud: TypeAlias = Literal["aws", "google", "azure"]
Dollars: TypeAlias = Annotated[float, Meta(ge=0)]
Multiple: TypeAlias = Annotated[float, Meta(gt=0, le=1000)]

_OWN_HEADERS = (
    "host",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
    "accept-encoding",
)


class ModelPrices(Table):
    """Dollars for a million tokens. Cache reads and writes default to the input price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(Table):
    """One model's limits, abilities and prices, where the catalogue lacks them or is wrong."""

    window: Count | None = None
    max_output: Count | None = None
    abilities: frozenset[Ability] | None = None  # None: whatever the provider is known to have
    prices: ModelPrices | None = None
    min_cache_tokens: Count | None = None  # the shortest prefix that the provider caches
    max_concurrency: Count | None = None
    max_queue: Annotated[int, Meta(ge=0)] | None = None
    rpm: Count | None = None  # requests a minute that it may be sent
    tpm: Count | None = None  # and tokens
    weight: Annotated[float, Meta(ge=0, lt=1e9)] | None = None  # its share of a route's calls; others have 1
    tiers: dict[str, Multiple] = {}  # service tiers that a budget may buy, each with its price multiple
    bills_cancelled: bool | None = None  # it finishes an answer that was cancelled, and charges for it
    base_model: str | None = None  # provider/model, whose quirks, limits and prices this deployment has

    def __post_init__(self) -> None:
        if self.base_model is not None and not re.fullmatch(r"[^/]+/.+", self.base_model):
            raise ValueError('base_model: write it with its provider, as in "openai/MODEL"')
        for tier in self.tiers:
            if not re.fullmatch(r"[a-z][a-z0-9_-]*", tier) or tier in ("auto", "default", "standard"):
                raise ValueError(f"tiers: {tier!r} is no tier to buy; write one such as {{ priority = 2.0 }}")


class ProviderConfig(Table):
    """One provider's address, API and key."""

    kind: str | None = None  # the catalogue entry whose quirks apply; by default the table's own name
    api: UpstreamApi | None = None
    base_url: Url | None = None
    api_key_env: str | None = None
    region: str = ""
    max_concurrency: Count | None = None  # for each model that sets none
    max_queue: Annotated[int, Meta(ge=0)] = 100
    models: dict[str, ModelConfig] = {}
    aliases: dict[str, str] = {}  # a pattern of clients' names, and the model that it stands for
    headers: dict[str, str] = {}  # sent with every request; `${NAME}` is an environment variable
    auth: Cloud | Literal["key"] | None = (
        None  # by default a key if there is one, or else its cloud's identity
    )
    profile: str | None = None  # AWS
    project: str | None = None  # Google Cloud
    api_version: Annotated[str, Meta(pattern=r"^[\w.-]+$")] | None = None  # Azure's deployment-style URLs

    def __post_init__(self) -> None:
        for pattern, model in self.aliases.items():
            if pattern.count("*") != 1 or model.count("*") != 1:
                raise ValueError('aliases: write one * on each side, as in { "corp/*" = "*" }')
        for name in self.headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError(f"headers: {name!r} is not a header's name")
            if name.lower() in _OWN_HEADERS:
                raise ValueError(f"headers: the gateway sets {name} itself; remove it")
