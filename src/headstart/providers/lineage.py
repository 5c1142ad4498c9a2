"""Finds what a target really is: a deployment's `base_model`, or the vendor's model behind a cloud's id."""

import os
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from headstart.config.providers import ModelConfig, ProviderConfig
from headstart.config.schema import Config
from headstart.providers.addresses import vertex_location
from headstart.providers.catalogue import BUILT_ADDRESSES, CatalogueEntry, load_catalogue

_MAX_DEPTH = 4  # also ends a circle of base models


class Ancestor(NamedTuple):
    """One model at one provider, with what the catalogue and the configuration say of it."""

    provider: str
    model: str
    kind: str
    entry: CatalogueEntry
    written: ModelConfig
    premium: float  # the multiple of its published price that the target's region charges

    @property
    def listed_as(self) -> str | None:
        """Its provider's name in genai-prices. A deployment's own name means nothing there."""
        return None if self.written.base_model or not self.kind else self.entry.listed_as


def lineage(
    config: Config, provider: str, model: str, environ: Mapping[str, str] = os.environ
) -> list[Ancestor]:
    """The target itself, and then each model that it is based on."""
    line: list[Ancestor] = []
    premium = 1.0
    while len(line) < _MAX_DEPTH:
        table = config.providers.get(provider) or ProviderConfig()
        kind, written = kind_of(provider, table), table.models.get(model) or ModelConfig()
        entry = entry_of(kind, table)
        if (
            not line
            and kind == "vertex"
            and vertex_location(table.base_url, table.region, environ) != "global"
        ):
            premium = entry.regional_price(model)
        line.append(Ancestor(provider, model, kind, entry, written, premium))
        if not (base := written.base_model or entry.base_of(model)):
            break
        provider, _, model = base.partition("/")
    return line


def kind_of(name: str, table: ProviderConfig) -> str:
    """The catalogue entry that a provider's table means, or "" for a server that we know nothing of."""
    if table.kind is not None:
        return table.kind
    entry = load_catalogue().get(name)
    return "" if entry is None or (name in BUILT_ADDRESSES and _is_compatible(table, entry)) else name


def entry_of(kind: str, table: ProviderConfig) -> CatalogueEntry:
    """An unknown server that speaks one vendor's own API is taken to serve that vendor's models."""
    catalogue = load_catalogue()
    if not kind and table.api:
        return next((entry for entry in catalogue.values() if entry.own_api == table.api), catalogue[""])
    return catalogue.get(kind, catalogue[""])


def _is_compatible(table: ProviderConfig, entry: CatalogueEntry) -> bool:
    """Whether a table that is named after a cloud points at its OpenAI- or Anthropic-compatible endpoint."""
    if table.project or table.api in entry.apis:
        return False
    if table.api and all(table.api not in hosted.apis for hosted in entry.hosted):
        return True
    return urlsplit(table.base_url or "").path.rstrip("/").endswith(("/v1", "/openai", "/openapi"))
