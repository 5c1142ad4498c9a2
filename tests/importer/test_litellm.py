"""`headstart import` carries a LiteLLM file over, says what it cannot, and copies no secret."""

import json
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.core.errors import UserError
from headstart.importer.litellm import import_litellm
from tests.support.gateway import ask, headstart

CLOUDS = """
model_list:
  - model_name: main
    litellm_params:
      model: azure/prod
      api_base: https://east.openai.azure.com/
      api_key: os.environ/EAST_KEY
      api_version: 2024-10-21
      rpm: 600
      weight: 3
    model_info: { base_model: azure/gpt-6-luna }
  - model_name: main
    litellm_params: { model: azure/prod, api_base: os.environ/WEST, api_key: os.environ/WEST_KEY }
    timeout: 0.5
    tpm: 90000
  - model_name: claude
    litellm_params: { model: bedrock/converse/us.claude, aws_region_name: us-east-1, order: 1 }
  - model_name: claude
    litellm_params: { model: vertex_ai/claude, vertex_project: p, vertex_location: global, order: 2 }
  - model_name: small
    litellm_params: { model: ollama/qwen3, api_base: "http://127.0.0.1:11434", input_cost_per_token: 1e-7 }
  - model_name: groq/*
    litellm_params: { model: groq/* }
  - model_name: pictures
    litellm_params: { model: dall-e-3 }
    model_info: { mode: image_generation }
router_settings:
  routing_strategy: cost-based-routing
  fallbacks: [{ main: [claude, nobody] }]
  model_group_alias: { old: main }
  timeout: 30
  stream_timeout: 5
litellm_settings:
  num_retries: 2
  default_fallbacks: [small]
  success_callback: [langfuse]
  cache: true
  cache_params: { type: redis, host: os.environ/REDIS_HOST, ttl: 600 }
"""
SECRETS = """
model_list:
  - model_name: a
    litellm_params: { model: gpt-6-luna, api_key: SECRET1, extra_headers: { helicone-auth: SECRET2 } }
  - model_name: a
    litellm_params: { model: openai/m, api_base: "https://user:SECRET3@llm.example/v1", api_key: SECRET4 }
  - model_name: a
    litellm_params: { model: bedrock/m, aws_secret_access_key: SECRET5, new_option: SECRET6 }
  - model_name: a
    litellm_params: { model: azure/m, client_secret: SECRET7, litellm_credential_name: c }
  - model_name: b
    litellm_params: { model: groq/m, api_key: "${K:-SECRET14}", api_base: { token: SECRET15 }, key:SECRET16 }
  - model_name: b
    litellm_params: { model: groq/m, api_key: os.environ/gsk_SECRET17abcdefghijklmnopqrstuvw }  # SECRET18
  - model_name: b
    litellm_params:
      model: vertex_ai/gemini
      vertex_credentials: '{"private_key": "SECRET19"}'
      vertex_project: { private_key: SECRET20 }
      api_base: https://a.example/SECRET21abcdefghijklmnop/v1
      extra_headers: { http-referer: "https://a.example/?token=SECRET22", x-auth: "${A:-SECRET23}" }
  - model_name: { api_key: SECRET24 }
credential_list: [{ credential_name: c, credential_values: { api_key: SECRET8 } }]
general_settings: { master_key: SECRET9, database_url: "postgresql://a:SECRET10@db/a" }
router_settings:
  redis_host: cache
  redis_password: SECRET11
  fallbacks: [{ a: [{ model: b, api_key: SECRET25 }, [{ api_key: SECRET26 }]] }]
litellm_settings: { cache: true, cache_params: { url: "redis://:SECRET12@cache" } }
environment_variables: { OPENAI_API_KEY: SECRET13 }
"""
ONE = "model_list: [{ model_name: a, litellm_params: { model: groq/m } }]"


def imported(folder, text):
    (file := folder / "config.yaml").write_text(text)
    return import_litellm(file)


