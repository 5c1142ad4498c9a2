"""Where each cloud's calls go, and what they cost. No cloud is called: addresses are only worked out."""

import pytest
from aiohttp import web

from headstart.config.load import parse_config
from headstart.config.providers import ProviderConfig
from headstart.core.errors import UnknownModel, UserError
from headstart.providers.addresses import address_of
from headstart.providers.catalogue import load_catalogue
from headstart.providers.registry import Registry
from tests.support.gateway import ask

AZURE = '[providers.azure]\nbase_url = "https://res.openai.azure.com'
GOOGLE = "aiplatform.googleapis.com/v1/projects/p/locations"
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]


def url_of(toml, name, api=None, **environ):
    target = Registry(parse_config(toml), environ).target(name)
    provider, api = target.provider, api or target.usual_api("chat")
    endpoint = provider.by_api[api][0] if api in provider.by_api else provider.endpoint
    return endpoint.url("/x", target.model).removeprefix("https://")


@pytest.mark.parametrize(
    ("toml", "name", "url"),
    [
        ('providers.bedrock.region = "eu-west-1"', "bedrock/m", "bedrock-runtime.eu-west-1.amazonaws.com/x"),
        (
            'providers.w = { kind = "bedrock", region = "us-west-2" }',
            "w/m",
            "bedrock-runtime.us-west-2.amazonaws.com/x",
        ),
        ('routes.r.targets = ["bedrock/m"]', "bedrock/m", "bedrock-runtime.us-east-2.amazonaws.com/x"),
        ('routes.r.targets = ["vertex/m"]', "vertex/m", f"{GOOGLE}/global/x"),
        ('providers.vertex.region = "us-east5"', "vertex/m", f"us-east5-{GOOGLE}/us-east5/x"),
        (
            'providers.vertex.region = "eu"',
            "vertex/m",
            "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/x",
        ),
        (f'{AZURE}/"', "azure/d", "res.openai.azure.com/openai/v1/x"),
        (
            f'{AZURE}"\napi_version = "V"',
            "azure/d",
            "res.openai.azure.com/openai/deployments/d/x?api-version=V",
        ),
        (
            f'{AZURE}"\napi_version = "V"',
            "azure/../a?",
            "res.openai.azure.com/openai/deployments/%2E%2E%2Fa%3F/x?api-version=V",
        ),
        (
            f'{AZURE}/openai/deployments/D?api-version=V"',
            "azure/d",
            "res.openai.azure.com/openai/deployments/D/x?api-version=V",
        ),
        (f'{AZURE}/openai/v1"', "azure/claude-sonnet-5-5", "res.services.ai.azure.com/anthropic/v1/x"),
        ("[providers.gemini]", "gemini/m", "generativelanguage.googleapis.com/v1beta/openai/x"),
        ('providers.gemini.api = "generate"', "gemini/m", "generativelanguage.googleapis.com/v1beta/x"),
    ],
)
def test_addresses(toml, name, url):
    assert url_of(toml, name, AWS_REGION="us-east-2", GOOGLE_CLOUD_PROJECT="p") == url


@pytest.mark.parametrize(
    ("version", "path"), [("2024-10-21", "/v1"), ("2025-04-01-preview", "?api-version=2025-04-01-preview")]
)
def test_responses_avoid_an_azure_version_that_predates_them(version, path):
    written = ProviderConfig(base_url="https://res.openai.azure.com", api_version=version)
    address = address_of("azure", "azure", written, load_catalogue()["azure"], {})
    assert address.by_api["responses"] == f"https://res.openai.azure.com/openai{path}"


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("bedrock", 'base_url = "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1"'),
        ("vertex", f'base_url = "https://{GOOGLE}/global/endpoints/openapi"'),
        ("gemini", 'base_url = "https://generativelanguage.googleapis.com/v1beta/openai/"'),
        ("gemini", 'base_url = "https://proxy.example/v1"'),
        ("azure", 'base_url = "https://proxy.example/v1"'),
    ],
)
def test_a_table_that_points_at_a_compatible_endpoint_still_speaks_chat_there(name, table):
    registry = Registry(parse_config(f"[providers.{name}]\n{table}"), {})
    target = registry.target(f"{name}/m")
    assert target.usual_api("messages") == "chat" and not registry.identities
    assert target.provider.endpoint.base_url == table.split('"')[1]


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ("[providers.bedrock]", r"bedrock\.region: missing.*AWS_REGION"),
        ('providers.bedrock.region = "evil.example/"', r"bedrock\.region: .* is not the id"),
        ("[providers.vertex]", r"vertex\.project: missing.*GOOGLE_CLOUD_PROJECT"),
        ("[providers.azure]", r"azure\.base_url: missing.*openai\.azure\.com"),
        ('providers.openai.models.d.base_model = "gpt-6-luna"', "base_model: write it with its provider"),
        ('providers.openai.models.d.base_model = "opnai/x"', "base_model: .*did you mean 'openai'"),
        ('providers.openai.headers.x-team = "${TEAM}"', r"headers\.x-team: TEAM is not set"),
        ('providers.openai.headers.x-team = "a\\nb"', r"headers\.x-team: .*one line"),
        ('providers.openai.headers."a b" = "c"', "not a header's name"),
        ('providers.openai.headers.Host = "c"', "sets Host itself"),
    ],
)
def test_what_is_missing_or_wrong_is_named(toml, error):
    with pytest.raises(UserError, match=error):
        Registry(parse_config(toml), {})


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1:99999/v1", "its port"),
        ("localhost:8000", "write a whole URL"),
        ("/v1", "write a whole URL"),
    ],
)
def test_a_bad_address_in_the_environment_is_named_and_stops_only_a_file_that_uses_it(url, cause, caplog):
    with pytest.raises(UserError, match=f"VLLM_BASE_URL: {cause}"):
        Registry(parse_config('[routes.r]\ntargets = ["vllm/m"]'), {"VLLM_BASE_URL": url})
    assert "vllm" not in Registry(parse_config(""), {"VLLM_BASE_URL": url}).providers
    assert f"vllm is left off, because of VLLM_BASE_URL: {cause}" in caplog.text


