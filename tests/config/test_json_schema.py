"""The JSON Schema takes what the gateway takes, and catches what it refuses."""

import json
import tomllib

import pytest
from jsonschema import Draft7Validator

from headstart.config.json_schema import json_schema
from headstart.config.load import parse_config
from headstart.core.errors import UserError
from tests.support.gateway import headstart
from tests.test_docs import PAGES, ROOT, blocks

ROUTE = '[routes.r]\ntargets = ["a/m"]\n'


def test_the_command_prints_a_valid_schema():
    Draft7Validator.check_schema(json.loads(headstart("schema").stdout))


def test_every_sample_of_the_manual_fits_it():
    samples = [block for page in PAGES for block in blocks(page, "toml") if "model_providers" not in block]
    samples += [ROUTE + 'budget = "chat"\nrace = false', 'alerts.webhook = "${HOOK}"']
    samples += [ROUTE + 'budget = "${B}"', 'server.log_level = "${L}"', 'providers.a.api_version = "${V}"']
    samples += [(ROOT / "tests/release/fixtures/every_key.toml").read_text()]
    for sample in samples:
        Draft7Validator(json_schema()).validate(tomllib.loads(sample))


@pytest.mark.parametrize(
    "toml",
    [
        "[route.r]",
        "[routes.r]",
        'file = "a"',
        ROUTE + 'pick = "fast"',
        ROUTE + "budget = { ttft_p95 = 500 }",
        ROUTE + 'budget = { ttft_p95 = "500" }',
        ROUTE + 'budget = "quick"',
        ROUTE + "race = 1",
        'providers.a.api_version = "2025 03"',
        'server.max_body = "32 megabytes"',
        'providers.a.base_url = "localhost:8000"',
    ],
)
def test_it_refuses_what_the_gateway_does(toml):
    with pytest.raises(UserError):
        parse_config(toml)
    assert not Draft7Validator(json_schema()).is_valid(tomllib.loads(toml))


def test_a_typo_in_a_table_that_has_a_short_form_is_named():
    [error] = Draft7Validator(json_schema()).iter_errors(tomllib.loads(ROUTE + 'budget.ttft_p59 = "1s"'))
    assert error.validator == "additionalProperties" and "ttft_p59" in error.message


def test_the_published_copy_is_current():
    published = json.loads((ROOT / "docs/headstart.schema.json").read_text())
    assert published == json_schema(), "run: headstart schema > docs/headstart.schema.json"
