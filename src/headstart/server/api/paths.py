"""The paths at which clients reach the APIs: under `/v1`, without it, and where Azure's clients look."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

# Anthropic's clients add a /v1 of their own to the base URL that OpenAI's are given.
_PREFIXES = ("/v1", "", "/v1/v1", "/openai/v1", "/openai", "/anthropic/v1")
_DEPLOYMENT = "/openai/deployments/{deployment:.+}"  # its name is the model, and may hold slashes
_CLIENT_PATH = re.compile(
    r"/(v1|openai|anthropic)/|/(chat/completions|responses|messages|embeddings|models|files|batches)(/|$)"
)
_ENDPOINT = re.compile(r"/(chat/completions|responses|messages|count_tokens|embeddings|models|v1)/*$")


def add_api_route(app: web.Application, method: str, path: str, handler: Handler) -> None:
    """`path` is the part after `/v1`."""
    deployed = [_DEPLOYMENT] if path in ("/chat/completions", "/embeddings") else []
    app.add_routes(web.route(method, prefix + path, handler) for prefix in (*_PREFIXES, *deployed))


def is_client_path(path: str) -> bool:
    """Whether any gateway key may ask for it. The rest are for admin keys."""
    return _CLIENT_PATH.match(path) is not None


def is_misdirected(http: web.Request) -> bool:
    """Whether nothing is served there, though it ends as a client's path does: its base URL may be wrong."""
    return isinstance(http.match_info.http_exception, web.HTTPNotFound) and bool(_ENDPOINT.search(http.path))
