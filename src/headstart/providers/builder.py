"""Turns a `[providers.NAME]` table into a provider: its kind, its addresses and its credentials."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headstart.config.load import suggestion
from headstart.config.providers import ProviderConfig
from headstart.core.errors import UserError
from headstart.core.types import UpstreamApi
from headstart.providers.addresses import Address, address_of, aws_region
from headstart.providers.auth import ApiKey, Credentials
from headstart.providers.auth.choose import Identities, cloud_of, own_headers, read_key, with_headers
from headstart.providers.catalogue import BUILT_ADDRESSES, CatalogueEntry, load_catalogue
from headstart.providers.lineage import kind_of
from headstart.providers.target import Endpoint, Provider
from headstart.wire.apis import upstream

if TYPE_CHECKING:
    from headstart.providers.auth.refresh import Refreshing


class ProviderBuilder:
    """Builds the providers of one configuration. It reads no credentials but keys, and calls nobody."""

    def __init__(self, environ: Mapping[str, str], identities: Identities) -> None:
        self._environ, self._identities = environ, identities
        self.identities_used: set[Refreshing[Any]] = set()

    def build(self, name: str, written: ProviderConfig) -> Provider:
        if "/" in name or not name:
            raise UserError(f"providers.{name}: a provider's name is not empty and has no slash")
        catalogue, kind = load_catalogue(), kind_of(name, written)
        if kind not in catalogue:
            hint = suggestion(kind, filter(None, catalogue))
            raise UserError(f"providers.{name}.kind: {kind!r} is not in the catalogue; {hint}")
        if name == "local" and not written.base_url:
            return Provider(name=name, kind=name, apis=("chat",), endpoint=None, region=written.region)
        kind = "" if kind == "local" else kind
        entry = catalogue[kind]
        address = address_of(name, kind, written, entry, self._environ)
        apis = (written.api,) if written.api else address.apis
        others = {*address.by_api, *(api for hosted in entry.hosted for api in hosted.apis)}
        credentials, login = self._credentials(name, kind, written, entry, address, {apis[0], *others})
        former = (
            entry.former_base_url if address.base_url == entry.base_url and not written.base_url else None
        )
        return Provider(
            name=name,
            kind=kind,
            apis=apis,
            endpoint=Endpoint(address.base_url),
            credentials=credentials[apis[0]],
            login=login,
            by_api={
                api: (Endpoint(address.by_api.get(api, address.base_url)), credentials[api]) for api in others
            },
            former=Endpoint(former) if former else None,
            region=address.region,
        )

    def _credentials(
        self,
        name: str,
        kind: str,
        written: ProviderConfig,
        entry: CatalogueEntry,
        address: Address,
        apis: set[UpstreamApi],
    ) -> tuple[dict[UpstreamApi, Credentials], str]:
        """For each API, and where they come from."""
        environ, headers = self._environ, own_headers(name, written.headers, self._environ)
        # A vendor's key is not lent to another server of its kind. Bedrock's is the same in every region.
        usual = entry if kind == name or kind in BUILT_ADDRESSES else CatalogueEntry()
        wants_key = written.auth in (None, "key")
        key = read_key(name, written.api_key_env, usual.key_env, environ) if wants_key else None
        shared: Credentials | None = None
        login = f"providers.{name}.headers" if headers.headers else ""
        if key:
            login = f"the key in {written.api_key_env or usual.key_env}"
        elif token := read_key(name, None, usual.token_env, environ):
            shared, login = ApiKey(token), f"the token in {usual.token_env}"
        elif cloud := cloud_of(written, entry, address.base_url, environ):
            region = aws_region(name, address.base_url, address.region, environ) if cloud == "aws" else ""
            shared, identity = self._identities.credentials(cloud, written.profile, address.base_url, region)
            self.identities_used.add(identity)
            login = f"the {identity.cloud} credentials"
        return {
            api: with_headers(shared or ApiKey(key, _key_headers(kind, entry, api)), headers) for api in apis
        }, login


def _key_headers(kind: str, entry: CatalogueEntry, api: UpstreamApi) -> tuple[str, ...]:
    """A known provider takes its key in one way, even in an API that the catalogue does not list for it."""
    known = not kind or api in entry.apis
    return entry.key_headers.get(api) or (upstream(api if known else entry.apis[0]).key_header,)
