"""Refreshes a paused session's prompt in the provider's cache, for as long as that is likely to pay."""

import logging
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from headstart.cache.prefix.hints import hint_for, shortest_prefix
from headstart.config.route import Prepare
from headstart.core import long_text
from headstart.core.errors import CallError
from headstart.core.events import Usage
from headstart.core.handler import collect
from headstart.core.log_once import ONCE
from headstart.core.notes import PreparationNote
from headstart.core.record import AttemptRecord
from headstart.core.request import Request, on_thread
from headstart.core.services import Services
from headstart.prepare.credit import counted, credit, tokens_cached
from headstart.prepare.replicas import SharedPlans
from headstart.prepare.sessions import KeptPrompt, Session, Sessions
from headstart.prompt.outline import outline
from headstart.providers.target import Target
from headstart.wire import slices
from headstart.wire.size import is_large
from headstart.wire.tools import may_have_side_effects

log = logging.getLogger(__name__)

DUE = 0.9  # of the cache's lifetime; the rest is for the refresh to get there
CHECKS = 30  # in one lifetime
HOUR = 3600.0
MAX_KEPT = 3  # prompts of one session, such as an agent's and its subagents'
USUAL_READ, USUAL_WRITE = 0.1, 1.25  # multiples of the input price, where a model's prices are unknown


