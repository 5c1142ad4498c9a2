"""Each lever replays a route's calls as they would have gone with it on, or gives None if it has no place."""

from headstart.insight.advice.levers import cache, context, output, pick, prefix, race

# Of two that gain alike, the earlier is advised first: it changes less of what is sent, said or spent.
LEVERS = (prefix.replay, pick.replay, cache.replay, race.replay, context.replay, output.replay)