def test_deployments_clouds_and_settings_carry_over(tmp_path):
    result = imported(tmp_path, CLOUDS)
    ours = tomllib.loads(result.toml)
    assert ours["providers"] == {
        "azure": {
            "api_version": "2024-10-21",
            "base_url": "https://east.openai.azure.com",
            "api_key_env": "EAST_KEY",
            "models": {"prod": {"rpm": 600, "base_model": "openai/gpt-6-luna"}},
        },
        "azure-2": {
            "kind": "azure",
            "api_version": "${AZURE_API_VERSION:-2025-02-01-preview}",
            "base_url": "${WEST}",
            "api_key_env": "WEST_KEY",
            "models": {"prod": {"tpm": 90000}},
        },
        "bedrock": {"region": "us-east-1"},
        "vertex": {"project": "p", "region": "global"},
        "ollama": {
            "base_url": "http://127.0.0.1:11434/v1",
            "models": {"qwen3": {"prices": {"input": 0.1, "output": 0}}},
        },
        "groq": {},
    }
    claude = ["bedrock/us.claude", "vertex/claude"]
    assert ours["routes"]["main"] == {
        "targets": ["azure/prod", "azure-2/prod"],
        "fallbacks": claude,
        "aliases": ["old"],
        "timeouts": {"first_token": "5s", "stall": "5s"},
        "retries": 2,
        "pick": "cheapest",
        "cache": {"ttl": "600s"},
    }
    assert (ours["routes"]["claude"]["targets"], ours["routes"]["claude"]["fallbacks"][0]) == (
        claude[:1],
        claude[1],
    )
    assert ours["server"] == {"redis_url": "redis://${REDIS_HOST}:6379"}
    assert [note.partition(":")[0] for note in result.notes] == [
        "model_list[small].litellm_params.output_cost_per_token",
        "model_list[pictures].litellm_params.model",
        "model_list[main].litellm_params.weight",
        "rpm and tpm",
        "fallbacks",
        "model_list[groq/*].litellm_params.model",
        "litellm_settings.success_callback",
    ]


def test_no_secret_is_written_or_shown(tmp_path):
    (file := tmp_path / "config.yaml").write_text(SECRETS)
    done = headstart("import", file)
    assert "SECRET" not in (done.stdout + done.stderr).replace("_SECRET", "")
    assert "put it in OPENAI_API_KEY" in done.stderr and "put it in OPENAI_API_KEY" in done.stdout
    for redis in ('redis_host: "u:SECRET@cache"', 'redis_host: cache, redis_password: "${P:-SECRET}"'):
        assert "SECRET" not in imported(tmp_path, f"{ONE}\nrouter_settings: {{ {redis} }}").toml
    with pytest.raises(UserError, match=r"line 1: not valid YAML$"):
        imported(tmp_path, "api_key: SECRET: [")


async def test_the_imported_file_serves_the_same_names(tmp_path, simulated, gateway):
    provider = await simulated(reply="Hello.")
    params = {
        "model": "openai/m",
        "api_base": f"{provider.base_url}/chat/completions",
        "api_key": "os.environ/K",
    }
    (tmp_path / "more.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "team.a", "litellm_params": params}]})
    )
    text = "\ufeffinclude: [more.yaml]\r\nrouter_settings: { model_group_alias: { old: team.a } }\r\n"
    gw = await gateway(imported(tmp_path, text).toml, environ={"K": "the-key"})
    assert [(await gw.chat(ask(name))).status for name in ("team.a", "old")] == [200, 200]
    assert provider.received[0].headers["authorization"] == "Bearer the-key"


def paths(value, path=()):
    yield path
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield from paths(value[key], (*path, key))


