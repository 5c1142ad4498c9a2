"""From the names on the command line to a configuration in which each can be called."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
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


def for_benchmark(config: Config, *, keep_caches: bool) -> Config:
    """Without what would make calls of its own, or raise an alert over a load that is meant to be heavy."""
    routes = {name: replace(route, prewarm=None, precompute=None) for name, route in config.routes.items()}
    if not keep_caches:
        routes = {name: replace(route, cache=None) for name, route in routes.items()}
    quiet = Config()
    return replace(config, routes=routes, alerts=quiet.alerts, export=quiet.export)


@contextmanager
def off_the_record(config: Config) -> Iterator[Config]:
    """With records, forecasts and caches of its own. Folders, which hold indexes and models, are shared."""
    with tempfile.TemporaryDirectory(prefix="headstart-") as scratch:
        for folder in filter(Path.is_dir, config.data_dir.glob("*")):
            (Path(scratch) / folder.name).symlink_to(folder)
        server = replace(config.server, data_dir=scratch, database_url=None, redis_url=None, workers=1)
        yield replace(config, server=server)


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