def test_a_machines_cloud_credentials_switch_no_provider_on():
    environ = {"AWS_ACCESS_KEY_ID": "a", "AWS_REGION": "us-east-1", "GOOGLE_CLOUD_PROJECT": "p"}
    with pytest.raises(UnknownModel, match="name it in a route or add"):
        Registry(parse_config(""), environ).target("bedrock/m")
    assert "bedrock" in Registry(parse_config(""), {**environ, "AWS_BEARER_TOKEN_BEDROCK": "k"}).providers
    assert "bedrock" not in Registry(parse_config(""), {"AWS_BEARER_TOKEN_BEDROCK": "k"}).providers


def tables(cloud):
    return f"""
[providers]
bedrock = {{ base_url = "{cloud.url}", api_key_env = "KEY" }}
vertex = {{ base_url = "{cloud.url}", project = "p", region = "us-east5", api_key_env = "KEY" }}
gemini = {{ base_url = "{cloud.url}/v1beta", api_key_env = "KEY" }}
old = {{ kind = "azure", base_url = "{cloud.url}", api_version = "V", api_key_env = "KEY" }}
[providers.azure]
base_url = "{cloud.url}/openai/v1"
api_key_env = "KEY"
models.prod.base_model = "openai/gpt-6-astra"
models.writer.base_model = "anthropic/claude-sonnet-5-5"
"""


async def test_each_model_is_reached_in_its_own_way_and_priced(cloud, gateway):
    gw = await gateway(tables(cloud), environ={"KEY": "k"})
    vertex, bearer = "/v1/projects/p/locations/us-east5/publishers", ("authorization", "Bearer k")
    profile = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-6"
    for model, path, (header, key) in [
        ("bedrock/us.amazon.nova-pro-v1:0", "/model/us.amazon.nova-pro-v1%3A0/converse", bearer),
        ("bedrock/eu.anthropic.claude-sonnet-5-5", "/model/eu.anthropic.claude-sonnet-5-5/invoke", bearer),
        (f"bedrock/{profile}", f"/model/{profile.replace('/', '%2F')}/invoke", bearer),
        ("vertex/gemini-3.8-flash", f"{vertex}/google/models/gemini-3.8-flash:generateContent", bearer),
        (
            "vertex/claude-haiku-4-5@20251001",
            f"{vertex}/anthropic/models/claude-haiku-4-5@20251001:rawPredict",
            bearer,
        ),
        (
            "gemini/gemini-3.8-flash",
            "/v1beta/models/gemini-3.8-flash:generateContent",
            ("x-goog-api-key", "k"),
        ),
        ("azure/prod", "/openai/v1/chat/completions", ("api-key", "k")),
        ("azure/writer", "/anthropic/v1/messages", ("x-api-key", "k")),
        ("old/gpt-6-luna", "/openai/deployments/gpt-6-luna/chat/completions?api-version=V", ("api-key", "k")),
    ]:
        answer = await (await gw.chat(ask(model))).json()
        assert answer["choices"][0]["message"]["content"] == "Hi", model
        assert (cloud.sent[-1].path, cloud.sent[-1].headers[header]) == (path, key)
    assert all(call["cost_usd"] > 0 for call in await gw.calls())

    await gw.chat(ask("old/gpt-6-astra", tools=TOOLS))
    assert cloud.sent[-1].path == "/openai/responses?api-version=V"
    await gw.chat({"model": "gemini/gemini-embedding-2", "input": "a"}, path="/v1/embeddings")
    assert (cloud.sent[-1].path, cloud.sent[-1].headers["authorization"]) == (
        "/v1beta/openai/embeddings",
        "Bearer k",
    )


