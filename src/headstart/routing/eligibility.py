"""Which of a route's targets can honour a request: those with the abilities and the window that it needs."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from headstart.core.errors import ContextOverflow, Forbidden, Unsupported
from headstart.core.request import Call, Request, off_loop
from headstart.prompt.measure import measure
from headstart.prompt.tokens import Estimate
from headstart.providers.outgoing import WINDOW_IN_DOUBT, check_abilities, fit, room_for_output
from headstart.providers.target import Target
from headstart.wire.request.draft import bounded_names
from headstart.wire.tools import may_have_side_effects


class Eligible(Struct, gc=False):
    """The targets that may be tried. The record's `passed_over` says why others are not the `best`."""

    best: Sequence[Target]
    reserves: Sequence[Target] = ()  # those that lack a hosted tool or perhaps the room, then the fallbacks
    narrowed_from: "Eligible | None" = None

    @property
    def everyone(self) -> list[Target]:
        """With those that `among` has left out."""
        return self.narrowed_from.everyone if self.narrowed_from else [*self.best, *self.reserves]

    def among(self, targets: Sequence[Target]) -> "Eligible":
        if len(targets) == len(self.best) + len(self.reserves):
            return self
        best, reserves = ([each for each in group if each in targets] for group in (self.best, self.reserves))
        return Eligible(best, reserves, self) if best else Eligible(reserves, (), self)


async def eligible_targets(
    request: Request, targets: Sequence[Target], fallbacks: Collection[str] = ()
) -> Eligible:
    targets = unbarred(request.call, targets)
    if request.call.embeds:
        return Eligible(targets)
    if is_relayed(request, targets[0]):
        if targets[0].quirks.lenient:
            await off_loop(request, _check_known_limits, request, targets[0])
        return Eligible(targets)
    if request.call.large:
        await measure(request)
        request.call.large_tokens, eligible = await off_loop(
            request, lambda: (Estimate(request).likely, _screen(request, targets, fallbacks))
        )
    else:
        eligible = _screen(request, targets, fallbacks)
    if may_have_side_effects(request) and any(
        t.api_for(request) == request.api for t in (*eligible.best, *eligible.reserves)
    ):
        request.call.raceable = False
    return eligible


def unbarred(call: Call, targets: Sequence[Target]) -> Sequence[Target]:
    """Those that the caller's key may use, or `Forbidden` if that is none."""
    if not call.barred:
        return targets
    call.record.passed_over |= call.barred
    if allowed := [target for target in targets if target.name not in call.barred]:
        return allowed
    raise Forbidden(call.barred[targets[0].name])


def is_relayed(request: Request, target: Target) -> bool:
    """A direct call in its target's own API goes as it came, and is the provider's to refuse."""
    return request.call.options.direct and target.api_for(request) == request.api


def _screen(request: Request, targets: Sequence[Target], fallbacks: Collection[str]) -> Eligible:
    """A fallback is no rival of the targets, even if it could do more than they."""
    equals = [target for target in targets if target.name not in fallbacks] if fallbacks else targets
    if 0 < len(equals) < len(targets):
        with suppress(Unsupported):
            eligible = _most_capable(request, equals)
            with suppress(Unsupported):
                spare = _most_capable(request, targets[len(equals) :])
                eligible.reserves = [*eligible.reserves, *spare.best, *spare.reserves]
            return eligible
    return _most_capable(request, targets)


def _most_capable(request: Request, targets: Sequence[Target]) -> Eligible:
    """The targets that can do all that is asked, then those that lack only a hosted tool that is offered.

    Failing both, the ones that can do all that is needed.
    """
    complete: list[Target] = []
    reserves: list[Target] = []
    partial: list[Target] = []
    cramped: list[Target] = []  # only an estimate speaks against them, so they are worth a last try
    reasons: dict[str, str] = {}
    overflows = False
    for target in targets:
        try:
            draft = fit(request, target.api_for(request), target.quirks, target.settings)
        except Unsupported as error:
            reasons[target.name] = error.message
            overflows |= isinstance(error, ContextOverflow)
        else:
            (partial if draft.degraded else reserves if draft.hosted else complete).append(target)
            if draft.degraded == [WINDOW_IN_DOUBT]:
                cramped.append(target)
            if draft.degraded or draft.hosted:
                reasons[target.name] = (
                    f"it lacks {', '.join(bounded_names([*draft.degraded, *draft.hosted]))}"
                )
    if not reasons:
        return Eligible(targets)
    best = complete or reserves or partial
    for target in best:
        reasons.pop(target.name, None)
    request.call.record.passed_over |= reasons
    if not best:
        raise _no_target_error(reasons, overflows)
    return Eligible(best, [target for target in (*reserves, *cramped) if target not in best])


def _check_known_limits(request: Request, target: Target) -> None:
    settings = target.settings
    try:
        if settings.abilities is not None:
            check_abilities(request, settings.abilities)
        if settings.window:
            room_for_output(request, settings.window, is_hint=target.quirks.window_is_hint)
    except Unsupported as error:
        raise _no_target_error({target.name: error.message}, isinstance(error, ContextOverflow)) from None


def _no_target_error(reasons: Mapping[str, str], overflows: bool) -> Unsupported:
    each = "; ".join(f"{name}: {reason}" for name, reason in reasons.items())
    return (ContextOverflow if overflows else Unsupported)(f"no target can honour this request. {each}")
