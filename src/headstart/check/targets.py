"""`doctor`'s checks of providers, targets and routes, with one tiny call to each target that is on time."""

import asyncio
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from msgspec.structs import replace

from headstart.bench.gateways import for_benchmark, private_gateway
from headstart.check.diagnosis import Checkup, Status, how_to_give_a_key, remedy, symptom
from headstart.config.providers import ModelConfig
from headstart.config.route import Route, Timeouts
from headstart.config.schema import Config
from headstart.config.values import Duration
from headstart.core.errors import BrokenAnswer, CallError, Refused, TimedOut, UserError
from headstart.core.events import Usage
from headstart.core.handler import collect
from headstart.core.record import AttemptRecord
from headstart.gateway import Gateway, WorkerId
from headstart.pricing.prices import PriceBook
from headstart.providers.auth.choose import Identities
from headstart.providers.builder import ProviderBuilder
from headstart.providers.catalogue import load_catalogue
from headstart.providers.listing import ListedModel
from headstart.providers.registry import LOCAL, Registry
from headstart.providers.target import Provider, Target
from headstart.providers.upkeep import fetch_listing
from headstart.render.units import duration
from headstart.retrieval.versions import IndexVersions
from headstart.routing.admission import Limiters
from headstart.routing.slo import Slos

_QUESTION = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16, "stream": True}
_MOST_CALLS = 3  # to a target that is late: one slow call may be the very tail that a route hedges
_EMBEDDING_MODEL = re.compile(r"embed|minilm|\b(bge|gte|e5|voyage)\b", re.I)  # which would refuse a question


def _check_indexes(config: Config) -> Iterator[Checkup]:
    """A gateway starts without one, and its routes then answer with no passages."""
    used = {name for route in config.routes.values() if route.retrieve for name in route.retrieve.sources}
    for name, source in config.sources.items():
        if name in used and source.kind == "index":
            found = partial(Checkup, f"source {name}", "store")
            if IndexVersions(config.data_dir, name).version():
                yield found("ok", "it is indexed")
            else:
                yield found("fault", "nothing is indexed yet", f"run `headstart index {name} PATH`")


def _embeds(target: Target) -> bool:
    return bool(_EMBEDDING_MODEL.search(f"{target.model} {target.settings.base_model or ''}"))


def _ttft_limit_ms(route: Route) -> float:
    """The loosest of its TTFT objectives, or infinity."""
    return max((slo.seconds * 1000 for slo in Slos.of(route.budget).ttft if slo.seconds), default=math.inf)


def _ttft_ms(attempt: AttemptRecord) -> float:
    return (attempt.first_visible_ms or attempt.first_token_ms or attempt.duration_ms) - attempt.connect_ms


def _lacks_key(provider: Provider) -> bool:
    """Whether it would be called with no key at its vendor's own address."""
    entry, endpoint = load_catalogue()[provider.kind], provider.endpoint
    at_vendor = endpoint and endpoint.base_url == entry.base_url and not entry.base_url_env
    return bool(at_vendor and not provider.login)


