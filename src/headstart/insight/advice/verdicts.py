"""Puts a quote into words, which `advise`, alerts and the dashboard all show."""

import json
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from headstart.config.route import Budget
from headstart.config.values import Duration
from headstart.insight.advice.quotes import Quote
from headstart.insight.advice.traffic import MIN_CALLS, Traffic
from headstart.render import units

_TRIAL_CEILING = 0.1  # enough for a route to try a tier
_NEXT_TO_NOTHING = 0.005  # of extra spend
_ABOUT = 1.02  # times this close look alike
_ONLY_A_CEILING = "That leaves a margin, and the route spends only what it needs."


def verdict_of(quote: Quote, traffic: Traffic) -> str:
    limit, failures = _shown(quote, quote.budget_ms), traffic.failures.sentence
    if quote.held is None:
        return failures or f"{limit}: no chat call could be measured yet."
    if quote.held:
        observed = units.bound(_shown(quote, quote.observed_ms), quote.at_least)
        held = "only just held" if observed == limit else f"held at {observed}"
        spent = (
            f"{_share(quote.spent)} extra spend"
            if quote.spent >= _NEXT_TO_NOTHING
            else "next to no extra spend"
        )
        state = f"{limit} is {held}, with {spent if quote.spent else 'no extra spend'}."
    else:
        state = f"{limit} is missed by {_share(quote.missed)} of calls."
    if failures:
        state = f"{failures} Leaving quick failures aside, {state}"
    return " ".join(filter(None, [state, remedy_of(quote, traffic), _unstreamed(quote, traffic)]))


def _unstreamed(quote: Quote, traffic: Traffic) -> str:
    if not (quote.objective.startswith("ttft") and traffic.metric == "total"):
        return ""
    whole = units.duration(traffic.waits.percentile("total"))
    return (
        "TTFT is the provider's first token. Most of its clients do not stream, and wait for the whole "
        f"answer ({whole} at p95): `total_p95` budgets that."
    )


def remedy_of(quote: Quote, traffic: Traffic) -> str:
    """What to do about it, in one line. Money comes second to a target that fails or is full."""
    price = _price_of(quote, traffic)
    if quote.held or quote.reachable is None or not (traffic.troubles or traffic.short_of_quota):
        return price
    what = " ".join(f"{trouble.what}." for trouble in (traffic.down or traffic.troubles).values())
    then = "Mend that first. Until then" if traffic.down else "If that goes on"
    if traffic.short_of_quota and not traffic.down:
        what = f"Hedges were held back by the rate limit of {' and '.join(traffic.short_of_quota)}."
        then = "Raise that limit first, or add a target. With room for them"
    return f"{what} {then}, {price[0].lower()}{price[1:]}"


def _price_of(quote: Quote, traffic: Traffic) -> str:
    if quote.reachable is None:
        if traffic.calls or quote.calls < MIN_CALLS:
            return f"A quote needs {MIN_CALLS} calls that reached a target."
        return "No target answers, so no spending would help."
    setting = "race" if traffic.has_fixed_race else f"max_extra_cost = {quote.max_extra_cost:g}"
    today = f"With today's `{setting}` you get about {_shown(quote, quote.predicted_ms)}."
    if quote.objective == "tps_p50" and not quote.held and quote.reachable:
        return f"Another of its targets writes {_shown(quote, quote.best_ms)}: put that first."
    if not quote.reachable:
        best = f"the best at any price is {_shown(quote, quote.best_ms)}"
        untried = (
            f", unless {' or '.join(quote.untried)}, still untried, does better" if quote.untried else ""
        )
        return f"It is out of reach: {best}{untried}. {today if quote.frontier else ''}".strip()
    cost = max(quote.extra_cost or 0, 0.01)
    takes = f"about {_share(cost)} more spend"
    if quote.spent >= _NEXT_TO_NOTHING:
        takes = f"about {_share(cost)} extra spend in all, against {_share(quote.spent)} now"
    if quote.recommended:
        doubt = "It is close: holding" if quote.held else "Holding"
        # Forecasts can say that today's ceiling is enough, while the calls show that it is not.
        if _share(cost) == _share(quote.spent) or cost <= quote.max_extra_cost:
            takes = takes if traffic.has_fixed_race else f"more room than today's `{setting}` leaves"
        if not quote.held and (quote.predicted_ms or 0) <= _ABOUT * quote.budget_ms:
            today = ""
        by_hand = ", and remove `race`" if traffic.has_fixed_race else ""
        guess = f" That is rough until {' and '.join(quote.untried)} can be timed." if quote.untried else ""
        change = f"set `max_extra_cost = {quote.recommended:g}`{by_hand}"
        return f"{doubt} it takes {takes}: {change}. {_ONLY_A_CEILING} {today}".strip() + guess
    if not quote.held:
        return (
            f"Holding it should take {takes}, and `{setting}` already allows that, so the route may still be "
            "learning, or have had a slow spell. Ask again after a few hundred more calls, with a `--since` "
            "that covers only those. If it is still missed, add a faster target or loosen the budget."
        )
    if cheaper := quote.cheaper:
        return (
            f"{cheaper.target} would hold it too, at about {_shown(quote, cheaper.predicted_ms)}, "
            f"and cost about {_share(cheaper.saving)} less; `headstart rightsize` compares their answers."
        )
    if quote.easy and quote.observed_ms and (room := quote.budget_ms / quote.observed_ms) >= 1.25:
        return f"A cheaper target could be {room:.2g} times as slow and still hold it; none is on record."
    return ""


