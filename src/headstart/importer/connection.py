"""How a deployment is reached, as a `[providers.NAME]` table. No secret is ever copied."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from headstart.core.types import JsonObject
from headstart.importer.section import Section, variable_for, variable_in
from headstart.importer.vendors import Vendor
from headstart.providers.catalogue import load_catalogue

_NO_KEY = re.compile(
    r"(sk-)?(none|null|empty|dummy.*|fake.*|n/?a|ollama|lm-?studio|unused"
    r"|not?[-_ ][\w -]*(key|need|requir|use|set|auth)[\w -]*)",
    re.I,
)
_PUBLIC_HEADERS = ("http-referer", "x-title", "user-agent", "anthropic-beta", "openai-beta")
# A password, a query, or a token in the path. Long names of hosts, deployments and projects are none.
_SECRET_IN_URL = re.compile(
    r"[@?#;=]|/sk-|(?<!/)(?<!/deployments)(?<!/projects)/((?=[\w.~%+-]*\d)[\w.~%+-]{20,}|[\w.~%+-]{24,})"
)
_AWS_VARIABLES = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_AZURE_VERSION = "${AZURE_API_VERSION:-2025-02-01-preview}"  # LiteLLM's default
_KEYLESS = ("vllm", "sglang", "llamacpp", "ollama", "bedrock")
_VERSIONED = ("ollama", "anthropic", "mistral")  # LiteLLM adds /v1 to their addresses


@dataclass
class Connection:
    """Deployments whose connections are equal can share a provider."""

    kind: str
    base_url: str | None
    key: str | None
    headers: dict[str, str]
    settings: JsonObject
    account: list[str | None]  # cloud credentials, which are only compared
    stem: str = field(compare=False)  # of the provider's name
    elsewhere: bool = field(compare=False)  # a vendor's API, at another's address

    @property
    def key_variable(self) -> str | None:
        """Where LiteLLM reads the key from."""
        if self.key is not None:
            return variable_in(self.key)
        keyless = self.kind in _KEYLESS or "auth" in self.settings
        return None if keyless else load_catalogue()[self.kind].key_env

    def table(self, name: str, params: Section, key_variables: Collection[str | None]) -> JsonObject:
        """Without its kind. `key_variables` hold other deployments' keys."""
        table = dict(self.settings)
        if self.base_url:
            table["base_url"] = _address(self.base_url, self.kind, name, params)
        if variable := self._key(name, params, key_variables):
            table["api_key_env"] = variable
        if self.headers:
            table["headers"] = {h: _header(h, text, name, params) for h, text in self.headers.items()}
        return table

    def _key(self, name: str, params: Section, taken: Collection[str | None]) -> str | None:
        if self.key is None:
            return self.key_variable if name != self.kind else None
        if self.key_variable:
            if not self.key.endswith((f"{self.key_variable}}}", "-}")):
                params.note("api_key", f"its default is not copied: set {self.key_variable}")
            return self.key_variable
        # A table with its kind's name and no key would be lent the vendor's own.
        if _NO_KEY.fullmatch(self.key) and not (self.elsewhere and name == self.kind):
            params.note("api_key", "looks like a placeholder, so it is not sent: see `api_key_env`")
            return None
        variable = variable_for(name, "API_KEY")
        if variable in taken or (self.elsewhere and name == self.kind):
            variable = variable_for(name, "OWN_API_KEY")
        params.note("api_key", f"a secret, so it is not copied: put it in {variable}")
        return variable


def read_connection(prefix: str, vendor: Vendor, base_url: str | None, params: Section) -> Connection:
    kind, key = vendor.kind, params.text("api_key")
    if kind == "bedrock":
        base_url = params.text("aws_bedrock_runtime_endpoint") or base_url
    if kind == "vertex" and key:
        params.note("api_key", "left out, since LiteLLM sends none to Vertex; a key is for `gemini/`")
        key = None
    usual = vendor.base_url or load_catalogue()[kind].base_url or ""
    elsewhere = bool(base_url and usual.startswith("https:") and _host(base_url) != _host(usual))
    base_url = base_url or vendor.base_url
    if kind == "azure" and _host(base_url or "").endswith((".models.ai.azure.com", "inference.ai.azure.com")):
        kind = ""  # one model's own endpoint, which has none of a resource's paths
    stem = _server_name(base_url or "") if elsewhere and kind else kind or prefix
    headers = (params.take("extra_headers", dict) or {}) | (params.take("headers", dict) or {})
    if organization := params.text("organization"):
        headers["openai-organization"] = organization
    settings, account = _cloud_settings(prefix, kind, base_url or "", params)
    if kind == "gemini" and elsewhere:
        settings["api"] = "generate"
    if key is None and vendor.key_env and "auth" not in settings:
        key = f"${{{vendor.key_env}}}"
    written = {str(name): str(text) for name, text in headers.items()}
    return Connection(kind, base_url, key, written, settings, account, stem, elsewhere)


