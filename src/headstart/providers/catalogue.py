"""Reads `catalogue.toml`, which holds each known provider's address, key variable, quirks and limits."""

import functools
import re
import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from importlib.resources import files
from types import MappingProxyType

import msgspec
from msgspec import Struct

from headstart.config.providers import Cloud, ModelConfig
from headstart.core.types import UpstreamApi
from headstart.wire.quirks import Quirks

BUILT_ADDRESSES = ("bedrock", "vertex")  # the kinds whose address is built from a region


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    """Some fields of `Quirks` and `ModelConfig`, for the models that match."""

    match: tuple[str, ...]
    quirks: dict[str, object] = {}
    settings: dict[str, object] = {}


class Hosted(Struct, frozen=True, forbid_unknown_fields=True):
    """Another vendor's models, as a cloud serves them."""

    vendor: str
    pattern: str  # searched for in the cloud's id of a model; its group is the vendor's own name for it
    apis: tuple[UpstreamApi, ...] = ()  # where they are not the cloud's usual ones


class CatalogueEntry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is known of one kind of provider: a table of `catalogue.toml`."""

    base_url: str | None = None
    former_base_url: str | None = None  # where older versions listen; tried if nothing does at `base_url`
    base_url_env: str | None = None
    base_path: str = ""  # what the address in `base_url_env` usually lacks
    key_env: str | None = None
    token_env: str | None = None  # a bearer token, in place of the key
    key_headers: dict[UpstreamApi, tuple[str, ...]] = {}  # where they are not the API's usual one
    cloud: Cloud | None = None  # whose identity it takes in place of a key
    apis: tuple[UpstreamApi, ...] = ("chat",)
    own_api: UpstreamApi | None = None  # an unknown server that speaks this is taken to serve its models
    embeddings: bool = False
    count_tokens: bool = False

    listed_as: str | None = None  # its name in genai-prices
    listing: str | None = None  # the path at which it describes its models
    tier_prices: dict[str, float] = {}  # each service tier's usual multiple, for models that publish none
    regional_prices: dict[str, float] = {}  # multiples outside the global region; the first pattern decides
    bills_cancelled: bool = False  # as in `ModelConfig`; the source is OpenRouter's page on streaming
    shutdowns: dict[str, tuple[str, ...]] = {}  # patterns of models, by ISO date; "" where it is not known

    bare_names: tuple[str, ...] = ()  # patterns of the models that may be asked for without the provider
    models: tuple[str, ...] = ()  # current ones, a small and quick one first; any other is passed on too
    quirks: dict[str, object] = {}
    settings: dict[str, object] = {}
    families: tuple[Family, ...] = ()
    like: str | None = None  # another entry, whose quirks, settings and families come before this one's
    hosted: tuple[Hosted, ...] = ()

    def owns(self, bare_model: str) -> bool:
        return _matches(bare_model, self.bare_names)

    def regional_price(self, model: str) -> float:
        return next((times for each, times in self.regional_prices.items() if _matches(model, (each,))), 1.0)

    def base_url_in(self, environ: Mapping[str, str]) -> str | None:
        """The address that the environment gives, or else the usual one."""
        if written := environ.get(self.base_url_env or "", "").strip().rstrip("/"):
            return written if "?" in written else written.removesuffix(self.base_path) + self.base_path
        return self.base_url

    def base_of(self, model: str) -> str | None:
        """`vendor/model`, if this is another vendor's model."""
        found = ((hosted.vendor, re.search(hosted.pattern, model)) for hosted in self.hosted)
        return next((f"{vendor}/{name[1]}" for vendor, name in found if name), None)

    def shutdown_of(self, model: str) -> str | None:
        return next((date for date, patterns in self.shutdowns.items() if _matches(model, patterns)), None)

    def quirks_for(self, model: str) -> Quirks:
        return quirks_of(self.layers(model))

    def settings_for(self, model: str) -> ModelConfig:
        return msgspec.convert(_merged(layer.settings for layer in self.layers(model)), ModelConfig)

    def layers(self, model: str) -> "list[CatalogueEntry | Family]":
        """All that applies to a model, the later over the earlier."""
        shared = load_catalogue()[self.like].layers(model) if self.like else []
        return [*shared, self, *(family for family in self.families if _matches(model, family.match))]


def quirks_of(layers: Iterable[CatalogueEntry | Family], **more: object) -> Quirks:
    return msgspec.convert(_merged(layer.quirks for layer in layers) | more, Quirks)


@functools.cache
def load_catalogue() -> Mapping[str, CatalogueEntry]:
    text = files("headstart.providers").joinpath("catalogue.toml").read_text(encoding="utf-8")
    return MappingProxyType(msgspec.convert(tomllib.loads(text), dict[str, CatalogueEntry]))


def _matches(model: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(model, pattern) for pattern in patterns)


def _merged(layers: Iterable[Mapping[str, object]]) -> dict[str, object]:
    return {key: value for layer in layers for key, value in layer.items()}
