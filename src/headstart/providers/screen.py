"""Which of a route's targets can honour a request."""

import asyncio
from collections.abc import Mapping, Sequence

from headstart.core.errors import Unsupported
from headstart.core.handler import Answer
from headstart.core.request import Request
from headstart.core.services import Services
from headstart.providers.owners import Owners, WatchedAnswer
from headstart.providers.target import Target
from headstart.wire.abilities import check_abilities, room_for_output
from headstart.wire.dropped import listed
from headstart.wire.ids import is_ours
from headstart.wire.requests import fit
from headstart.wire.ties import Tie, tie_of
from headstart.wire.tools import may_have_side_effects

_MOST_BYTES_INLINE = 1 << 19  # translating more could hold up other calls' tokens


class Screen:
    def __init__(self, services: Services) -> None:
        self._owners = Owners(services)

    async def suitable(self, request: Request, targets: Sequence[Target]) -> Sequence[Target]:
        """Those left, in their order. The record's `passed_over` says why each of the others is not.

        A target that is in both is a reserve: it comes last, for when the others fail or are late.
        """
        if _is_relayed(request, targets[0]):
            if targets[0].quirks.lenient:
                _check_plain_limits(request, targets[0])
            return targets
        if tie := tie_of(request):
            targets = _keep_to_owner(request, targets, tie, await self._owners.of(tie.key))
        if len(request.raw or b"") > _MOST_BYTES_INLINE:
            targets = await asyncio.to_thread(_best_able, request, targets)
        else:
            targets = _best_able(request, targets)
        if may_have_side_effects(request) and any(t.api_for(request.api) == request.api for t in targets):
            request.call.raceable = False
        return targets

    def watch(self, request: Request, target: Target, answer: Answer) -> Answer:
        """The winner's answer, from which to learn the conversations that must return to it."""
        api = target.api_for(request.api)
        stored = api == request.api == "responses" and request.body.get("store") is not False
        may_loop = "tools" in request.body or request.api == "responses"
        if request.call.record.route == target.name or not (stored or may_loop):
            return answer
        return WatchedAnswer(answer, self._owners, target.name, api, stored)


def _is_relayed(request: Request, target: Target) -> bool:
    return request.call.record.route == target.name and target.api_for(request.api) == request.api


def _keep_to_owner(
    request: Request, targets: Sequence[Target], tie: Tie, owner: str | None
) -> Sequence[Target]:
    if is_ours(tie.key) and tie.stored:
        raise Unsupported(
            f"{tie.feature} names a translated or cached answer, which no provider holds: {tie.mend}"
        )
    able = [target for target in targets if target.api_for(request.api) == tie.api]
    provider = owner.partition("/")[0] if owner else able[0].provider.name if able and tie.stored else None
    kept = [target for target in able if target.name == owner]
    kept = kept or [target for target in able if target.provider.name == provider]
    if not kept and not tie.binding:
        return targets
    if not kept and not tie.stored:
        kept = able  # a signature is often good at its vendor's other hosts
    home = owner or f"a provider of the {tie.api.title()} API"
    reason = f"{tie.feature} ties this conversation to {home}"
    request.call.record.passed_over |= {target.name: reason for target in targets if target not in kept}
    if not kept:
        raise Unsupported(f"{reason}: choose a model or route that reaches it, or {tie.mend}")
    return kept


def _best_able(request: Request, targets: Sequence[Target]) -> Sequence[Target]:
    """The targets that can do all that is asked, then those that lack only a hosted tool that is offered.

    Failing both, the ones that can do all that is needed.
    """
    whole: list[Target] = []
    reserves: list[Target] = []
    partial: list[Target] = []
    reasons: dict[str, str] = {}
    for target in targets:
        try:
            draft = fit(request, target.api_for(request.api), target.quirks, target.settings)
        except Unsupported as error:
            reasons[target.name] = error.message
        else:
            (partial if draft.missed else reserves if draft.hosted else whole).append(target)
            if draft.missed or draft.hosted:
                reasons[target.name] = f"it lacks {', '.join(listed([*draft.missed, *draft.hosted]))}"
    if not reasons:
        return targets
    best = whole or reserves or partial
    for target in best:
        reasons.pop(target.name, None)
    request.call.record.passed_over |= reasons
    if not best:
        raise _none_able(reasons)
    return [*whole, *reserves] or partial


def _check_plain_limits(request: Request, target: Target) -> None:
    settings = target.settings
    try:
        if settings.abilities is not None:
            check_abilities(request, settings.abilities)
        if settings.window:
            room_for_output(request, settings.window)
    except Unsupported as error:
        raise _none_able({target.name: error.message}) from None


def _none_able(reasons: Mapping[str, str]) -> Unsupported:
    each = "; ".join(f"{name}: {reason}" for name, reason in reasons.items())
    return Unsupported(f"no target can honour this request. {each}")
