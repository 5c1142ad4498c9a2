"""Prefix affinity against load: follow a warm prefix, and spread new ones over targets that are as good."""

import math

from headstart.routing.affinity import Warmth
from headstart.routing.profile import Profile
from headstart.routing.ranking import MARGIN, MARGIN_SECONDS, Entry, Ranking, well_behind

# A warm target is kept until it is surely well behind, and by this many times what reading the prefix
# again would take as well: that work delays other calls too, and pushes their prefixes out of the cache.
_REREADS = 4
_CROWDED, _CROWDED_SLACK = 1.5, 2  # times the mean of attempts in flight, and attempts on top
_MEMORY = 256  # calls


class Placement:
    def __init__(self, profiles: list[Profile]) -> None:
        self._profiles = profiles
        self._recent = [0.0] * len(profiles)

    def place(self, ranking: Ranking, prompt: int, warmth: Warmth) -> bool:
        """Put the target that should take this prompt first, and say whether that is for its warmth."""
        entries = ranking.entries
        fit = [entry for entry in entries if not entry.unfit] if entries[-1].unfit else entries
        if not fit:
            return False
        warmest = self._warmest(ranking, fit, warmth) if warmth.binding else []
        warm, peers = warmest[0] if warmest else None, []
        if warm is None or self._profiles[warm.index].in_flight > _CROWDED_SLACK:
            peers = self._peers(ranking, fit, prompt)
            warm = next((entry for entry in warmest if not self._crowded(entry, peers)), None)
        if warm:
            ranking.reason = f"has about {warmth.tokens[warm.index]} tokens of the prefix warm"
        elif len(peers) > 1:
            ranking.reason = f"least loaded of {len(peers)} that are as fast"
        chosen = warm or min(peers, key=self._load)
        ranking.promote(chosen)
        self._count(chosen.index)
        return warm is not None

    def _warmest(self, ranking: Ranking, fit: list[Entry], warmth: Warmth) -> list[Entry]:
        """Those with the longest part of the prefix, unless they have fallen too far behind."""
        tokens, ratings, best = warmth.tokens, ranking.table.ratings, fit[0]
        most = max(tokens if len(fit) == len(tokens) else [tokens[entry.index] for entry in fit])
        reread = most * ratings[best.index].per_prompt

        def keeps_up(entry: Entry) -> bool:
            allowed = well_behind(best.seconds) + _REREADS * reread * self._profiles[entry.index].hits
            unknown = entry.seconds == math.inf  # its first answer is on its way
            hoped = entry.seconds * ratings[entry.index].hope
            return unknown or (hoped <= allowed and entry.overshoot <= best.overshoot * MARGIN)

        return [entry for entry in fit if tokens[entry.index] == most > 0 and keeps_up(entry)]

    def _peers(self, ranking: Ranking, fit: list[Entry], prompt: int) -> list[Entry]:
        """Those that cannot be told from the best, if all start cold."""
        tolerated, cold = max(1, ranking.table.ratings[fit[0].index].overshoot), []
        for entry in fit:
            rating, profile = ranking.table.ratings[entry.index], self._profiles[entry.index]
            if rating.overshoot <= tolerated or rating.fixed == math.inf:
                cold.append((rating.at(prompt, profile.ahead) * profile.health.tries, rating.hope, entry))
        bar = min([seconds for seconds, _, _ in cold]) * MARGIN + MARGIN_SECONDS
        return [entry for seconds, hope, entry in cold if seconds * hope <= bar or seconds == math.inf]

    def _crowded(self, entry: Entry, peers: list[Entry]) -> bool:
        own = self._profiles[entry.index].in_flight
        others = [self._profiles[peer.index].in_flight for peer in peers if peer is not entry]
        return own > _CROWDED * (own + sum(others)) / (1 + len(others)) + _CROWDED_SLACK

    def _load(self, entry: Entry) -> tuple[int, float]:
        return self._profiles[entry.index].in_flight, self._recent[entry.index]

    def _count(self, index: int) -> None:
        self._recent[index] += 1
        if self._recent[index] > _MEMORY:
            self._recent = [count / 2 for count in self._recent]