class KeepWarm:
    """Watches one route's sessions: refreshes the paused ones, and forgets those that have gone."""

    def __init__(
        self,
        settings: Prepare,
        targets: Sequence[Target],
        sessions: Sessions,
        shared: SharedPlans | None,
        services: Services,
    ) -> None:
        self._settings, self._sessions, self._services = settings, sessions, services
        self._shared = shared
        self._targets = {target.name: target for target in targets}
        services.tasks.every(settings.cache_ttl / CHECKS, self._check)

    def resumed(self, session: Session, request: Request) -> KeptPrompt | None:
        """A real call has come. After a long pause, steer it to the warm target and return the prompt."""
        kept, call = _take_kept(session, request), request.call
        if kept is None:
            return None
        paused = call.arrived - kept.asked_at
        if paused < DUE * kept.lifetime:
            return None
        self._sessions.pauses[kept.main].came_back += 1
        if kept.refreshes and call.arrived < kept.read_at + kept.lifetime:
            call.prefer = call.prefer or kept.target
        return kept if paused > kept.lifetime else None

    def ended(self, session: Session, request: Request, paused: KeptPrompt | None) -> None:
        """Credit the refreshes that this call gained from, and keep its prompt in their place."""
        record = request.call.record
        attempt = record.serving
        if not self._settings.keep_warm or attempt is None or attempt.first_token_ms is None:
            return
        if paused and (share := _share_used(paused, request, attempt)):
            note = credit(record, "keep_warm", paused.refreshes, share * paused.cost_usd)
            note.saved_ms = note.saved_ms or (record.prefix.saved_ms if record.prefix else 0)
        if self._is_cached(request, attempt):
            _take_kept(session, request)  # a call that ran beside this one may have left it
            longest = sorted(session.kept, key=lambda kept: -kept.size)[: MAX_KEPT - 1]
            session.kept = sorted([self._kept(request, attempt), *longest], key=lambda kept: -kept.size)
            for kept in session.kept:
                kept.main = kept is session.kept[0]

    def _is_cached(self, request: Request, attempt: AttemptRecord) -> bool:
        """Whether a cache that expires holds the prompt, and sending it again is safe."""
        target, usage = self._targets[attempt.target], attempt.usage
        if target.quirks.prefix_hint == "engine" or may_have_side_effects(request):
            return False
        if usage.cached_tokens or usage.cache_write_tokens:
            return True
        automatic = hint_for(target, request.api) != "breakpoints" and self._caches(target, usage)
        return automatic and outline(request).sizes.total >= shortest_prefix(target)

    def _caches(self, target: Target, usage: Usage) -> bool:
        """Whether the target has reported a cache, or the catalogue or its prices say that it has one."""
        if target.name in self._sessions.caching or target.quirks.prefix_hint == "cache_key":
            return True
        cost, hit = self._services.prices.cost, replace(usage, cached_tokens=usage.input_tokens)
        fresh, cached = cost(target.name, usage), cost(target.name, hit)
        return fresh is not None and cached is not None and cached < fresh

    def _kept(self, request: Request, attempt: AttemptRecord) -> KeptPrompt:
        hourly = attempt.usage.cache_write_1h_tokens > 0
        return KeptPrompt(
            api=request.api,
            body=request.raw or slices.encoded(request, request.body),
            headers={name.lower(): value for name, value in request.headers.items()},
            caller=request.caller,
            opening=_opening(request),
            size=outline(request).sizes.total,
            target=attempt.target,
            lifetime=HOUR if hourly else self._settings.cache_ttl,
            asked_at=request.call.arrived,
            read_at=request.call.arrived,
            break_even=self._break_even(request, attempt, hourly),
        )

    def _break_even(self, request: Request, attempt: AttemptRecord, hourly: bool) -> float:
        cost, target, tokens = self._services.prices.cost, attempt.target, attempt.usage.input_tokens
        read = cost(target, Usage(tokens, cached_tokens=tokens, output_tokens=1))
        write = cost(target, Usage(tokens, cache_write_tokens=tokens, cache_write_1h_tokens=tokens * hourly))
        # A provider that takes marks always charges less for a read, even if its `prices` leave that out.
        marked = hint_for(self._targets[target], request.api) == "breakpoints"
        if not read or write is None or (marked and write <= read):
            read, write = USUAL_READ, USUAL_WRITE
        return (write - read) / read

    async def _check(self) -> None:
        now, sessions, limit = self._services.clock(), self._sessions, self._settings.keep_warm or 0
        for session, kept in [(each, kept) for each in sessions.all() for kept in each.kept] if limit else ():
            expires, pauses = kept.read_at + kept.lifetime, sessions.pauses[kept.main]
            due = kept.read_at + DUE * kept.lifetime <= now < expires < kept.asked_at + limit
            if now > kept.asked_at + max(limit, kept.lifetime):
                pauses.stayed_away += 1
                session.kept.remove(kept)
            # A pause's refreshes may cost what they save, times the chance that the prompt comes back.
            elif due and kept.refreshes + 1 <= pauses.chance_of_return * kept.break_even:
                self._services.tasks.spawn(self._refresh(session, kept))
        sessions.drop_unused_since(now - max(limit, self._settings.cache_ttl) - self._settings.cache_ttl)

    async def _refresh(self, session: Session, kept: KeptPrompt) -> None:
        calls, break_even, began = self._services.calls, kept.break_even, self._services.clock()
        kept.break_even = 0  # so no other starts meanwhile, and none follows a failure or a miss
        if self._shared:
            await self._shared.load(session)
        if kept not in session.kept:
            return
        try:
            large = is_large(kept.body)
            body = await on_thread(slices.decode, kept.body) if large else msgspec.json.decode(kept.body)
            request = calls.request(
                kept.api, body, purpose="keep_warm", caller=kept.caller, headers=kept.headers
            )
            call, request.call.large = request.call, large
            call.options, call.prefer = replace(call.options, prepare="keep_warm", fresh=True), kept.target
            note = call.record.preparation = PreparationNote("keep_warm")
            await collect(calls, request)
        except CallError as error:
            log.info(
                "a session's prompt could not be kept warm at %s: %s", kept.target, error.for_log, extra=ONCE
            )
            return
        if attempt := call.record.serving:
            note.sent, note.result = True, "read"
            kept.refreshes, kept.read_at = kept.refreshes + 1, began
            kept.tokens = tokens_cached(attempt, self._targets[attempt.target], request.api)
            kept.cost_usd += self._services.prices.cost(attempt.target, attempt.usage) or 0
            if attempt.usage.cached_tokens:
                kept.break_even = break_even


def _opening(request: Request) -> int:
    prompt = outline(request)
    return long_text.hashed(long_text.hashed(0, prompt.tools), prompt.turns[0].text if prompt.turns else "")


def _take_kept(session: Session, request: Request) -> KeptPrompt | None:
    """Remove and return the kept prompt of the conversation that the request continues."""
    opening = _opening(request) if session.kept else None
    if kept := next((each for each in session.kept if each.opening == opening), None):
        session.kept.remove(kept)
    return kept


def _share_used(paused: KeptPrompt, request: Request, attempt: AttemptRecord) -> float:
    """How much of what the refreshes kept in the cache the call found there."""
    held = paused.refreshes and request.call.arrived < paused.read_at + paused.lifetime
    hit = held and paused.target == attempt.target
    return counted(attempt.usage.cached_tokens / max(paused.tokens, 1)) if hit else 0.0
