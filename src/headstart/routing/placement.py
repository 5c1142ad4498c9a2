"""Prefix affinity against load: follow a warm prefix, and spread new ones over targets that are as good."""

import math

from headstart.routing.affinity import Warmth
from headstart.routing.profile import Profile
from headstart.routing.ranking import MARGIN, MARGIN_SECONDS, Entry, Ranking

_LOYALTY = 1.5  # a warm target is kept until it is this much slower: leaving costs the next turns too
_CROWDED, _CROWDED_SLACK = 1.5, 2  # times the mean of attempts in flight, and attempts on top
_MEMORY = 256  # calls


class Placement:
    def __init__(self, profiles: list[Profile]) -> None:
        self._profiles = profiles
        self._recent = [0.0] * len(profiles)

    def place(self, ranking: Ranking, prompt: int, warmth: Warmth) -> bool:
        """Put the target that should take this prompt first, and say whether that is for its warmth."""
        best = ranking.entries[0]
        fit = [entry for entry in ranking.entries if not entry.unfit] or [best]
        peers = self._peers(ranking, fit, prompt)
        warm = self._warmest(fit, warmth) if warmth.binding else []
        chosen = next((entry for entry in warm if not self._crowded(entry, peers)), None)
        if chosen:
            ranking.reason = f"has about {warmth.tokens[chosen.index]} tokens of the prefix warm"
        entry = chosen or min(peers, key=self._load)
        if not chosen and len(peers) > 1:
            ranking.reason = f"least loaded of {len(peers)} that are as fast"
        ranking.promote(entry)
        self._count(entry.index)
        return chosen is not None

    def _peers(self, ranking: Ranking, fit: list[Entry], prompt: int) -> list[Entry]:
        """Those that cannot be told from the best, when all start cold."""
        ratings, profiles = ranking.ratings, self._profiles
        sound = [e for e in fit if ratings[e.index].overshoot <= max(1, ratings[fit[0].index].overshoot)]
        cold = [ratings[e.index].at(prompt) / (1.001 - profiles[e.index].health.failure) for e in sound]
        bar = min(cold) * MARGIN + MARGIN_SECONDS
        return [
            entry
            for entry, seconds in zip(sound, cold, strict=True)
            if seconds * ratings[entry.index].hope <= bar or seconds == math.inf
        ]

    def _warmest(self, fit: list[Entry], warmth: Warmth) -> list[Entry]:
        most, best = max([warmth.tokens[entry.index] for entry in fit]), fit[0]
        return [
            entry
            for entry in fit
            if warmth.tokens[entry.index] == most > 0
            and (
                entry.seconds == math.inf  # its first answer is on its way
                or (entry.overshoot <= best.overshoot * MARGIN and entry.seconds <= best.seconds * _LOYALTY)
            )
        ]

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