def may_hold_secret(url: str) -> bool:
    bare = re.sub(r"\$\{\w+(\}|:-)|\?api-version=[\w.-]+$", "", url)
    return bool(_SECRET_IN_URL.search(bare)) or "os.environ/" in url


def _host(url: str) -> str:
    return re.sub(r"^(\w+://)?(.*@)?|[:/?#].*", "", url).lower()


def _server_name(base_url: str) -> str:
    if variable := variable_in(base_url):
        return re.sub(r"_(API_)?(BASE|URL|ENDPOINT|HOST).*", "", variable).lower() or "server"
    host = _host(base_url).split(".")
    word = host[-2] if len(host) > 1 else host[0]
    return word if re.fullmatch(r"[a-z][\w-]*", word) and word not in ("localhost", "docker") else "server"


def _address(written: str, kind: str, name: str, params: Section) -> str:
    if not re.match(r"https?://|\$\{", written):
        written = f"http://{written}"
    path, mark, query = written.partition("?")
    ending = "/publishers/.*" if kind == "vertex" else "/chat/completions|/messages|/responses|/embeddings"
    base = re.sub(rf"({ending})?/*$", "", path, count=1)
    version = "/v1" if kind in _VERSIONED and not base.rstrip("}").endswith("/v1") else ""
    if not may_hold_secret(base + mark + query):
        return base + version + mark + query
    variable = variable_for(name, "BASE_URL")
    how = f", with its path ending in {version}" if version else ""
    how += "; a login cannot stand in it, so send that in `headers`" if "@" in base else ""
    params.note("api_base", f"may hold a secret: put it in {variable}{how}")
    return f"${{{variable}}}"


def _header(header: str, written: str, name: str, params: Section) -> str:
    scheme = "Bearer " if written.startswith("Bearer ") else ""
    if variable := variable_in(written.removeprefix(scheme)):
        return f"{scheme}${{{variable}}}"
    if header.lower() in _PUBLIC_HEADERS and not ("://" in written and may_hold_secret(written)):
        return written
    variable = variable_for(name, header)
    params.note(f"extra_headers.{header}", f"may be a secret, so it is not copied: put it in {variable}")
    return f"${{{variable}}}"


def _cloud_settings(
    prefix: str, kind: str, base_url: str, params: Section
) -> tuple[JsonObject, list[str | None]]:
    table: JsonObject = {}
    account: list[str | None] = []
    if kind == "bedrock":
        if not (region := params.text("aws_region_name", "region_name")):
            params.note("aws_region_name", "not written, so AWS_REGION_NAME or AWS_REGION must be set")
        table |= {"region": region or "${AWS_REGION_NAME:-}", "profile": params.text("aws_profile_name")}
        for key in _AWS_VARIABLES:
            if (written := params.text(key)) and variable_in(written) != key.upper():
                params.note(key, f"not copied: put it in {key.upper()}, or name a `profile`")
                account.append(written)
        if role := params.text("aws_role_name"):
            params.note("aws_role_name", "not copied: name a `profile` that assumes the role")
            account.append(role)
    elif kind == "vertex":
        table["project"] = params.text("vertex_project", "vertex_ai_project") or "${VERTEXAI_PROJECT:-}"
        location = params.text("vertex_location", "vertex_ai_location")
        table["region"] = location or "${VERTEXAI_LOCATION:-us-central1}"
        params.explain({"vertex_credentials": "not copied: set GOOGLE_APPLICATION_CREDENTIALS to its file"})
    elif kind == "azure":
        version = params.text("api_version")
        # At an address that may be a proxy's, only a version makes us add Azure's paths as LiteLLM does.
        known = _host(base_url).endswith(".azure.com") or re.search(r"/openai/v1|api-version=", base_url)
        version = version or (None if known or prefix != "azure" else _AZURE_VERSION)
        table["api_version"] = None if version in ("v1", "latest", "preview") else version
        entra = {"tenant_id": "TENANT_ID", "client_id": "CLIENT_ID", "client_secret": "CLIENT_SECRET"}
        entra["azure_ad_token"] = "OPENAI_AD_TOKEN"
        if used := {key: name for key, name in entra.items() if params.text(key)}:
            table["auth"] = "azure"
            params.note(next(iter(used)), f"not copied: set AZURE_{', AZURE_'.join(used.values())}")
    return {key: value for key, value in table.items() if value}, account
