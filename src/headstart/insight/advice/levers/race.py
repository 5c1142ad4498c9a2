"""Starting a second attempt when the first is late, and taking whichever answers first."""

import numpy as np

from headstart.core.events import Usage
from headstart.insight.advice.fitting import Floats
from headstart.insight.advice.levers.change import Change, round_up
from headstart.insight.advice.levers.rivals import DRAWS, Rival, first_token_wait, rivals
from headstart.insight.advice.pace import Run
from headstart.insight.advice.traffic import Traffic, Waits, floats

_LEVELS = (0.94, 0.9, 0.85, 0.8, 0.75, 0.7)  # a head start is tried just past each of these percentiles
_PAST = 1.1
_NEAR_BEST = 1.1  # a later head start hedges fewer calls, so it is taken if it does nearly as well


def replay(traffic: Traffic) -> Change | None:
    if traffic.route.race:
        return None
    known = rivals(traffic)
    pairs = [(at, run, _backup(traffic, run, known)) for at, _, run in traffic.upstream]
    raced = [(at, run, backup) for at, run, backup in pairs if backup]
    if not raced:
        return None
    waited, second = np.zeros(len(traffic.calls)), np.zeros((DRAWS, len(traffic.calls)))
    for at, run, backup in raced:
        waited[at], second[:, at] = first_token_wait(traffic.calls[at].parts), backup.waits(run)
    start, waits = _best_head_start(traffic, waited, second)
    hedged = [(run, backup) for at, run, backup in raced if waited[at] > start]
    untried = len(traffic.targets) > 1 and any(backup.name == run.attempt.target for run, backup in hedged)
    usual, slow = np.quantile(floats(waited[at] for at, *_ in raced), [0.5, 0.95])
    return Change(
        lever="race",
        value=f'{{ head_start = "{start}ms" }}',
        waits=waits,
        why=f"A slow first token takes {slow / max(usual, 1):.1f} times as long as the usual one.",
        cost=f"{len(hedged) / len(waited):.0%} more attempts; the loser of a race is billed for its prompt",
        dollars=[traffic.prices.cost(backup.name, Usage(run.prompt)) for run, backup in hedged],
        caveat="The backup has hardly been called, so it is assumed to be like the first." * untried,
    )


def _backup(traffic: Traffic, run: Run, known: dict[str, Rival]) -> Rival | None:
    """The next target. A lone one races itself, which is no use where calls are waiting for its slots."""
    own = run.attempt.target
    others = [name for name in traffic.targets if name != own]
    if others:
        return known.get(others[0]) or known.get(own)
    target = traffic.targets.get(own)
    limited = target is None or target.provider.endpoint is None or target.settings.max_concurrency
    return None if limited else known.get(own)


def _best_head_start(traffic: Traffic, waited: Floats, second: Floats) -> tuple[int, Waits]:
    # Where nothing shows when the first token came, a head start must outlast the usual whole answer.
    unseen = floats(each.parts.generation for each in traffic.calls) * traffic.generation_is_assumed
    starts = [round_up(_PAST * wait + 1) for wait in np.quantile(waited + unseen, _LEVELS)]
    outcomes = {start: traffic.waits.sooner(np.maximum(0, waited - start - second)) for start in starts}
    for measure in (Waits.percentile, Waits.mean):
        times = {start: measure(waits, traffic.metric) for start, waits in outcomes.items()}
        near = _NEAR_BEST * min(times.values())
        outcomes = {start: waits for start, waits in outcomes.items() if times[start] <= near}
    return max(outcomes), outcomes[max(outcomes)]
