"""Providers and their models, as the rest of the gateway sees them."""

from msgspec import Struct

from headstart.config.providers import ModelConfig
from headstart.core.types import Api
from headstart.wire.quirks import Quirks


class Endpoint(Struct, frozen=True):
    base_url: str  # an API's path, such as `/chat/completions`, is appended
    key: str | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"


class Provider(Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # its entry in the catalogue, or "" for a server that we know nothing of
    apis: tuple[Api, ...]  # those it speaks; a request in any other is translated to the first
    endpoint: Endpoint | None  # None for a local engine, whose address is known once it runs
    key_header: str = "authorization"
    region: str = ""


class Target(Struct, frozen=True, kw_only=True):
    name: str  # provider/model
    provider: Provider
    model: str
    quirks: Quirks
    settings: ModelConfig  # the catalogue's figures under the user's own

    def api_for(self, client: Api) -> Api:
        apis = self.provider.apis
        return client if client in apis else apis[0]
