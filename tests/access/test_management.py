"""Changing keys, their expiry and renewing limits, and what may not slip past a spend limit."""

import json
import time
from datetime import UTC, datetime

import pytest

from headstart.access.keys import DAY
from headstart.testing import Model
from tests.support.gateway import ask, headstart, write_config
from tests.support.keys import PRICED, make_key
from tests.support.waiting import eventually

TEN_CENTS = ask("sim/m", max_tokens=10)


async def manage(gw, method, path, admin, body=None):
    async with gw.http.request(method, f"/api/keys{path}", json=body, headers=admin) as response:
        return response.status, await response.json()


async def spend_all(gw, key, name):
    """The calls that pass, one after another, and the refusal that ends them."""
    passed, before = 0, gw.core.keys.named(name).spent
    while (response := await gw.chat(TEN_CENTS, headers=key)).status == 200:
        passed += 1
        await eventually(lambda due=before + passed / 10 - 1e-6: gw.core.keys.named(name).spent > due)
    await gw.core.keys.refresh()
    return passed, (await response.json())["error"]["message"]


async def test_a_key_is_made_changed_expired_and_revoked_over_http(gateway, simulated):
    gw = await gateway((await simulated()).toml("sim"))
    admin = await make_key(gw, "ops", admin=True)
    status, made = await manage(gw, "POST", "", admin, {"name": "app", "routes": ["other"], "expires": "30d"})
    assert status == 201 and made["expires"] == pytest.approx(time.time() + 30 * DAY, abs=60)
    key = {"authorization": f"Bearer {made['key']}"}
    assert (await manage(gw, "PATCH", "/app", key, {"admin": True}))[0] == 403

    for change, expected in [
        ({"rpm": 9}, 403),
        ({"routes": []}, 200),
        ({"routes": ["other"]}, 403),
        ({"routes": None}, 200),
        ({"expires": "2020-01-01"}, 401),
        ({"expires": None}, 200),
    ]:
        assert (await manage(gw, "PATCH", "/app", admin, change))[0] == 200
        assert (await gw.chat(ask("sim/m"), headers=key)).status == expected
    assert (await manage(gw, "DELETE", "/app", admin))[1]["revoked"]
    assert (await gw.chat(ask("sim/m"), headers=key)).status == 401
    _, listed = await manage(gw, "GET", "", admin)
    assert [(each["name"], each["rpm"]) for each in listed["keys"]] == [("ops", None), ("app", 9)]
    assert "digest" not in json.dumps(listed) and made["key"] not in json.dumps(listed)

    for method, path, body, status, cause in [
        ("POST", "", {"name": "app"}, 409, "is taken"),
        ("POST", "", {"name": ["x"]}, 400, "name is up to"),
        ("POST", "", {"name": "x", "spent": -5}, 400, "unknown field `spent`"),
        ("PATCH", "/ops", {"daily_limit": -1}, 400, "daily_limit"),
        ("PATCH", "/ops", {"expires": "soon"}, 400, "a duration such as"),
        ("PATCH", "/ops", {}, 400, "name what to change"),
        ("PATCH", "/app", {"rpm": 1}, 400, "revoked"),
        ("GET", "/opz%00", None, 404, "no key"),
    ]:
        got, reply = await manage(gw, method, path, admin, body)
        assert got == status and cause in reply["error"]["message"]


def test_the_command_updates_only_what_it_names(tmp_path):
    config = ["--config", write_config(tmp_path, "")]
    headstart("keys", "create", "app", "--admin", "--rpm", 5, "--tpm", 9, "--expires", "2030-01-31", *config)
    changes = ["--rpm", "none", "--daily-limit", 2.5, "--no-admin"]
    key = json.loads(headstart("keys", "update", "app", *changes, "--json", *config).stdout)
    assert [key[field] for field in ("admin", "rpm", "tpm", "daily_limit")] == [False, None, 9, 2.5]
    assert key["expires"] == datetime(2030, 1, 31, tzinfo=UTC).timestamp()


async def test_daily_and_monthly_limits_renew(gateway, simulated, monkeypatch):
    real, shift = time.time, datetime(2031, 1, 29, 12, tzinfo=UTC).timestamp() - time.time()
    monkeypatch.setattr(time, "time", lambda: real() + shift)
    gw = await gateway((await simulated(reply=10)).toml("sim") + PRICED)
    key = await make_key(gw, "app", daily_limit=0.2, monthly_limit=0.5, spend_limit=0.8)
    for calls, limit in [
        (2, "$0.2 a day"),
        (2, "$0.2 a day"),
        (1, "$0.5 a month"),
        (2, "$0.2 a day"),
        (1, "$0.8;"),
    ]:
        passed, refusal = await spend_all(gw, key, "app")
        assert passed == calls and limit in refusal
        shift += DAY


async def test_a_target_with_no_price_is_passed_over_for_a_key_with_a_spend_limit(gateway, simulated):
    provider = await simulated(reply=10)
    gw = await gateway(
        f'{provider.toml("sim")}{PRICED}[routes.r]\ntargets = ["sim/free", "sim/m"]\npick = "in-order"'
    )
    limited, free = await make_key(gw, "app", monthly_limit=1), await make_key(gw, "other")
    body = ask("r", max_tokens=10)
    replies = [await gw.chat(body, headers=key) for key in (limited, free)]
    assert [reply.headers["x-headstart-target"] for reply in replies] == ["sim/m", "sim/free"]
    refused = await gw.chat(ask("sim/free"), headers=limited)
    assert refused.status == 403 and "needs `prices`" in await refused.text()


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"max_completion_tokens": "8000", "max_tokens": 5}, 429),
        ({"max_tokens": 50, "n": "8"}, 429),
        ({"max_tokens": 50, "N": " 8.0 "}, 429),
        ({"max_tokens": 5, "n_predict": -1}, 429),
        ({"max_tokens": "0.5"}, 429),
        ({"max_tokens": 50, "best_of": 8}, 429),
        ({"max_tokens": 5, "n": [8]}, 400),
        ({"max_tokens": 5, "n": "eight"}, 400),
        ({"max_tokens": "50", "n": None}, 200),
    ],
)
async def test_a_limit_counts_however_it_is_written(gateway, simulated, fields, status):
    gw = await gateway((await simulated(Model(reply=1))).toml("sim") + PRICED)
    key = await make_key(gw, "app", spend_limit=1)
    assert (await gw.chat(ask("sim/m", **fields), headers=key)).status == status
