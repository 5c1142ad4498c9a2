import asyncio
import json

from msgspec.structs import replace

from headstart.cli.advise import advise
from headstart.config.load import load_config
from headstart.ledger.writer import Ledger
from headstart.pricing.prices import PriceBook
from headstart.storage.database import Database
from tests.insight.advice.apps import HANDBOOK, app, recorded
from tests.support.gateway import ask, headstart, write_config


def stored(folder, toml, calls):
    async def store():
        async with Database(config := load_config(file)) as database:
            ledger = Ledger(config, database, PriceBook(config))
            for call in calls:
                ledger.record(call)
            await ledger.close()

    file = write_config(folder, toml)
    asyncio.run(store())
    return file


async def test_its_lines_make_a_running_gateway_hit_its_cache(gateway, simulated, tmp_path):
    provider = await simulated(ttft=0.06)
    before = await gateway(provider.toml())
    for _ in range(25):
        await before.chat(ask("sim/m", stream=True))
    await before.stop()

    printed = json.loads(headstart("advise", "--json", "--config", tmp_path / "headstart.toml").stdout)
    first = next(advice for advice in printed["advice"] if advice["lever"] == "cache")
    after = await gateway(f"{provider.toml()}{first['table']}\n{first['config']}")
    answers = [await after.chat(ask("sim/m")) for _ in range(2)]

    assert (first["route"], first["extra_cost_usd"]) == ("sim/m", None)
    assert [answer.headers["x-headstart-cache"] for answer in answers] == ["miss", "hit"]


def test_the_text_has_the_bottleneck_and_the_lines_and_needs_no_keys(tmp_path, capsys):
    scenario = app(model={"reply": 900})
    calls = recorded(scenario)
    calls[0].app_phases = {"\x1b[2J[red]": 5000}
    toml = scenario.toml().replace("models.m", 'api_key_env = "NOT_SET"\nmodels.m')

    advise(config=stored(tmp_path, toml, calls))
    text = capsys.readouterr().out

    assert "Bottleneck: generation" in text
    assert "[routes.app]\n     max_tokens = 450\n" in text
    assert "\ufffd[2J[red]" in text


def test_background_calls_are_left_out(tmp_path, capsys):
    scenario = app(model={"reply": 900})
    calls = recorded(scenario)
    for call in calls[5:]:
        call.background = True

    advise(config=stored(tmp_path, scenario.toml(), calls), json=True)
    printed = json.loads(capsys.readouterr().out)

    assert printed["advice"] == []
    assert (printed["routes"][0]["calls"], printed["routes"][0]["status"]) == (5, "too_little_data")


def test_a_mistyped_route_is_named_as_such(tmp_path, capsys):
    advise(config=stored(tmp_path, app().toml(), []), route="ap")
    assert "No route or recorded call is named 'ap'; did you mean 'app'?" in capsys.readouterr().out


def test_a_batch_job_does_not_bury_the_clients_calls(tmp_path, capsys):
    scenario = app(model={"reply": 900})
    calls = recorded(scenario)
    job = [replace(calls[-1], id=f"line-{n}", time=calls[-1].time + 1, background=True) for n in range(1100)]

    advise(config=stored(tmp_path, scenario.toml(), calls + job), json=True)

    assert json.loads(capsys.readouterr().out)["routes"][0]["calls"] == len(calls)


def test_one_route_gets_the_same_advice_alone_as_among_the_others(tmp_path, capsys):
    long = app(api="messages", system=HANDBOOK, lines="prefix_cache = false")
    short = recorded(app(api="messages", named=False), count=3)
    config = stored(tmp_path, long.toml(), recorded(long) + short)

    advise(config=config, json=True)
    among = json.loads(capsys.readouterr().out)
    advise(config=config, json=True, route="app")
    alone = json.loads(capsys.readouterr().out)

    assert alone["advice"] == among["advice"] != []
    assert [route["route"] for route in alone["routes"]] == ["app"]


def test_calls_of_a_route_that_is_gone_get_no_lines(tmp_path, capsys):
    advise(config=stored(tmp_path, "", recorded(app(model={"reply": 900}))))

    assert "no such route" in capsys.readouterr().out


def test_an_empty_ledger_says_what_to_do(tmp_path, capsys):
    advise(config=write_config(tmp_path, ""))

    assert "headstart serve" in capsys.readouterr().out
