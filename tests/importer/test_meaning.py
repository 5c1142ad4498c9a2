"""An imported file sends calls where LiteLLM 1.115 sent them, and treats them as it did."""

import json
import tomllib

import pytest

from headstart.config.load import parse_config
from headstart.importer.litellm import import_litellm
from headstart.providers.registry import Registry
from tests.support.gateway import ask

OWN = "https://own.example"
VERTEX = "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu"


def entry(name, model=None, **params):
    return {"model_name": name, "litellm_params": {"model": model or f"groq/{name}", **params}}


@pytest.fixture
def toml(tmp_path):
    def convert(*entries, **settings):
        (file := tmp_path / "config.yaml").write_text(json.dumps({"model_list": entries, **settings}))
        return import_litellm(file).toml

    return convert


@pytest.fixture
def ours(toml):
    return lambda *entries, **settings: tomllib.loads(toml(*entries, **settings))


@pytest.mark.parametrize(
    ("model", "params", "address", "sent"),
    [
        ("nvidia_nim/a/b", {}, "https://integrate.api.nvidia.com/v1", "a/b"),
        ("fireworks_ai/m", {}, "https://api.fireworks.ai/inference/v1", "accounts/fireworks/models/m"),
        ("mistral/m", {"api_base": OWN}, f"{OWN}/v1", "m"),
        ("ollama/m", {}, "http://127.0.0.1:11434/v1", "m"),
        (
            "anthropic/m",
            {"api_base": "https://a-long-name-1.of-a-host.example/v1/messages"},
            "https://a-long-name-1.of-a-host.example/v1",
            "m",
        ),
        (
            "azure/m",
            {"api_base": OWN},
            OWN + "/openai/deployments/{model}?api-version=2025-02-01-preview",
            "m",
        ),
        (
            "azure/m",
            {"api_base": f"{OWN}/openai/deployments/d/chat/completions?api-version=2024-10-21"},
            f"{OWN}/openai/deployments/d?api-version=2024-10-21",
            "m",
        ),
        ("azure_ai/m", {"api_base": "https://m.models.ai.azure.com"}, "https://m.models.ai.azure.com", "m"),
        ("vertex_ai/m", {"api_base": f"{VERTEX}/publishers/google/models/m"}, VERTEX, "m"),
        ("bedrock/us-west-2/m", {}, "https://bedrock-runtime.us-west-2.amazonaws.com", "m"),
        ("bedrock/m", {"model_id": "arn:p", "aws_region_name": "us-east-1", "api_base": OWN}, OWN, "arn:p"),
    ],
)
def test_the_address_and_the_model(toml, model, params, address, sent):
    config = parse_config(toml(entry("a", model, api_key="os.environ/K", **params)), uses=[])
    target = Registry(config, {"K": "key"}).target(config.routes["a"].targets[0])
    assert (target.provider.endpoint.base_url, target.model) == (address, sent)


def test_the_api_that_was_chosen_is_kept(ours):
    providers = ours(entry("a", "openai/responses/m"), entry("b", "gemini/m", api_base=OWN))["providers"]
    assert [each["api"] for each in providers.values()] == ["responses", "generate"]


def test_an_address_that_the_file_sets_as_a_variable_is_used(ours):
    document = ours(entry("a", "openai/m"), environment_variables={"OPENAI_API_BASE": OWN})
    assert [each["base_url"] for each in document["providers"].values()] == ["${OPENAI_API_BASE}"]


