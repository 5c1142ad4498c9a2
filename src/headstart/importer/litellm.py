"""Reads a LiteLLM file, and writes ours with a list of what it does not carry."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import tomli_w
import yaml

from headstart.config.load import parse_config
from headstart.config.syntax import hidden_fault
from headstart.core.errors import UserError
from headstart.core.types import JsonObject
from headstart.datasets import read_text
from headstart.importer.cache import read_cache
from headstart.importer.deployments import Deployment, read_deployment
from headstart.importer.routes import Routes
from headstart.importer.section import Section
from headstart.render.lines import printable

_MAX_NAMED = 3  # deployments that a note names, where more have the same one
_HEAD = """\
# Imported from LiteLLM. Check it with `headstart doctor`, and then give each route a budget, such as
# budget = { ttft_p95 = "1s", max_extra_cost = 0.2 }

"""
_HEALTH = "not needed: failing targets are taken out, and let back in, by themselves"
_EXPLAINED = {
    "master_key": "not copied: run `headstart keys create NAME --admin`",
    "database_url": "not copied, since the tables differ: give server.database_url a database of its own",
    "drop_params": "not needed: harmless fields that a target refuses are dropped, and listed in the record",
    "enable_pre_call_checks": "not needed: a target whose window is too small is passed over",
    "allowed_fails": _HEALTH,
    "cooldown_time": _HEALTH,
    "retry_after": "not needed: retries back off, and honour the provider's retry-after",
    "content_policy_fallbacks": "no equivalent: a policy block is final",
    "max_retries": "left out, since LiteLLM's router goes by `num_retries`",
    "max_tokens": "not copied, since it is a default there: a route's `max_tokens` is a cap",
    "store_model_in_db": "models that were added in LiteLLM's UI are not in this file: add them by hand",
}
_WILDCARD = (
    "the names that it matches have no retries, timeouts, fallbacks or cache, until you give them a route"
)
_ANY_PROVIDER = (
    "no route: clients may ask for provider/model wherever the provider's key is set, "
    "by our names for providers (such as `together` and `vertex`)"
)


class Imported(NamedTuple):
    """Our file, and a line for each thing in theirs that it does not carry."""

    toml: str
    notes: list[str]


def import_litellm(file: Path) -> Imported:
    notes: list[str] = []
    document = _document(Section(_read(file), "", notes))
    servable = document.get("providers") or any(note.endswith(_ANY_PROVIDER) for note in notes)
    notes = list(map(printable, _gathered(notes)))
    if not servable:
        raise UserError("\n".join([f"{file}: it has no deployment that can be imported", *notes]))
    toml = tomli_w.dumps(document)
    try:
        parse_config(toml, uses=[])
    except UserError as error:
        notes.append(printable(f"correct this by hand before it will load: {error}"))
    left = "".join(f"# {note}\n" for note in notes)
    return Imported(_HEAD + toml + (left and f"\n# Not carried over:\n{left}"), notes)


def _read(file: Path) -> JsonObject:
    """With the files that it includes, whose lists are appended as LiteLLM does."""
    document = _load(file)
    # A Helm chart's values, or a Kubernetes ConfigMap.
    if isinstance(inner := document.get("proxy_config"), dict):
        document = inner
    elif document.get("kind") == "ConfigMap" and isinstance(data := document.get("data"), dict):
        name = next((name for name, text in data.items() if "model_list" in str(text)), None)
        document = _parse(str(data.get(name, "")), f"{file}: data.{name}")
    included = document.pop("include", None) or []
    for name in included if isinstance(included, list) else [included]:
        for key, value in _load(file.parent / str(name)).items():
            both_lists = isinstance(value, list) and isinstance(document.get(key), list)
            document[key] = document[key] + value if both_lists else value
    if not isinstance(document.get("model_list"), list):
        why = "so it is not a LiteLLM proxy's configuration"
        if document.keys() & {"general_settings", "litellm_settings", "router_settings"}:
            why = (
                "and models that LiteLLM keeps in its database are not imported; start with `headstart init`"
            )
        raise UserError(f"{file}: it has no model_list, {why}")
    return document


def _load(file: Path) -> JsonObject:
    return _parse(read_text(file), str(file))


def _parse(text: str, file: str) -> JsonObject:
    """Of several documents, as in a Kubernetes manifest, the one that has the models."""
    try:
        documents = [each for each in yaml.safe_load_all(text) if isinstance(each, dict)]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The library's own message quotes the line, which may hold a key.
        if not (mark := getattr(error, "problem_mark", None)):
            raise UserError(f"{file}: not valid YAML") from None
        line = mark.line + 1  # a key that has lost its space is noticed only on the next line
        tab = "; indent with spaces, not tabs" if text[mark.index : mark.index + 1] == "\t" else ""
        why = (
            tab
            or hidden_fault(text, line)
            or hidden_fault(text, line - 1).replace("the line", "the line above")
        )
        raise UserError(f"{file}, line {line}: not valid YAML{why}") from None
    if len(documents) > 1:
        documents = [each for each in documents if "model_list" in str(each.get("data", each.keys()))]
    return documents[0] if documents else {}


def _document(top: Section) -> JsonObject:
    router, settings = top.section("router_settings"), top.section("litellm_settings")
    general = top.section("general_settings")
    if variables := top.section("environment_variables").unread():
        top.note("environment_variables", f"not copied: set those that you need of {', '.join(variables)}")
    deployments = list(_deployments(top, settings, variables))
    routes = Routes(deployments, router, settings)
    tables = routes.tables()
    cache, redis_url = read_cache(settings, router)
    if cache is not None:
        tables = {name: table | {"cache": cache} for name, table in tables.items()}
    server = {"redis_url": redis_url} if redis_url else {}
    if any((settings.take("json_logs", bool), general.take("json_logs", bool))):
        server["log_format"] = "json"
    for each in deployments:
        if each.is_wildcard:
            each.params.note("model", _WILDCARD)
            for name in (name for name in tables if fnmatchcase(each.group, name) and "*" in name):
                each.params.note(
                    "model", f"the route {name!r} takes these names first: remove it to reach them"
                )
    for section in (*(each.params for each in deployments), router, settings, general, top):
        section.explain(_EXPLAINED)
        section.close()
    document = {"server": server, "providers": routes.providers.tables, "routes": tables}
    return {name: table for name, table in document.items() if table}


def _deployments(top: Section, settings: Section, variables: list[str]) -> Iterator[Deployment]:
    credentials = {
        str(each.get("credential_name")): each.get("credential_values")
        for each in top.take("credential_list", list) or []
        if isinstance(each, dict)
    }
    vertex = {key: settings.text(key) for key in ("vertex_project", "vertex_location")}
    for number, written in enumerate(top.take("model_list", list) or []):
        label = written.get("model_name") if isinstance(written, dict) else None
        entry = Section(written, f"model_list[{label if isinstance(label, str) else number}]", top.notes)
        group, params, info = entry.name("model_name"), *map(entry.section, ("litellm_params", "model_info"))
        params.inherit(entry)  # rpm and tpm may stand beside the params
        if name := params.text("litellm_credential_name"):
            if name not in credentials:
                params.note("litellm_credential_name", "not in this file: set the provider's key and address")
            params.inherit(Section(credentials.get(name), f"credential_list[{name}]", top.notes))
        model = params.name("model")
        if group is None or model is None:
            top.notes.append(f"{entry.path}: left out, since it lacks a model_name or a model")
        elif group == model == "*" and not {"api_base", "custom_llm_provider"} & set(params.unread()):
            params.note("model", _ANY_PROVIDER)
            params.close()
        elif group and model:
            if model.startswith(("vertex_ai", "gemini-")):
                params.inherit(Section(vertex, settings.path, top.notes))
            if deployment := read_deployment(group, model, params, info, variables):
                info.close()
                yield deployment


def _gathered(notes: list[str]) -> Iterator[str]:
    """A key that has no equivalent is listed once, however many deployments have it."""
    groups: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        found = re.fullmatch(r"model_list\[(.*)(\]\.[\w.-]+: no equivalent)", note)
        groups.setdefault(found[2] if found else note, []).extend([found[1]] if found else [])
    for rest, names in groups.items():
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        yield f"model_list[{', '.join(names[:_MAX_NAMED])}{more}{rest}" if names else rest
