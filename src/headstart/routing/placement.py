"""Prefix affinity against load: follow a warm prefix, and spread new ones over targets that are as good."""

import math

from headstart.routing.affinity import Warmth
from headstart.routing.profile import Profile
from headstart.routing.ranking import MARGIN, Entry, Ranking, well_behind, with_margin

# A warm target is kept until it is surely well behind, and by this many times what reading the prefix
# again would take as well: that work delays other calls too, and pushes their prefixes out of the cache.
_REREADS = 4
_CROWDED, _CROWDED_SLACK = 1.5, 2  # times the mean of attempts in flight, and attempts on top
_MEMORY = 256  # calls


class Placement:
    def __init__(self, profiles: list[Profile]) -> None:
        self._profiles = profiles
        self._placed = [0.0] * len(profiles)  # recent calls, which break ties in load

    def place(self, ranking: Ranking, prompt: int, warmth: Warmth) -> bool:
        """Put the target that should take this prompt first, and say whether that is for its warmth."""
        entries = ranking.entries
        healthy = [entry for entry in entries if not entry.outage] if entries[-1].outage else entries
        if not healthy:
            return False
        warmest = self._warmest(ranking, healthy, warmth.tokens) if warmth.binding else []
        warm, peers = warmest[0] if warmest else None, []
        if warm is None or self._profiles[warm.index].in_flight > _CROWDED_SLACK:
            peers = self._peers(ranking, healthy, prompt)
            warm = next((entry for entry in warmest if not self._crowded(entry, peers)), None)
        if warm:
            ranking.reason = f"has about {warmth.tokens[warm.index]} tokens of the prefix warm"
        elif len(peers) > 1:
            ranking.reason = f"least loaded of {len(peers)} that are as fast"
        chosen = warm or min(peers, key=self._load)
        ranking.promote(chosen)
        self._placed[chosen.index] += 1
        if self._placed[chosen.index] > _MEMORY:
            self._placed = [count / 2 for count in self._placed]
        return warm is not None

    def _warmest(self, ranking: Ranking, healthy: list[Entry], tokens: list[int]) -> list[Entry]:
        """Those with the longest part of the prefix, unless they have fallen too far behind."""
        ratings, best, warmest = ranking.table.ratings, healthy[0], []
        most = max(tokens if len(healthy) == len(tokens) else [tokens[entry.index] for entry in healthy])
        behind, rereads = well_behind(best.seconds), _REREADS * most * ratings[best.index].per_prompt
        for entry in healthy:
            if tokens[entry.index] == most > 0:
                allowed = behind + rereads * self._profiles[entry.index].hit_rate
                keeps_up = entry.seconds * ratings[entry.index].optimism <= allowed
                unknown = entry.seconds == math.inf  # its first answer is on its way
                if unknown or (keeps_up and entry.overshoot <= best.overshoot * MARGIN):
                    warmest.append(entry)
        return warmest

    def _peers(self, ranking: Ranking, healthy: list[Entry], prompt: int) -> list[Entry]:
        """Those that cannot be told from the best, if all start cold."""
        ratings, quickest, cold = ranking.table.ratings, math.inf, []
        tolerated = max(1, ratings[healthy[0].index].overshoot)
        for entry in healthy:
            rating, profile = ratings[entry.index], self._profiles[entry.index]
            if rating.fixed == math.inf:
                cold.append((0.0, entry))  # never seen, so it may be as good as any
            elif rating.overshoot <= tolerated:
                seconds = rating.at(prompt, profile.backlog) * profile.health.tries
                quickest = min(quickest, seconds)
                cold.append((seconds * rating.optimism, entry))
        bar = with_margin(quickest)
        return [entry for best_case, entry in cold if best_case <= bar]

    def _crowded(self, entry: Entry, peers: list[Entry]) -> bool:
        own = self._profiles[entry.index].in_flight
        others = [self._profiles[peer.index].in_flight for peer in peers if peer is not entry]
        return own > _CROWDED * (own + sum(others)) / (1 + len(others)) + _CROWDED_SLACK

    def _load(self, entry: Entry) -> tuple[int, float]:
        return self._profiles[entry.index].in_flight, self._placed[entry.index]