def unpredicted_levers(traffic: Traffic) -> Iterator[str]:
    """Settings that shorten a large part of the wait, by an amount that records cannot tell."""
    if thinking := traffic.slow_ms("thinking"):
        effort = traffic.route.output.reasoning_effort if traffic.route.output else None
        if effort is None:
            lever = '`output.reasoning_effort = "low"`, or a lower effort in the requests that name one'
        elif effort != "none" and any(call.cap and call.cap.reasoning_effort for call in traffic.records):
            lever = f'an `output.reasoning_effort` below "{effort}" if the model has one, or another model'
        else:
            lever = "a lower reasoning effort in the requests themselves, or a model that reasons less"
        yield f"{lever}: reasoning takes about {units.duration(thinking)} before the first word"
    if retrieval := traffic.slow_ms("retrieval"):
        lever = "a lower `retrieve.deadline`, or a higher `retrieve.ttl`"
        yield f"{lever}: retrieval takes about {units.duration(retrieval)}"


def further_levers(quote: Quote, traffic: Traffic, budget: Budget) -> Iterator[str]:
    """For a budget that is out of reach: what the route lacks, beyond the levers that can be replayed."""
    route = traffic.route
    if quote.objective == "tps_p50":
        yield "a target that writes faster: `headstart bench` compares them"
        return
    yield from unpredicted_levers(traffic)
    if traffic.never_races:
        yield "remove `race = false`, which rules out every second attempt"
    if quote.untried and not budget.max_extra_cost:
        untried = " and ".join(quote.untried)
        yield f"`max_extra_cost = {_TRIAL_CEILING}` lets the route try {untried}; then ask again"
    if not any(target.settings.tiers for target in traffic.targets.values()):
        yield "`tiers` on a model whose provider sells priority, bought only for the calls that need it"
    yield "a faster target, or the same model in another cloud or region, in `targets`"
    if not route.fallbacks:
        yield "a smaller model in `fallbacks`, with `max_fallback_share` for the calls that it may answer"
    else:
        yield f"a `max_fallback_share` above today's {budget.max_fallback_share:g}"


def budget_line(budget: Budget, max_extra_cost: float) -> str:
    """The route's `budget` with another ceiling, as a TOML value."""
    implied = asdict(Budget(preset=budget.preset)) | {"preset": None}
    written = {key: value for key, value in asdict(budget).items() if value != implied[key]}
    pairs: Sequence[tuple[str, object]] = [*(written | {"max_extra_cost": max_extra_cost}).items()]
    return "{ " + ", ".join(f"{key} = {json.dumps(_written(value))}" for key, value in pairs) + " }"


def _written(value: object) -> object:
    if not isinstance(value, Duration):
        return value
    return f"{value:g}s" if value >= 1 else f"{value * 1000:g}ms"


def _shown(quote: Quote, ms: float | None) -> str:
    return f"{units.speed(1000 / ms)} tokens/s" if ms and quote.objective == "tps_p50" else units.duration(ms)


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{100 * share:.2g}%"