def test_billing_for_cancelled_answers_goes_by_the_host_and_can_be_overruled():
    toml = """
        providers.bedrock = { region = "us-east-1", models.own.bills_cancelled = false }
        providers.box = { base_url = "http://127.0.0.1:1", models.m.base_model = "groq/openai/gpt-oss-120b" }
    """
    registry = Registry(parse_config(toml), {"AWS_BEARER_TOKEN_BEDROCK": "k"})
    names = ["bedrock/global.anthropic.claude-haiku-5-5", "bedrock/own", "box/m"]
    assert [bool(registry.target(name).settings.bills_cancelled) for name in names] == [True, False, False]


async def test_a_deployment_has_its_base_models_quirks_and_price(cloud, gateway):
    openai = f'[providers.openai]\nbase_url = "{cloud.url}/v1"\n'
    gw = await gateway(tables(cloud) + openai + '[routes.r]\ntargets = ["azure/prod"]', environ={"KEY": "k"})
    await gw.chat(ask("r", temperature=0.5, max_tokens=10**6))
    assert cloud.sent[0].body == ask("prod", max_completion_tokens=128_000)
    await gw.chat(ask("openai/gpt-6-astra"))
    first, second = await gw.calls()
    assert first["cost_usd"] == second["cost_usd"] > 0


@pytest.mark.parametrize(
    ("model", "asked", "reported", "multiple"),
    [
        (
            "bedrock/us.amazon.nova-pro-v1:0",
            {"serviceTier": {"type": "priority"}},
            {"serviceTier": {"type": "default"}},
            1.75,
        ),
        (
            "bedrock/us.anthropic.claude-sonnet-5-5",
            "x-amzn-bedrock-service-tier",
            "x-amzn-bedrock-service-tier",
            1.75,
        ),
        ("gemini/gemini-3.8-flash", {"serviceTier": "priority"}, "x-gemini-service-tier", 1.8),
        (
            "vertex/gemini-3.8-flash",
            "x-vertex-ai-llm-shared-request-type",
            {"usageMetadata": {"trafficType": "ON_DEMAND"}},
            1.8,
        ),
    ],
)
async def test_each_cloud_is_asked_for_a_tier_and_may_downgrade(
    cloud, gateway, model, asked, reported, multiple
):
    def downgraded(sent, answer):
        if isinstance(reported, str):
            return web.json_response(answer, headers={reported: "standard"})
        return answer | {key: answer.get(key, {}) | value for key, value in reported.items()}

    gw = await gateway(tables(cloud), environ={"KEY": "k"})
    for cloud.reply in (None, downgraded):
        await gw.chat(ask(model, service_tier="priority"))
    sent = cloud.sent[0]
    assert sent.headers[asked] == "priority" if isinstance(asked, str) else asked.items() <= sent.body.items()
    standard, paid = await gw.calls()
    assert standard["attempts"][0]["served_tier"] == "standard" and not paid["dropped"]
    assert paid["cost_usd"] == pytest.approx(multiple * standard["cost_usd"])


async def test_a_providers_own_headers_are_sent_and_only_secrets_are_redacted(cloud, gateway, monkeypatch):
    monkeypatch.setenv("TEAM", "platform")
    monkeypatch.setenv("SECRET", "open-sesame")
    headers = '{ X-Team = "${TEAM}", x-proxy-token = "Token ${SECRET}", anthropic-beta = "ours" }'
    toml = f'[providers.box]\napi = "messages"\nbase_url = "{cloud.url}"\nheaders = {headers}'
    gw = await gateway(toml)
    cloud.reply = lambda sent, answer: (
        answer | {"content": [{"type": "text", "text": "platform open-sesame"}]}
    )
    theirs = {"x-team": "forged", "anthropic-beta": "theirs"}
    response = await gw.chat(ask("box/m", max_tokens=9), path="/v1/messages", headers=theirs)
    sent = cloud.sent[0].headers
    assert (sent.getall("x-team"), sent["x-proxy-token"]) == (["platform"], "Token open-sesame")
    assert sent.getall("anthropic-beta") == ["theirs,ours"]
    assert (await response.json())["content"][0]["text"] == "platform [redacted]"
