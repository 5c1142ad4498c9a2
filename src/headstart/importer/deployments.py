"""Reads LiteLLM's deployments, and turns them into providers and targets."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count

from headstart.config.providers import ProviderConfig
from headstart.core.types import JsonObject
from headstart.importer.connection import Connection, read_connection
from headstart.importer.section import Section, variable_for
from headstart.importer.vendors import (
    FIREWORKS_MODELS,
    Mode,
    kinds,
    sent_as,
    split,
    vendor_of,
    why_not_served,
)
from headstart.providers.registry import aliased_model


@dataclass
class Deployment:
    """One entry of `model_list` that we can call."""

    group: str  # its `model_name`
    written: str  # its `model`
    model: str
    connection: Connection
    settings: JsonObject  # of `[providers.NAME.models.MODEL]`
    params: Section

    @property
    def is_wildcard(self) -> bool:
        return "*" in self.model


def read_deployment(
    group: str, written: str, params: Section, info: Section, variables: Collection[str]
) -> Deployment | None:
    """None, with a note, for one that we cannot call. The file itself sets `variables`."""
    base_url = params.text("api_base", "base_url")
    prefix, model = split(written, params.text("custom_llm_provider"), has_address=bool(base_url))
    addresses = [variable_for(prefix, each) for each in ("API_BASE", "BASE_URL")]
    base_url = base_url or next((f"${{{each}}}" for each in addresses if each in variables), None)
    # Only noted: in this shell it may point a client at the proxy itself.
    if not base_url and (here := next(filter(os.environ.get, addresses), None)):
        params.note("api_base", f'{here} is set here; if LiteLLM used it, write base_url = "${{{here}}}"')
    vendor, mode = vendor_of(prefix), info.text("mode")
    if not model or vendor is None or not (vendor.kind or vendor.base_url or base_url):
        params.note("model", f"left out, since Headstart has no provider for {written!r}")
        return None
    wants_responses = mode == Mode.RESPONSES or model.startswith("responses/")
    model = sent_as(vendor.kind, model)
    why = why_not_served(vendor.kind, model, mode)
    if params.take("mock_response", object):
        why = "LiteLLM answers it with `mock_response`, and calls nobody"
    elif "*" in model and not group.count("*") == model.count("*") == 1:
        why = "a pattern needs one * in `model_name` and one in `model`"
    if why:
        params.note("model", f"left out, since {why}")
        return None
    if vendor.kind == "bedrock":
        if regional := re.fullmatch(r"([a-z]{2}(?:-[a-z]+)+-\d)/(.+)", model):
            params.inherit(Section({"aws_region_name": regional[1]}, params.path, params.notes))
            model = regional[2]
        if profile := params.text("model_id"):
            info.inherit(Section({"base_model": f"bedrock/{model}"}, info.path, info.notes))
            model = profile
    connection = read_connection(prefix, vendor, base_url, params)
    if wants_responses:
        connection.settings["api"] = "responses"
    if connection.kind == "openai" and connection.elsewhere and "*" not in model:
        connection.kind = ""  # to LiteLLM, `openai/` is any server that speaks Chat
        if connection.key is None:
            params.note("api_key", "none is sent; LiteLLM would send OPENAI_API_KEY: see `api_key_env`")
    settings = {} if "*" in model else _model_settings(params, info, vendor.kind)
    return Deployment(group, written, model, connection, settings, params)


class Providers:
    """The `[providers]` table being built. Deployments with the same address and key share an entry."""

    def __init__(self, deployments: Sequence[Deployment]) -> None:
        self.tables: dict[str, JsonObject] = {}
        self._connections: dict[str, Connection] = {}
        self._settings: dict[str, JsonObject] = {}  # by target
        self._key_variables = {each.connection.key_variable for each in deployments}
        wildcards = [each for each in deployments if each.is_wildcard]
        # `provider/model` goes before any alias, so no other provider may have such a pattern's first word.
        self._reserved = {"local", *(each.group.partition("/")[0] for each in wildcards)}
        self._reserved |= kinds() if "*" in self._reserved else set()
        self._prefixes: set[str] = set()
        patterns = set()
        for each in wildcards:
            if each.group in patterns:
                each.params.note("model", "left out, since a pattern goes to one provider: the first")
            else:
                patterns.add(each.group)
                self._add_wildcard(each)

    def target(self, deployment: Deployment) -> str:
        """Quotas and weights belong to a target, so one model with two sets of them gets two providers."""
        model, settings = deployment.model, deployment.settings
        fits = (
            name
            for name in self._sharing(deployment.connection)
            if self._settings.get(f"{name}/{model}", settings) == settings
        )
        name = next(fits, None) or self._add(deployment)
        self._settings[f"{name}/{model}"] = settings
        if settings:
            self.tables[name].setdefault("models", {})[model] = settings
        return f"{name}/{model}"

    def through_wildcard(self, name: str) -> str | None:
        """The target that one of the patterns gives for a name."""
        if name.partition("/")[0] in self._prefixes and "/" in name:
            return name
        tables = {each: ProviderConfig(aliases=t.get("aliases", {})) for each, t in self.tables.items()}
        return "/".join(aliased_model(name, tables) or ()) or None

    def _add_wildcard(self, deployment: Deployment) -> None:
        pattern, model = deployment.group, deployment.model
        if model == "*" and re.fullmatch(r"(?!local/)[\w-]+/\*", pattern):
            self._prefixes.add(self._add(deployment, pattern.removesuffix("/*")))
            return
        name = next(iter(self._sharing(deployment.connection)), None) or self._add(deployment)
        aliases = self.tables[name].setdefault("aliases", {})
        aliases[pattern] = model
        if model == f"{FIREWORKS_MODELS}*":
            aliases[pattern.replace("*", "accounts/*")] = "accounts/*"

    def _sharing(self, connection: Connection) -> list[str]:
        return [name for name, each in self._connections.items() if each == connection]

    def _add(self, deployment: Deployment, name: str | None = None) -> str:
        connection = deployment.connection
        kind, stem = connection.kind, connection.stem
        taken = {*self.tables, *self._reserved, *(kinds() - {kind})}
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        name = name or next(each for each in names if each not in taken)
        if twins := self._sharing(connection):  # whose variables are the ones that the notes name
            table = {k: v for k, v in self.tables[twins[0]].items() if k not in ("kind", "models", "aliases")}
            if connection.key_variable:
                table["api_key_env"] = connection.key_variable
        else:
            table = connection.table(name, deployment.params, self._key_variables)
            self._key_variables.add(table.get("api_key_env"))
        implied = name if name in kinds() else ""
        self.tables[name] = ({"kind": kind} if kind != implied else {}) | table
        self._connections[name] = connection
        return name


def _model_settings(params: Section, info: Section, kind: str) -> JsonObject:
    def number(key: str) -> float | None:
        first, second = params.number(key), info.number(key)
        return second if first is None else first

    counts = {"rpm": "rpm", "tpm": "tpm", "max_concurrency": "max_parallel_requests"}
    counts |= {"window": "max_input_tokens", "max_output": "max_output_tokens"}
    settings: JsonObject = {
        ours: int(n) for ours, theirs in counts.items() if (n := number(theirs) or 0) >= 1
    }
    if (weight := number("weight")) is not None:
        settings["weight"] = weight
    costs = {"input": "input_cost_per_token", "output": "output_cost_per_token"}
    costs |= {"cache_read": "cache_read_input_token_cost", "cache_write": "cache_creation_input_token_cost"}
    prices = {ours: round(usd * 1e6, 6) for ours, key in costs.items() if (usd := number(key)) is not None}
    if prices:
        settings["prices"] = {"input": 0.0, "output": 0.0} | prices
        for side in sorted({"input", "output"} - prices.keys()):
            params.note(costs[side], f"not written, so {side} counts as free: set it in `prices`")
    if base := info.text("base_model") or params.text("base_model"):
        prefix, model = split(base.removeprefix("azure/"), None, has_address=kind == "azure")
        if (vendor := vendor_of(prefix)) and vendor.kind:
            settings["base_model"] = f"{vendor.kind}/{model}"
        else:
            info.note("base_model", "names no model that Headstart knows")
    return settings
