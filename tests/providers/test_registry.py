import pytest

from headstart.config.load import parse_config
from headstart.core.errors import UnknownModel, UserError
from headstart.providers.registry import Registry

BOX = """
[providers.box]
base_url = "http://127.0.0.1:1/v1"
max_concurrency = 8
[providers.box.models.big]
window = 1000
max_concurrency = 2
"""


def registry(toml="", **environ):
    return Registry(parse_config(toml), environ)


@pytest.mark.parametrize(
    ("asked", "target", "model"),
    [
        ("gpt-4o-mini", "openai/gpt-4o-mini", "gpt-4o-mini"),
        ("groq/openai/gpt-oss-20b", "groq/openai/gpt-oss-20b", "openai/gpt-oss-20b"),
        ("big", "box/big", "big"),
        ("local", "local", "default"),
        ("local/default", "local", "default"),
    ],
)
def test_names(asked, target, model):
    found = registry(BOX, OPENAI_API_KEY="a", GROQ_API_KEY="b").target(asked)
    assert (found.name, found.model) == (target, model)


@pytest.mark.parametrize(
    ("asked", "hint"),
    [
        ("claude-haiku-4-5", "set ANTHROPIC_API_KEY"),
        ("groq/x", "set GROQ_API_KEY"),
        ("bxo/small", "'box/small'"),
        ("locl", "'local'"),
        ("local/other", "local"),
        ("box/a\r\nb", "printable"),
    ],
)
def test_an_unknown_model_comes_with_its_hint(asked, hint):
    with pytest.raises(UnknownModel, match=hint):
        registry(BOX).target(asked)


ALIASES = """
[providers.any]
base_url = "http://127.0.0.1:2"
aliases = { "*" = "*" }
[providers.us]
base_url = "http://127.0.0.1:3"
aliases = { "corp.a/*" = "us.*-v1" }
"""


@pytest.mark.parametrize(
    ("asked", "target"),
    [
        ("meta/llama", "any/meta/llama"),
        ("gpt-4o", "any/gpt-4o"),
        ("corp.a/m", "us/us.m-v1"),
        ("corp-a/m", "any/corp-a/m"),
        ("big", "box/big"),
        ("openai/gpt-4o", "any/openai/gpt-4o"),
        ("groq/m", "groq/m"),
        ("local", "local"),
    ],
)
def test_the_longest_alias_takes_a_name_that_is_not_spelt_out(asked, target):
    known = registry(BOX + ALIASES + '[routes.r]\ntargets = ["groq/m"]', OPENAI_API_KEY="a", GROQ_API_KEY="b")
    assert known.target(asked).name == known.target(target).name == target


def test_an_alias_has_one_star_on_each_side():
    with pytest.raises(UserError, match=r"providers\.any: aliases: write one \*"):
        registry(ALIASES.replace('"*" = "*"', '"*" = "m"'))


def test_a_models_own_settings_go_before_its_providers():
    big, other = map(registry(BOX).target, ["box/big", "box/other"])
    assert (big.settings.window, big.settings.max_concurrency, other.settings.max_concurrency) == (1000, 2, 8)


async def test_a_vendors_key_is_not_lent_to_another_server_of_its_kind():
    providers = registry(
        '[providers.mine]\nkind = "openai"\nbase_url = "http://127.0.0.1:1"', OPENAI_API_KEY="k"
    )
    credentials = providers.target("mine/m").provider.credentials
    assert not (await credentials.authorize("POST", "http://127.0.0.1:1", b"")).headers


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(UserError, match=r"providers\.openai\.api_key_env") as refusal:
        registry('[providers.openai]\napi_key_env = "sk-secret"')
    assert "sk-secret" not in str(refusal.value)
