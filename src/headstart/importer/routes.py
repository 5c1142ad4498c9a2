"""Turns LiteLLM's model groups into routes, with their weights, aliases, fallbacks, retries and timeouts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headstart.config.route import Timeouts
from headstart.core.types import JsonObject
from headstart.importer.deployments import Deployment, Providers
from headstart.importer.section import Section

MAX_RETRIES = 20
_USUAL_RETRIES = 2  # LiteLLM's
_EFFORTS = ("none", "minimal", "low", "medium", "high")
_NOT_IMPORTED = "left out, since its model group was not imported"


class _Member(NamedTuple):
    """A deployment as a route sees it."""

    target: str
    order: float = float("inf")
    timeout: float | None = None
    stream_timeout: float | None = None
    retries: float | None = None
    effort: str | None = None


class Routes:
    """The `[routes]` table being built, and the providers that it needs."""

    def __init__(self, deployments: Sequence[Deployment], router: Section, settings: Section) -> None:
        self._router, self._settings = router, settings
        self._strategy = router.text("routing_strategy") or "simple-shuffle"
        self._stream_timeout = router.number("stream_timeout")
        self._timeout = _first(settings.number("request_timeout"), router.number("timeout"))
        self._retries = _first(router.number("num_retries"), settings.number("num_retries"), _USUAL_RETRIES)
        groups: dict[str, list[Deployment]] = {}
        for each in deployments:
            if not each.is_wildcard:
                groups.setdefault(each.group, []).append(each)
        for members in groups.values():
            self._settle_weights(members)
        self.providers = Providers(deployments)
        self._groups = {name: list(map(self._member, members)) for name, members in groups.items()}
        self._by_model = {each.written: name for name in reversed(groups) for each in groups[name]}
        self._aliases: dict[str, str] = {}
        self._read_aliases()
        self._rules = self._read_fallbacks("fallbacks")
        self._overflow = self._read_fallbacks("context_window_fallbacks")
        if defaults := self._fallback_list("default_fallbacks"):
            self._rules.setdefault("*", self._named(defaults, "default_fallbacks"))

    def tables(self) -> dict[str, JsonObject]:
        # The first pattern that matches decides here, and the longest in LiteLLM.
        names = sorted(self._groups, key=lambda name: (1, -len(name)) if "*" in name else (0, 0))
        return {name: self._table(name) for name in names}

    def _settle_weights(self, members: Sequence[Deployment]) -> None:
        """LiteLLM reads weights only when it shuffles, and takes a missing one for 0."""
        shuffles, shared = self._strategy == "simple-shuffle", len(members) > 1
        weighted = shuffles and shared and any(each.settings.get("weight") for each in members)
        for each in members:
            if weighted:
                each.settings.setdefault("weight", 0.0)
            elif each.settings.pop("weight", None) and shared:
                each.params.note("weight", "left out, since your `routing_strategy` ignores it")
            if each.settings.keys() & {"rpm", "tpm"}:
                self._router.notes.append(
                    "rpm and tpm: here they are limits, and a call past one waits; "
                    "if they were only shares in LiteLLM, write `weight` in their place"
                )
        if shared and not weighted and self._strategy not in ("latency-based-routing", "cost-based-routing"):
            self._router.note(
                "routing_strategy", "calls go to the fastest target; to spread them, set `weight`"
            )

    def _member(self, deployment: Deployment) -> _Member:
        params = deployment.params
        order, effort = params.number("order"), params.text("reasoning_effort")
        if effort not in (None, *_EFFORTS):
            params.note("reasoning_effort", f"left out, since it is none of {', '.join(_EFFORTS)}")
        return _Member(
            self.providers.target(deployment),
            float("inf") if order is None else order,
            _first(params.number("timeout"), params.number("request_timeout")),
            params.number("stream_timeout"),
            params.number("num_retries"),
            effort if effort in _EFFORTS else None,
        )

    def _group(self, name: str) -> str | None:
        """The group that serves a name. A name that only a wildcard serves is given a group of its own."""
        if found := self._aliases.get(name) or (name if name in self._groups else self._by_model.get(name)):
            return found
        if "*" in name or not (target := self.providers.through_wildcard(name)):
            return None
        self._groups[name] = [_Member(target)]
        return name

    def _read_aliases(self) -> None:
        aliases = {}
        for section, key in ((self._router, "model_group_alias"), (self._settings, "model_alias_map")):
            for alias, written in (section.take(key, dict) or {}).items():
                if group := self._group(_name_in(written)):
                    aliases[str(alias)] = group
                else:
                    section.note(f"{key}.{alias}", _NOT_IMPORTED)
        # An alias goes before a group of the same name there, and after it here.
        self._groups |= {name: self._groups[group] for name, group in aliases.items() if name in self._groups}
        self._aliases = {alias: group for alias, group in aliases.items() if alias not in self._groups}

    def _fallback_list(self, key: str) -> list[object]:
        inner, outer = self._router.take(key, list), self._settings.take(key, list)
        if inner and outer:
            self._settings.note(key, "left out, since `router_settings` has its own")
        return inner or outer or []

    def _read_fallbacks(self, key: str) -> dict[str, list[str]]:
        """By group, with "*" for those that have none."""
        written, rules = self._fallback_list(key), dict[str, list[str]]()
        for rule in written:
            for name, names in rule.items() if isinstance(rule, dict) else ():
                if group := "*" if name == "*" else self._group(str(name)):
                    rules.setdefault(group, self._named(names if isinstance(names, list) else [names], key))
                else:
                    self._router.notes.append(f"{key}.{name}: left out, since no route has that name")
        if for_all := [rule for rule in written if isinstance(rule, str)]:
            rules.setdefault("*", self._named(for_all, key))
        if rules and key == "context_window_fallbacks":
            self._router.notes.append(
                f"{key}: they join `fallbacks`, so they also answer after other failures"
            )
        return rules

    def _named(self, written: Sequence[object], key: str) -> list[str]:
        groups = {name: self._group(name) for name in map(_name_in, written)}
        for name in (name for name, group in groups.items() if group is None):
            self._router.notes.append(f"{key}: {name!r} is {_NOT_IMPORTED}")
        return [group for group in groups.values() if group]

    def _reserves(self, name: str) -> Iterator[str]:
        """A group's fallbacks, each followed by its own."""
        own, overflow = (rules.get(name, rules.get("*", [])) for rules in (self._rules, self._overflow))
        waiting, seen = [*own, *overflow], {name}
        while waiting:
            if (group := waiting.pop(0)) not in seen:
                seen.add(group)
                waiting[:0] = self._rules.get(group, [])
                yield group

    def _table(self, name: str) -> JsonObject:
        own, reserves = self._groups[name], list(self._reserves(name))
        members = [each for g in (name, *reserves) for each in sorted(self._groups[g], key=lambda m: m.order)]
        targets = list(dict.fromkeys(each.target for each in own if each.order == members[0].order))
        fallbacks = list(dict.fromkeys(each.target for each in members if each.target not in targets))
        if any(len({m.order for m in self._groups[g]}) < len(self._groups[g]) for g in reserves):
            self._router.notes.append(
                "fallbacks: a group's deployments are tried in order, and share no load"
            )
        aliases = [name] * ("*" in name) + [alias for alias, group in self._aliases.items() if group == name]
        retries = self._one(name, "num_retries", [_first(each.retries, self._retries) for each in own])
        if retries > MAX_RETRIES:
            self._note(name, "num_retries", f"lowered to {MAX_RETRIES}")
        table: JsonObject = {"targets": targets, "fallbacks": fallbacks, "aliases": aliases}
        table["retries"] = min(int(retries), MAX_RETRIES)
        if wait := self._one(name, "timeout", list(map(self._wait, own))):
            # LiteLLM's timeout is for each attempt's silences, and ends no answer that keeps coming.
            table["timeouts"] = {"first_token": seconds(wait), "stall": seconds(wait)}
            if (total := wait * len(targets + fallbacks) * (1 + table["retries"])) > Timeouts().total:
                table["timeouts"]["total"] = seconds(total)
            if any(self._wait(each) > wait for each in members):
                self._note(name, "timeout", "it holds for the fallbacks too, which had longer ones")
        if len(efforts := {each.effort for each in own}) > 1:
            self._note(name, "reasoning_effort", "left out, since a route has one for all its targets")
        elif effort := efforts.pop():
            table["output"] = {"reasoning_effort": effort}
        if self._strategy == "cost-based-routing":
            table["pick"] = "cheapest"
        return {key: value for key, value in table.items() if value}

    def _wait(self, member: _Member) -> float:
        """0 for none. A route with a first-token timeout streams from its providers."""
        return _first(member.stream_timeout, self._stream_timeout, member.timeout, self._timeout) or 0

    def _one(self, name: str, key: str, values: Sequence[float | None]) -> float:
        if len(set(values)) > 1:
            self._note(name, key, "a route has one for all its targets; the highest is kept")
        return max(value or 0 for value in values)

    def _note(self, name: str, key: str, text: str) -> None:
        self._router.notes.append(f"model_list[{name}].litellm_params.{key}: {text}")


def seconds(number: float) -> str:
    return f"{number:f}".rstrip("0").rstrip(".") + "s"


def _first(*numbers: float | None) -> float | None:
    return next((each for each in numbers if each is not None), None)


def _name_in(written: object) -> str:
    """A fallback or an alias may be a mapping, whose other values may be secrets."""
    name = written.get("model") if isinstance(written, dict) else written
    return "" if isinstance(name, dict | list) else str(name)
