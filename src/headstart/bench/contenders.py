"""From the names on the command line to a configuration in which each can be called."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace

from headstart.config.providers import ProviderConfig
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.core.types import Api

_AT_URL = re.compile(r"(?:(?P<model>.+?)@)??(?P<url>https?://.+)")
_API_PATHS: dict[str, Api] = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}


def with_urls(config: Config, names: Sequence[str], key_env: str | None) -> tuple[Config, dict[str, str]]:
    """Make a provider of each `MODEL@URL`, and give the `model` to ask for under every name."""
    providers, models = dict(config.providers), {}
    for index, name in enumerate(dict.fromkeys(names), 1):
        models[name] = name
        if match := _AT_URL.fullmatch(name):
            if not match["model"]:
                raise UserError(f"name the model to ask that server for, as in MODEL@{name}")
            providers[f"bench-url-{index}"] = _provider(match["url"], key_env)
            models[name] = f"bench-url-{index}/{match['model']}"
    return replace(config, providers=providers), models


def _provider(url: str, key_env: str | None) -> ProviderConfig:
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and not (parts.username or parts.query)
    except ValueError:
        usable = False
    if not usable:
        raise UserError("write a URL such as http://127.0.0.1:8000/v1, and pass any key with --key-env")
    url = url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")
    path = next((path for path in _API_PATHS if url.endswith(path)), "")
    return ProviderConfig(
        api=_API_PATHS.get(path, "chat"), base_url=url.removesuffix(path), api_key_env=key_env
    )
