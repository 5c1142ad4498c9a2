"""Works out a provider's URLs. The clouds build theirs from a region, a project or a deployment's name."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from headstart.config.providers import ProviderConfig
from headstart.config.values import check_address
from headstart.core.errors import UserError
from headstart.core.types import UpstreamApi
from headstart.providers.catalogue import CatalogueEntry

_AWS_HOST = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d)\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)")
_VERTEX_PATH = re.compile(r"/projects/[^/]+/locations/([^/]+)$")
_AZURE_URL = re.compile(r"(?P<root>.*?)(?:/(?P<service>openai|anthropic)(?P<rest>/.*)?)?")
_AZURE_HOST = re.compile(r"\.(openai|cognitiveservices)\.azure\.com$")
_FIRST_WITH_RESPONSES = "2025-03"  # of Azure's API versions


class Address(NamedTuple):
    """A provider's base URL, and the others that some of its APIs have."""

    base_url: str
    region: str
    apis: tuple[UpstreamApi, ...]
    by_api: Mapping[UpstreamApi, str] = {}


class _KeyFile(msgspec.Struct):
    project_id: str = ""
    quota_project_id: str = ""


def address_of(
    name: str, kind: str, written: ProviderConfig, entry: CatalogueEntry, environ: Mapping[str, str]
) -> Address:
    url = written.base_url or default_url(entry, environ)  # the file's has been checked already
    if kind == "bedrock":
        region = aws_region(name, url, written.region, environ)
        return Address(url or f"https://bedrock-runtime.{region}.amazonaws.com", region, entry.apis)
    if kind == "vertex":
        return _vertex(name, url, written, entry, environ)
    if url is None:
        example = "https://RESOURCE.openai.azure.com" if kind == "azure" else "http://127.0.0.1:8000/v1"
        raise UserError(f'providers.{name}.base_url: missing; write one such as "{example}"')
    if kind == "azure":
        return _azure(url, written, entry)
    if kind == "gemini":
        return _gemini(url, written, entry)
    return Address(url, written.region, entry.apis)


def default_url(entry: CatalogueEntry, environ: Mapping[str, str]) -> str | None:
    """The environment's address, or else the usual one. Raises `UserError` if nothing could connect to it."""
    if url := entry.base_url_in(environ):
        try:
            check_address(url)
        except ValueError as error:
            raise UserError(f"{entry.base_url_env}: {error}") from error
    return url


def aws_region(name: str, url: str | None, written: str, environ: Mapping[str, str]) -> str:
    if in_host := _AWS_HOST.search(url or ""):
        return in_host[1]
    region = written or aws_region_in(environ)
    if not region and not url:
        raise UserError(f'providers.{name}.region: missing; write one such as "us-east-1", or set AWS_REGION')
    return _checked(name, "region", region or "us-east-1")


def aws_region_in(environ: Mapping[str, str]) -> str | None:
    return environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")


def _vertex(
    name: str, url: str | None, written: ProviderConfig, entry: CatalogueEntry, environ: Mapping[str, str]
) -> Address:
    location = vertex_location(url, written.region, environ)
    if url and _VERTEX_PATH.search(url.rstrip("/")):
        return Address(url, location, entry.apis)
    location = _checked(name, "region", location)
    project = written.project or _google_project(environ)
    if not project:
        raise UserError(f"providers.{name}.project: missing; write its id, or set GOOGLE_CLOUD_PROJECT")
    if location == "global":
        host = "aiplatform"
    else:
        host = f"aiplatform.{location}.rep" if location in ("us", "eu") else f"{location}-aiplatform"
    root = url.rstrip("/") if url else f"https://{host}.googleapis.com"
    version = "" if root.endswith(("/v1", "/v1beta1")) else "/v1"
    path = f"/projects/{_checked(name, 'project', project)}/locations/{location}"
    return Address(root + version + path, location, entry.apis)


def vertex_location(url: str | None, written: str, environ: Mapping[str, str]) -> str:
    if complete := _VERTEX_PATH.search((url or "").rstrip("/")):
        return written or complete[1]
    return written or environ.get("GOOGLE_CLOUD_LOCATION") or environ.get("CLOUD_ML_REGION") or "global"


def _google_project(environ: Mapping[str, str]) -> str | None:
    if project := environ.get("GOOGLE_CLOUD_PROJECT") or environ.get("ANTHROPIC_VERTEX_PROJECT_ID"):
        return project
    if not (file := environ.get("GOOGLE_APPLICATION_CREDENTIALS")):
        return None
    try:
        key = msgspec.json.decode(Path(file).read_bytes(), type=_KeyFile)
    except (OSError, ValueError) as error:
        raise UserError(f"GOOGLE_APPLICATION_CREDENTIALS: cannot read a key file from it: {error}") from error
    return key.project_id or key.quota_project_id


def _azure(url: str, written: ProviderConfig, entry: CatalogueEntry) -> Address:
    """One resource serves OpenAI's models in two styles of URL, and Claude at a third."""
    base, _, query = url.partition("?")
    parts, host = _AZURE_URL.fullmatch(base.rstrip("/")), urlsplit(base).hostname or ""
    assert parts
    root, rest = parts["root"], parts["rest"] or ""
    if written.api_version:
        query = f"api-version={written.api_version}"
    portal = not urlsplit(root).path and host.endswith((".azure.com", ".azure.us", ".azure.cn"))
    if not (parts["service"] or portal or written.api_version):  # a proxy's own path
        return Address(url, written.region, entry.apis)
    by_api: dict[UpstreamApi, str] = {
        "messages": f"{_AZURE_HOST.sub('.services.ai.azure.com', root)}/anthropic/v1"
    }
    if rest == "/v1" and parts["service"] == "openai" and not written.api_version:
        return Address(url, written.region, entry.apis, by_api)
    if not query:
        usual = url if rest.startswith("/deployments/") else f"{root}/openai/v1"
        return Address(usual, written.region, entry.apis, by_api)
    deployment = rest if rest.startswith("/deployments/") else "/deployments/{model}"
    has_responses = query.partition("api-version=")[2] >= _FIRST_WITH_RESPONSES
    by_api["responses"] = f"{root}/openai?{query}" if has_responses else f"{root}/openai/v1"
    return Address(f"{root}/openai{deployment}?{query}", written.region, entry.apis, by_api)


def _gemini(url: str, written: ProviderConfig, entry: CatalogueEntry) -> Address:
    """Google serves Chat and embeddings under `/openai`, beside its own API."""
    root = url.rstrip("/")
    native, compatible = entry.apis
    if written.api == native or root.endswith(("/v1beta", "/v1alpha")):
        root = root.removesuffix("/openai")
        apis = (native,) if written.base_url else entry.apis
        return Address(root, written.region, apis, {compatible: f"{root}/openai"})
    return Address(url, written.region, (compatible,))


def _checked(name: str, key: str, value: str) -> str:
    """It becomes part of a URL, and credentials go to that URL."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*" if key == "region" else r"[\w][\w.:-]*", value, re.ASCII):
        raise UserError(f"providers.{name}.{key}: {value!r} is not the id of a {key}")
    return value