@settings(max_examples=150)
@given(
    st.sampled_from(list(paths(yaml.safe_load(CLOUDS)))[1:]),
    st.sampled_from([None, True, -1, 1e300, "", "x\ny", [], [None], [[1]], {}, {1: [2]}]),
)
def test_an_odd_value_anywhere_gives_toml_or_a_message(tmp_path, path, odd):
    document = place = yaml.load(CLOUDS, yaml.CSafeLoader)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = odd
    try:
        assert tomllib.loads(imported(tmp_path, json.dumps(document, default=str)).toml)["providers"]
    except UserError as error:
        assert "config.yaml" in str(error)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model_list:\n\t- model_name: a", "line 2: not valid YAML; indent with spaces"),
        ("model_list:\n  - model_name:\u00a0a\n    litellm_params: {}", "no-break space"),
        ("```yaml\nmodel_list: []\n```", "remove the ``` lines"),
    ],
)
def test_a_syntax_error_names_what_pasting_left(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        imported(tmp_path, text)


def test_redis_keeps_its_tls_and_a_value_that_will_not_load_is_listed(tmp_path):
    (file := tmp_path / "config.yaml").write_text("""
model_list: [{ model_name: a, litellm_params: { model: azure/a, api_version: 10/21/2024 } }]
litellm_settings: { cache: true, cache_params: { host: cache.example, port: 6380, ssl: true, db: 2 } }
""")
    toml, [note] = import_litellm(file)
    assert tomllib.loads(toml)["server"]["redis_url"] == "rediss://cache.example:6380/2"
    assert "by hand" in note and "providers.azure.api_version" in note


@pytest.mark.parametrize(
    ("params", "note"),
    [
        (
            {"model": "bedrock/m", "aws_bedrock_runtime_endpoint": "http://u:SECRET@a.example"},
            "may hold a secret",
        ),
        ({"model": "openai/m", "api_base": "http://a.example/sk-SECRET.1/v1"}, "may hold a secret"),
        ({"model": "openai/m", "api_base": "http://a.example"}, "LiteLLM would send OPENAI_API_KEY"),
        ({"model": "openai/m", "api_key": "no_SECRET1"}, "a secret, so it is not copied"),
        ({"model": "openai/m", "api_key": "dummy"}, "a placeholder, so it is not sent"),
        ({"model": "openai/m", "max_retries": 5}, "goes by `num_retries`"),
        ({"model": "openai/m", "num_retries": 50}, "lowered to 20"),
        ({"model": "openai/m", "rpm": 5}, "here they are limits"),
        ({"model": "openai/m", "litellm_credential_name": "c"}, "not in this file"),
        ({"model": "gemini-2.5-pro", "api_key": "os.environ/K"}, "sends none to Vertex"),
        ({"model": "openai/m", "input_cost_per_token": 1e-6}, "output counts as free"),
    ],
)
def test_what_is_not_carried_over_is_listed(tmp_path, params, note):
    toml, notes = imported(
        tmp_path, json.dumps({"model_list": [{"model_name": "a", "litellm_params": params}]})
    )
    assert "SECRET" not in toml and any(note in each for each in notes)


@pytest.mark.parametrize(
    ("params", "why"),
    [
        ({"model": "openai/dall-e-3"}, "only chat and embedding"),
        ({"model": "azure/whisper"}, "only chat and embedding"),
        ({"model": "bedrock/amazon.titan-embed-text-v2:0"}, "no embeddings at bedrock"),
        ({"model": "vertex_ai/meta/llama"}, "does not speak"),
        ({"model": "openai/m", "mock_response": "Hi."}, "calls nobody"),
        ({"model": "os.environ/UNSET_MODEL"}, "read from UNSET_MODEL"),
    ],
)
def test_a_deployment_that_would_not_work_is_left_out_with_its_reason(tmp_path, params, why):
    with pytest.raises(UserError, match=why):
        imported(tmp_path, json.dumps({"model_list": [{"model_name": "a", "litellm_params": params}]}))


@pytest.mark.parametrize(
    "text",
    [
        f"proxy_config:\n  {ONE}",
        f"kind: Service\n---\nkind: ConfigMap\ndata:\n  config.yaml: |\n    {ONE}\n---\n",
    ],
)
def test_helm_values_and_config_maps_are_read(tmp_path, text):
    assert imported(tmp_path, text) == imported(tmp_path, ONE)


def test_a_key_that_many_deployments_have_is_listed_once(tmp_path):
    models = [{"model_name": n, "litellm_params": {"model": "groq/m", "seed": 1}} for n in "abcde"]
    assert imported(tmp_path, json.dumps({"model_list": models})).notes == [
        "model_list[a, b, c and 2 more].litellm_params.seed: no equivalent"
    ]
