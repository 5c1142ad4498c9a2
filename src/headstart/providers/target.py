"""A provider and a target (one model at one provider), as the rest of the gateway sees them."""

from collections.abc import Mapping
from urllib.parse import quote

from msgspec import Struct

from headstart.config.providers import ModelConfig
from headstart.core.record import AttemptRecord, AttemptRole
from headstart.core.request import Request
from headstart.core.types import Api, UpstreamApi
from headstart.providers.auth import Credentials
from headstart.wire.quirks import Quirks
from headstart.wire.request.effort import requested_effort
from headstart.wire.request.prefill import BETA_PATH


class Endpoint(Struct, frozen=True):
    """Where a provider or a running local engine listens."""

    base_url: str  # an API's path, such as `/chat/completions`, is appended
    key: str | None = None  # a local engine's, which is new at each start

    def url(self, path: str, model: str = "") -> str:
        base, _, query = self.base_url.partition("?")  # Azure's older URLs end in `?api-version=`
        if "{model}" in base:  # and hold the deployment's name
            base = base.replace("{model}", quote(model, safe="").replace("..", "%2E%2E"))
        if path.startswith(BETA_PATH):
            base = base.rstrip("/").removesuffix("/v1").removesuffix(BETA_PATH)
        return f"{base.rstrip('/')}{path}{query and ('&' if '?' in path else '?')}{query}"

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"


class Provider(Struct, frozen=True, kw_only=True):
    """A server or a vendor's service: where it is, which APIs it speaks and how to authenticate."""

    name: str
    kind: str  # its entry in the catalogue, or "" for a server that we know nothing of
    apis: tuple[UpstreamApi, ...]  # those it speaks; a request in any other is translated to the first
    endpoint: Endpoint | None  # None for a local engine, whose address is known once it runs
    credentials: Credentials | None = None  # None for a local engine too
    login: str = ""  # where they come from, as in "the key in OPENAI_API_KEY"; empty if it is sent none
    by_api: Mapping[UpstreamApi, tuple[Endpoint, Credentials]] = {}  # for the APIs that have their own
    former: Endpoint | None = None  # where older versions of the server listen
    region: str = ""

    @property
    def endpoints(self) -> list[Endpoint]:
        """Where its calls go. A local engine has none."""
        if not (usual := self.endpoint):
            return []
        return [self.by_api[api][0] if api in self.by_api else usual for api in self.apis]


class Target(Struct, frozen=True, kw_only=True, weakref=True):
    """One model at one provider, with its quirks and limits."""

    name: str  # provider/model
    provider: Provider
    model: str
    quirks: Quirks
    settings: ModelConfig  # the user's figures over the sources'; `Registry.update` changes it in place

    @property
    def has_quota(self) -> bool:
        return bool(self.settings.rpm or self.settings.tpm)

    def api_for(self, request: Request) -> UpstreamApi:
        """The API to send this request in: the usual one, unless the model would refuse its tools there."""
        quirks = self.quirks
        if not (quirks.only_api or quirks.tools_api) and request.api in self.provider.apis:
            return request.api
        api, for_tools = self.usual_api(request.api), quirks.tools_api
        if for_tools is None or for_tools not in self.provider.apis or not request.body.get("tools"):
            return api
        if quirks.only_api or api != self.provider.apis[0]:
            return api
        effort = requested_effort(request) or "unset"
        return api if ("none" if effort == "disabled" else effort) in quirks.tools_anywhere_at else for_tools

    def usual_api(self, client: Api) -> UpstreamApi:
        apis, only = self.provider.apis, self.quirks.only_api
        if only and only in apis:
            return only
        return client if client in apis else apis[0]

    def attempt(self, role: AttemptRole, started_ms: float, tier: str | None = None) -> AttemptRecord:
        return AttemptRecord(
            target=self.name,
            provider=self.provider.name,
            model=self.model,
            region=self.provider.region,
            role=role,
            started_ms=started_ms,
            tier=tier,
        )