class TargetChecks:
    """One run of the checks. Each notes what it finds, so that a fault does not hide the next."""

    def __init__(self, config: Config, timeout: float) -> None:
        self._config, self._timeout = config, Duration(timeout)
        self._found: list[Checkup] = []
        self._prices = PriceBook(config)
        self._prices.facts.published = True  # unlike a call, this can wait for the price list to load
        self._ttft_ms: dict[str, list[float]] = {}  # of each call, for the targets that answered

    async def check(self, calls: bool) -> list[Checkup]:
        config = self._without_bad_providers()
        engines = dict.fromkeys(["default", *config.engines], ModelConfig())
        try:
            registry = Registry(config, os.environ, engines, self._prices.facts)
        except UserError as error:
            return [*self._found, Checkup("providers", "provider", "fault", str(error))]
        targets = self._resolve(registry)
        unused = self._unused(registry, targets)
        if not (targets or unused or self._found):
            self._note(
                "targets", "model", "warning", "none is set up", "set a provider's key, or add a route"
            )
        self._found += _check_indexes(config)
        await self._start_routes(calls and not any(each.status == "fault" for each in self._found))
        if calls:
            await self._call_each(config, targets, unused)
        else:
            for provider in unused:
                self._note(provider.name, "provider", "ok", "it is set up, and no route names it")
        for target in targets.values():
            self._check_retirement(target, registry)
            self._check_price(target)
        for name, route in config.routes.items():
            self._check_budget(name, route, targets)
        return self._found

    def _note(self, subject: str, check: str, status: Status, message: str, fix: str | None = None) -> None:
        self._found.append(Checkup(subject, check, status, message, fix))

    def _without_bad_providers(self) -> Config:
        """A provider that lacks its key or address stops a gateway. Here the others are still checked."""
        config, good = self._config, {}
        builder = ProviderBuilder(os.environ, Identities(os.environ))
        for name, table in config.providers.items():
            try:
                builder.build(name, table)
                good[name] = table
            except UserError as error:
                self._note(name, "provider", "fault", str(error))
        return replace(config, providers=good)

    def _names(self, registry: Registry) -> list[str]:
        """Every model that the file names. With no routes, also one known model of each other provider."""
        routes, tables = self._config.routes, self._config.providers
        names = [name for route in routes.values() for name in route.all_targets]
        aliases = [*routes, *(alias for route in routes.values() for alias in route.aliases)]
        helpers = [name for route in routes.values() for name in route.helpers]
        names += [name for name in helpers if not any(fnmatchcase(name, alias) for alias in aliases)]
        # A table may only describe the base of a deployment elsewhere.
        bases = {model.base_model for table in tables.values() for model in table.models.values()}
        for name, provider in registry.providers.items():
            if not provider.endpoint or _lacks_key(provider):
                continue
            models = list(tables[name].models) if name in tables else []
            if not (models or routes):
                models += load_catalogue()[provider.kind].models[:1]
            names += [target for model in models if (target := f"{name}/{model}") not in bases]
        return list(dict.fromkeys(names))

    def _resolve(self, registry: Registry) -> dict[str, Target]:
        """By the names in the file, less those that could not be called."""
        reported, targets = {each.subject for each in self._found}, {}
        theirs = {
            model
            for name, table in self._config.providers.items()
            if name in reported
            for model in table.models
        }
        for name in self._names(registry):
            if name.partition("/")[0] in reported or name in theirs:
                continue
            try:
                target = registry.target(name)
            except CallError as error:
                self._note(name, "model", "fault", error.message)
                continue
            if _lacks_key(target.provider):
                self._note(
                    target.provider.name, "key", "fault", "there is none", how_to_give_a_key(target.provider)
                )
                reported.add(target.provider.name)
            else:
                targets[name] = target
        return targets

    def _unused(self, registry: Registry, targets: dict[str, Target]) -> list[Provider]:
        """The providers with no model to call. Clients may still ask them for any."""
        covered = {each.subject for each in self._found} | {each.provider.name for each in targets.values()}
        rest = [each for each in registry.providers.values() if each.endpoint and each.name not in covered]
        for provider in filter(_lacks_key, rest):
            self._note(provider.name, "key", "warning", "there is none", how_to_give_a_key(provider))
        return [each for each in rest if not _lacks_key(each)]

    async def _start_routes(self, fully: bool) -> None:
        """Finds what only a gateway's start does, such as a missing file. A full start lists models."""
        config = self._config
        try:
            Limiters(WorkerId(workers=config.server.workers), time.monotonic).check(config)
            if fully:  # such a gateway runs no schedules, so it neither prewarms nor precomputes
                async with private_gateway(
                    replace(for_benchmark(config, keep_caches=True), routes=config.routes)
                ):
                    pass
        except (UserError, CallError) as error:
            self._note("routes", "start", "fault", str(error))

    async def _call_each(self, config: Config, targets: dict[str, Target], unused: list[Provider]) -> None:
        # A route for each, so that the request is fitted to its model as on the user's own routes.
        once = Route(targets=(LOCAL,), prefix_cache=False, timeouts=Timeouts(total=self._timeout))
        unique = {target.name: target for target in targets.values()}
        routes = {f"doctor:{name}": replace(once, targets=(name,)) for name in unique}
        async with private_gateway(
            for_benchmark(replace(config, routes=routes), keep_caches=False)
        ) as gateway:
            await self._warm_up(gateway, list(unique))
            self._found += await asyncio.gather(
                *(self._call(gateway, each, self._limit_ms(each, targets)) for each in unique.values()),
                *(self._reach(gateway, each) for each in unused),
            )
            answered = {unique[name].provider.name: unique[name].provider for name in self._ttft_ms}
            await asyncio.gather(*(self._learn(gateway, each) for each in answered.values()))

    async def _warm_up(self, gateway: Gateway, targets: list[str]) -> None:
        """A running gateway has its prices and cloud tokens at hand, so loading them is no part of a TTFT."""
        await asyncio.to_thread(self._prices.load, targets)
        tokens = [identity.current() for identity in gateway.registry.identities]
        with suppress(TimeoutError):  # the calls meet the same faults, and report them
            await asyncio.wait_for(asyncio.gather(*tokens, return_exceptions=True), self._timeout)

    def _limit_ms(self, target: Target, targets: dict[str, Target]) -> float:
        """The TTFT within which it is on time for all of its routes."""
        names = {written for written, each in targets.items() if each.name == target.name}
        routes = [route for route in self._config.routes.values() if names.intersection(route.targets)]
        return min(map(_ttft_limit_ms, routes), default=math.inf)

    async def _ask(self, gateway: Gateway, target: Target) -> AttemptRecord:
        embeds = _embeds(target)
        body = {"model": f"doctor:{target.name}", **({"input": "OK"} if embeds else _QUESTION)}
        request = gateway.dispatcher.request("chat", body, purpose="doctor", background=False, embeds=embeds)
        request.call.deadline = request.call.arrived + self._timeout
        await collect(gateway.dispatcher, request)
        return request.call.record.attempts[-1]

    async def _call(self, gateway: Gateway, target: Target, limit_ms: float) -> Checkup:
        try:
            if not target.provider.endpoint:
                await gateway.engines.endpoint(target.model)  # its start is no part of its TTFT
            attempt = await self._ask(gateway, target)
        except (CallError, UserError) as error:
            said = self._too_late if isinstance(error, TimedOut) else symptom(error)
            return Checkup(target.name, "call", "fault", said, remedy(target.provider, error))
        times = self._ttft_ms[target.name] = [_ttft_ms(attempt)]
        with suppress(CallError):  # such as a rate limit that we caused: it has shown that it works
            while min(times) > limit_ms and len(times) < _MOST_CALLS:
                times.append(_ttft_ms(await self._ask(gateway, target)))
        timing = f"connected in {duration(attempt.connect_ms)}, first token {duration(times[0])} later"
        if again := times[1:]:
            timing += f"; that was late, so it was asked again: {', '.join(map(duration, again))}"
        if attempt.first_token_ms and not attempt.first_visible_ms:
            timing += "; it was still reasoning at the end, so its real TTFT is longer"
        return Checkup(target.name, "call", "ok", f"the key and the model work; {timing}")

    @property
    def _too_late(self) -> str:
        return f"no whole answer in {duration(self._timeout * 1000)}"

    async def _list(self, gateway: Gateway, provider: Provider) -> dict[str, ListedModel]:
        upstream = gateway.upstream(gateway.registry.target(f"{provider.name}/any"))
        try:
            async with asyncio.timeout(self._timeout):
                return await fetch_listing(upstream, load_catalogue()[provider.kind].listing or "/models")
        except TimeoutError:
            raise TimedOut(self._too_late) from None
        except (ValueError, RecursionError):
            raise BrokenAnswer("its list of models is not JSON") from None

    async def _learn(self, gateway: Gateway, provider: Provider) -> None:
        """The prices and retirements that a running gateway would take from the provider's list."""
        if load_catalogue()[provider.kind].listing:
            with suppress(CallError):  # the gateway also does without it
                self._prices.facts.learn(provider.name, await self._list(gateway, provider))

    async def _reach(self, gateway: Gateway, provider: Provider) -> Checkup:
        """Asks for its list of models, which costs nothing."""
        found = partial(Checkup, provider.name, "provider")
        unchecked = "not checked: no route names a model of it, and "
        to_check = f'name one in a route, as "{provider.name}/MODEL"'
        if load_catalogue()[provider.kind].cloud in ("aws", "google"):
            return found("warning", f"{unchecked}it has no list of them", to_check)
        try:
            await self._list(gateway, provider)
        except CallError as error:
            # A key may be allowed to call models and not to list them.
            if isinstance(error, Refused) and (error.cause != "account" or error.status == 403):
                return found("warning", f"{unchecked}it did not list them ({symptom(error)})", to_check)
            # A stray key in the environment is no fault of routes that do without it.
            wanted = provider.name in self._config.providers or not self._config.routes
            return found("fault" if wanted else "warning", symptom(error), remedy(provider, error))
        return found("ok", "it lists its models; no route names one, so none was called")

    def _check_retirement(self, target: Target, registry: Registry) -> None:
        if news := registry.retirement(target):
            usable = target.name in self._ttft_ms or "will be retired" in news
            self._note(target.name, "retirement", "warning" if usable else "fault", news)

    def _check_price(self, target: Target) -> None:
        reading = self._prices.cost(target.name, Usage(input_tokens=1000))
        writing = self._prices.cost(target.name, Usage(output_tokens=1000))
        if reading is not None and writing is not None:
            message = f"${reading * 1000:.4g} in and ${writing * 1000:.4g} out, for a million tokens"
            self._note(target.name, "price", "ok", message)
        elif target.provider.endpoint:
            message = "unknown, so its calls show no cost and keys with a spend limit cannot use it"
            table = f'[providers.{target.provider.name}.models."{target.model}"]'
            self._note(target.name, "price", "warning", message, f"set `prices` or `base_model` in {table}")

    def _check_budget(self, name: str, route: Route, targets: dict[str, Target]) -> None:
        """A few calls cannot show a percentile, but if none is on time the budget is hardly in reach."""
        limit = _ttft_limit_ms(route)
        names = [targets[each].name for each in route.targets if each in targets]
        timed = {each: self._ttft_ms[each] for each in names if each in self._ttft_ms}
        if limit == math.inf or not timed:
            return
        budget = f"its TTFT budget of {duration(limit)}"
        late = [f"{each} ({', '.join(map(duration, ms))})" for each, ms in timed.items() if min(ms) > limit]
        if not late:
            self._note(f"route {name}", "budget", "ok", f"every target that answered was within {budget}")
        else:
            confirmed = all(len(times) == _MOST_CALLS for times in timed.values())
            status: Status = "fault" if len(late) == len(timed) and confirmed else "warning"
            fix = "add a faster target or raise the budget; `headstart bench` measures the whole spread"
            self._note(f"route {name}", "budget", status, f"over {budget}: {', '.join(late)}", fix)
