"""Reads LiteLLM's cache, and the Redis server that it and the router use."""

import re

from headstart.core.types import JsonObject
from headstart.importer.routes import seconds
from headstart.importer.section import Section, variable_in

_USUAL_TTL, _USUAL_LOCAL_TTL = 60, 600  # LiteLLM's, in seconds
_CHAT_CALLS = re.compile("completion|responses|messages")


def read_cache(settings: Section, router: Section) -> tuple[JsonObject | None, str | None]:
    """A route's `cache`, and `server.redis_url`."""
    redis, params = _redis_url(router, "redis_"), settings.section("cache_params")
    own, routers = settings.take("cache", bool), router.take("cache_responses", bool)
    if not (own or routers):
        return None, redis
    calls = params.take("supported_call_types", list)
    chats = calls is None or any(isinstance(each, str) and _CHAT_CALLS.search(each) for each in calls)
    kind = params.text("type") or ("redis" if own or redis else "local")
    redis = _redis_url(params, "") or redis
    if "redis" in kind and not redis:
        params.note("host", "not written: to share the cache between machines, set server.redis_url")
    elif "redis" not in kind and kind != "local":
        params.note("type", "answers are kept in server.data_dir, or in Redis")
    if params.text("mode") == "default_off" or not chats:
        params.note("mode", "chat calls are not cached by default there, so no route has `cache` here")
        return None, redis
    usual, key = (
        (_USUAL_LOCAL_TTL, "default_in_memory_ttl")
        if kind == "local"
        else (_USUAL_TTL, "default_in_redis_ttl")
    )
    ttls = [params.number(key), params.number("ttl"), settings.number("default_redis_ttl")]
    cache: JsonObject = {"ttl": seconds(next(filter(None, ttls), usual))}
    if "semantic" in kind:
        cache["similar"] = {}
        params.explain({"similarity_threshold": "learned instead, to keep within cache.similar.max_wrong"})
    params.close()
    return cache, redis


def _redis_url(section: Section, prefix: str) -> str | None:
    url, host, port, number, user, password = (
        section.text(prefix + key) for key in ("url", "host", "port", "db", "username", "password")
    )
    scheme = "rediss" if section.take(f"{prefix}ssl", bool) else "redis"
    if re.search(r"[@?]|os\.environ/", address := url or host or ""):
        section.note(prefix + ("url" if url else "host"), "may hold a secret: put the whole URL in REDIS_URL")
        return "${REDIS_URL}"
    if url or not address:
        return url
    login = ""
    if password:
        if not (variable := variable_in(password)):
            section.note(f"{prefix}password", "a secret, so it is not copied: put it in REDIS_PASSWORD")
        section.note(f"{prefix}password", "it becomes part of a URL, so percent-encode any / ? or # in it")
        login = f"{user or ''}:${{{variable or 'REDIS_PASSWORD'}}}@"
    return f"{scheme}://{login}{host}:{port or 6379}" + (f"/{number}" if number else "")
