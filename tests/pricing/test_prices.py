import re
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headstart.config.load import parse_config
from headstart.core.events import Usage
from headstart.pricing.prices import PriceBook
from tests.ledger.records import BOX, attempt, call, lost

counts = st.integers(0, 150_000)


def settled(*attempts, toml=BOX, **fields):
    record = call(*attempts, **fields)
    PriceBook(parse_config(toml)).settle(record)
    return record


@pytest.mark.parametrize(
    ("target", "listed_as"),
    [
        ("anthropic/claude-sonnet-4-5", "anthropic"),  # dearer above 200,000 tokens
        ("openai/gpt-4o-mini", "openai"),
        ("gemini/gemini-2.5-pro", "google"),
        ("deepseek/deepseek-chat", "deepseek"),  # cheaper at night
        ("groq/llama-3.3-70b-versatile", "groq"),
    ],
)
@given(counts, counts, counts, counts, counts, st.integers(0, 23))
def test_published_prices_match_the_librarys_own_sum(target, listed_as, fresh, read, short, long, out, hour):
    written = short + long
    when = datetime(2025, 10, 20, hour, 10, tzinfo=UTC)
    ours = settled(
        attempt(target, usage=Usage(fresh + read + written, read, written, long, out)), time=when.timestamp()
    )
    usage = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=long,
        output_tokens=out,
    )
    theirs = genai_prices.calc_price(usage, ours.model, provider_id=listed_as, genai_request_timestamp=when)
    assert ours.cost_usd == pytest.approx(float(theirs.total_price))


def test_the_files_price_beats_the_published_one():
    toml = "[providers.openai.models.gpt-4o]\nprices = { input = 1, output = 2 }"
    assert settled(attempt("openai/gpt-4o"), toml=toml).cost_usd == pytest.approx(0.0012)


def test_a_renamed_provider_is_priced_by_its_kind():
    renamed = settled(attempt("eu/gpt-4o"), toml='[providers.eu]\nkind = "openai"')
    assert renamed.cost_usd == settled(attempt("openai/gpt-4o")).cost_usd > 0


@pytest.mark.parametrize("target", ["box/gpt-4o", "openai/no-such-model", "vllm/llama"])
def test_an_unknown_price_is_not_zero(target):
    assert settled(attempt(target), lost()).cost_usd is None


def test_local_models_cache_hits_and_refusals_are_free():
    refused = attempt("box/unpriced", outcome="error", usage=Usage(), first_token_ms=None)
    assert settled(attempt("local/default")).cost_usd == 0
    assert settled(attempts=[], cache="hit").cost_usd == 0
    assert settled(refused, attempt()).cost_usd == pytest.approx(0.0012)


def test_more_cached_tokens_than_input_tokens_is_no_refund():
    assert settled(attempt(usage=Usage(228, 366))).cost_usd == pytest.approx(0.000366)


def test_a_loser_is_in_the_cost_and_marked():
    record = settled(lost(), attempt(role="hedge"))
    assert (record.cost_usd, record.loser_cost_usd) == pytest.approx((0.0112, 0.01))
    assert record.cost_estimated
    assert not settled().cost_estimated


def test_cost_never_waits_for_the_price_list():
    prices = PriceBook(parse_config(""))
    assert prices.cost("openai/gpt-4o", Usage(1000)) is None
    prices.load(["openai/gpt-4o"])
    assert prices.cost("openai/gpt-4o", Usage(1000)) > 0


@pytest.mark.parametrize(
    ("target", "like", "times"),
    [
        ("eu/claude-sonnet-5-5", "vertex/claude-sonnet-5-5", 1.1),
        ("eu/gemini-3.8-flash", "vertex/gemini-3.8-flash", 1),
        ("gemini/models/gemini-3.8-flash", "gemini/gemini-3.8-flash", 1),
        (
            "bedrock/arn:aws:bedrock:us-east-1:000000000000:inference-profile/us.anthropic.claude-sonnet-5-5",
            "bedrock/us.anthropic.claude-sonnet-5-5",
            1,
        ),
    ],
)
def test_a_price_follows_the_region_and_not_the_spelling(target, like, times):
    book = PriceBook(parse_config('[providers.eu]\nkind = "vertex"\nregion = "europe-west1"\nproject = "p"'))
    book.load([target, like])
    usage = Usage(input_tokens=1000, output_tokens=100)
    assert book.cost(target, usage) == pytest.approx(times * book.cost(like, usage))


@pytest.mark.parametrize(
    ("table", "environ"),
    [
        ("", {"GOOGLE_CLOUD_LOCATION": "us-east5"}),
        ("", {"CLOUD_ML_REGION": "eu"}),
        ('base_url = "http://127.0.0.1:1/v1/projects/p/locations/us-east5"', {}),
    ],
)
def test_a_region_costs_more_wherever_it_is_named(table, environ):
    target, usage = "vertex/claude-sonnet-5-5", Usage(input_tokens=1000, output_tokens=100)
    regional = PriceBook(parse_config(f"[providers.vertex]\n{table}"), environ)
    anywhere = PriceBook(parse_config(""), {})
    for book in (regional, anywhere):
        book.load([target])
    assert regional.cost(target, usage) == pytest.approx(1.1 * anywhere.cost(target, usage))


def test_one_module_imports_the_price_list():
    """It loads on threads, and two that enter the package by different modules can deadlock."""
    importing = re.compile(r"^\s*(from|import) genai_prices", re.MULTILINE)
    files = Path(__file__).parents[2].glob("src/**/*.py")
    assert [file.name for file in files if importing.search(file.read_text())] == ["published.py"]