def test_an_address_that_only_the_environment_has_is_listed(toml, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", OWN)
    written = toml(entry("a", "openai/m"))
    assert "OPENAI_API_BASE is set here" in written and OWN not in written


def test_no_deployment_gets_anothers_key(ours):
    providers = ours(
        entry("a", "anthropic/m", api_base=OWN, api_key="none"),
        entry("b", "openai/m", api_key="literal"),
        entry("c", "openai/m"),
    )["providers"]
    assert {name: each.get("api_key_env") for name, each in providers.items()} == {
        "own": None,
        "openai": "OPENAI_OWN_API_KEY",
        "openai-2": "OPENAI_API_KEY",
    }


@pytest.mark.parametrize(
    ("pattern", "model", "asked", "sent"),
    [
        ("*", "openai/*", "llama", "llama"),
        ("*", "openai/*", "openai/m", "openai/m"),
        ("openai/*", "openai/*", "openai/m", "m"),
        ("openai/*", "openai/*", "gpt-4o", "gpt-4o"),
        ("corp/*", "openai/*", "corp/m", "m"),
        ("openai/*", "openai/us.*", "openai/m", "us.m"),
        ("claude-*", "openai/claude-*", "claude-x", "claude-x"),
        ("fw/*", "fireworks_ai/*", "fw/m", "accounts/fireworks/models/m"),
        ("fw/*", "fireworks_ai/*", "fw/accounts/me/models/m", "accounts/me/models/m"),
    ],
)
def test_a_wildcard_keeps_its_calls_at_its_server(toml, pattern, model, asked, sent):
    wildcard = entry(pattern, model, api_base=OWN, api_key="os.environ/K")
    config = parse_config(toml(entry("a", "openai/other"), wildcard))
    target = Registry(config, {"K": "key", "OPENAI_API_KEY": "another"}).target(asked)
    assert (target.provider.endpoint.base_url, target.model) == (OWN, sent)


async def test_any_name_is_served_through_a_wildcard(toml, simulated, gateway):
    provider = await simulated()
    text = toml(entry("*", "openai/*", api_base=provider.base_url, api_key="os.environ/K"))
    assert (await (await gateway(text, environ={"K": "key"})).chat(ask("meta/llama"))).status == 200
    [sent] = provider.received
    assert (sent.body["model"], sent.headers["authorization"]) == ("meta/llama", "Bearer key")


def test_a_name_that_a_wildcard_serves_may_have_fallbacks_and_be_one(ours):
    rules = {"fallbacks": [{"a": ["or/x"]}, {"or/y": ["a"]}]}
    routes = ours(entry("a"), entry("or/*", "openrouter/*"), router_settings=rules)["routes"]
    assert routes["a"]["fallbacks"] == ["or/x"]
    assert (routes["or/y"]["targets"], routes["or/y"]["fallbacks"]) == (["or/y"], ["groq/a", "or/x"])


def test_the_longest_pattern_comes_first(ours):
    assert list(ours(entry("gpt-*", "groq/a"), entry("gpt-4*", "groq/b"))["routes"]) == ["gpt-4*", "gpt-*"]


def test_each_group_keeps_its_own_weights_and_a_missing_one_is_zero(ours):
    document = ours(
        entry("a", "groq/x", weight=9),
        entry("a", "groq/y"),
        entry("b", "groq/x", weight=1),
        entry("b", "groq/y", weight=9),
        entry("c", "groq/x", weight=5),
    )

    def weight(target):
        provider, model = target.split("/")
        return document["providers"][provider].get("models", {}).get(model, {}).get("weight")

    weights = {name: list(map(weight, route["targets"])) for name, route in document["routes"].items()}
    assert weights == {"a": [9, 0], "b": [1, 9], "c": [None]}
    assert document["providers"]["groq-2"]["api_key_env"] == "GROQ_API_KEY"


def test_fallbacks_lead_on_and_the_default_is_for_groups_without(ours):
    rules = {"fallbacks": [{"a": ["b", "d"]}, {"b": ["c", "a"]}], "default_fallbacks": ["e"]}
    routes = ours(*map(entry, "abcde"), router_settings=rules, litellm_settings={"fallbacks": [{"c": ["d"]}]})
    assert routes["routes"]["a"]["fallbacks"] == ["groq/b", "groq/c", "groq/d"]
    assert routes["routes"]["c"]["fallbacks"] == ["groq/e"]


def test_an_alias_goes_before_a_group_of_its_name(ours):
    routes = ours(entry("a"), entry("b"), router_settings={"model_group_alias": {"a": "b"}})["routes"]
    assert routes["a"]["targets"] == ["groq/b"]


@pytest.mark.parametrize(
    ("params", "settings", "expected"),
    [
        ({}, {}, {"retries": 2}),
        ({"num_retries": 0}, {"num_retries": 3}, {}),
        ({}, {"request_timeout": 9}, {"retries": 2, "timeouts": {"first_token": "9s", "stall": "9s"}}),
        (
            {"timeout": 400},
            {"request_timeout": 9, "num_retries": 1},
            {"retries": 1, "timeouts": {"first_token": "400s", "stall": "400s", "total": "800s"}},
        ),
        ({"reasoning_effort": "low"}, {"num_retries": 0}, {"output": {"reasoning_effort": "low"}}),
        ({}, {"cache": True}, {"retries": 2, "cache": {"ttl": "60s"}}),
        ({}, {"cache": True, "cache_params": {"type": "local"}}, {"retries": 2, "cache": {"ttl": "600s"}}),
        ({}, {"cache": True, "cache_params": {"supported_call_types": ["aembedding"]}}, {"retries": 2}),
    ],
)
def test_retries_timeouts_and_caching(ours, params, settings, expected):
    route = ours(entry("a", **params), litellm_settings=settings)["routes"]["a"]
    assert route == {"targets": ["groq/a"], **expected}


def test_a_fallback_group_that_shared_its_load_is_listed(toml):
    rules = {"fallbacks": [{"a": ["b"]}]}
    assert "share no load" in toml(entry("a"), entry("b"), entry("b", "groq/c"), router_settings=rules)
