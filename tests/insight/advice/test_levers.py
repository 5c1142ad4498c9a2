from dataclasses import replace

import msgspec
import pytest

from benchmarks.insight.advice import in_virtual_time
from headstart.config.load import parse_config
from headstart.insight.advice.advisor import make_advice
from headstart.testing import Model, PrefixCache
from tests.insight.advice.apps import HANDBOOK, advised, app, levers, question, recorded

STALLS = {"ttft": lambda call, random: 0.1 + 3 * (random.random() < 0.15)}


def test_a_healthy_route_has_nothing_to_gain():
    result = advised(app())

    assert (result.advice, result.findings) == ([], [])
    assert result.routes[0].status == "nothing_to_gain"
    assert result.message.startswith("Nothing to gain")


def test_too_little_data_says_how_many_calls_are_missing():
    scenario = app(lambda random: ["Always the same?"])

    result = advised(scenario, recorded(scenario, count=7))

    assert result.advice == []
    assert "Send 13 more" in result.message


def test_a_route_whose_calls_all_hung_is_not_asked_for_more_of_them():
    scenario = app()
    calls = [msgspec.structs.replace(call, outcome="cancelled") for call in recorded(scenario, count=25)]

    result = advised(scenario, calls)

    assert result.routes[0].calls == 25 and result.message.startswith("No call was answered")


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_a_bare_model_gets_a_route_that_shadows_it(api):
    scenario = app(lambda random: ["Always the same?"], api=api, named=False)

    [advice] = advised(scenario).advice
    pasted = parse_config(scenario.toml(advice=msgspec.to_builtins(advice)))

    assert advice.new_route
    assert pasted.routes["sim/m"].targets == ("sim/m",)
    assert pasted.routes["sim/m"].cache


def test_prompts_of_one_size_give_an_estimate_and_say_so():
    scenario = app(api="messages", system=HANDBOOK, lines="prefix_cache = false")

    [advice] = advised(scenario).advice

    assert (advice.lever, advice.estimated) == ("prefix_cache", True)
    assert "assumed" in advice.why
    assert advice.extra_cost_usd < 0


def test_another_route_of_the_same_target_shows_its_rate_of_reading():
    long = app(api="messages", system=HANDBOOK, lines="prefix_cache = false")
    short = app(api="messages", named=False)

    calls = {"app": recorded(long), "sim/m": recorded(short, count=3)}
    [advice] = make_advice(parse_config(long.toml()), calls).advice

    assert not advice.estimated
    assert advice.predicted_ms == pytest.approx(123, rel=0.05)


def test_a_server_that_takes_no_hints_gets_a_finding_and_no_lever():
    result = advised(app(system=HANDBOOK, lines="prefix_cache = false"))

    assert result.advice == []
    assert [finding.kind for finding in result.findings] == ["uncached_prefix"]


def test_a_prefix_that_is_cached_already_gains_nothing():
    result = advised(app(system=HANDBOOK, model={"prefix_cache": PrefixCache()}, named=False))

    assert (result.advice, result.findings) == ([], [])


def test_calls_from_before_a_lever_was_switched_on_are_left_out():
    before = app(lambda random: ["Always the same?"])
    after = replace(before, lines="cache = {}")

    result = advised(after, recorded(before) + recorded(after, count=30))

    assert levers(advised(before))[0] == "cache"
    assert result.advice == []
    assert result.routes[0].calls == 30


def test_repeats_by_different_callers_are_not_hits():
    scenario = app(lambda random: ["Always the same?"])
    calls = recorded(scenario)
    for number, call in enumerate(calls):
        call.caller = f"key-{number}"

    assert advised(scenario, calls).advice == []


def test_a_cache_that_helps_a_minority_is_advised_with_no_gain_at_p95():
    [advice] = advised(app(lambda random: question(random) if random.random() < 0.6 else ["Hours?"])).advice

    assert advice.lever == "cache"
    assert advice.gain_ms < 1
    assert 0.2 < advice.calls_helped < 0.5


def test_calls_with_tools_are_spared_by_the_cap_so_it_is_not_advised():
    scenario, tool = app(model={"reply": 900}), {"type": "function", "function": {"name": "search"}}

    with_tools = recorded(scenario, edit=lambda number, body: body.update(tools=[tool]))

    assert levers(advised(scenario)) == ["max_tokens"]
    assert advised(scenario, with_tools).advice == []


def test_a_cap_that_cuts_nothing_may_be_lowered_but_one_that_cuts_is_left_alone():
    scenario = app(model={"reply": 900})

    assert levers(advised(replace(scenario, lines="max_tokens = 4000"))) == ["max_tokens"]
    assert levers(advised(replace(scenario, lines="max_tokens = 800"))) == []


def test_a_few_questions_asked_all_the_time_are_cached_before_answers_are_cut():
    """Filling the cache takes over 5% of so short a sample, which hides its gain at p95."""
    scenario = app(lambda random: [f"Question {random.randrange(4)}?"], model={"reply": 900})

    cache, cap = advised(scenario).advice

    assert (cache.lever, cap.lever) == ("cache", "max_tokens")
    assert cache.gain_ms < 1 and "after that, p95 is 1.0ms" in cache.why


def test_a_tail_that_is_never_waited_out_is_still_seen():
    scenario = app(model=STALLS, lines='timeouts = { first_token = "1s" }')
    calls = recorded(scenario)

    [advice] = advised(scenario, calls).advice

    assert max(call.total_ms for call in calls if call.outcome == "ok") < 200
    assert (advice.lever, advice.current_ms) == ("race", pytest.approx(1000))


def test_a_missed_objective_gets_the_levers_that_bear_on_it():
    scenario = app(model=STALLS | {"reply": 3000})
    budgeted = replace(scenario, lines='budget = { ttft_p95 = "1s" }')

    assert levers(advised(scenario)) == ["max_tokens", "race"]
    assert levers(advised(budgeted)) == ["budget"]  # cutting answers brings no first token sooner
    assert "max_tokens" in levers(advised(replace(scenario, lines='budget = { total_p95 = "1s" }')))


def test_a_lone_target_with_few_slots_is_not_raced_against_itself():
    scenario = app(model=STALLS)
    limited = parse_config(scenario.toml().replace("models.m", "max_concurrency = 2\nmodels.m"))

    assert levers(advised(scenario)) == ["race"]
    assert make_advice(limited, {"app": recorded(scenario)}).advice == []


def test_attempts_that_lost_a_race_count_against_their_target():
    """The backup wins only when it is quick, so its answers alone would make it the faster target."""
    erratic = Model(ttft=lambda call, random: random.choice([0.01, 5]), speed=100)
    lines = 'pick = "in-order"\nrace = { head_start = "100ms" }'
    scenario = app(model={"ttft": 0.5}, others={"erratic": erratic}, lines=lines)

    assert advised(scenario).advice == []


def test_a_faster_second_target_is_advised_where_the_route_goes_in_order():
    scenario = app(
        model={"ttft": 0.9}, others={"quick": Model(ttft=0.2, speed=100)}, lines='pick = "in-order"'
    )
    elsewhere = recorded(scenario, count=12, edit=lambda number, body: body.update(model="sim/quick"))

    result = make_advice(parse_config(scenario.toml()), {"app": recorded(scenario), "sim/quick": elsewhere})

    assert levers(result)[0] == "pick"
    assert result.advice[0].predicted_ms == pytest.approx(200, rel=0.05)


def test_the_context_budget_leaves_room_for_the_longest_system_prompt():
    scenario = app(lambda random: [question(random, 300)[0] for _ in range(random.randrange(11, 41, 2))])

    def sometimes_long(number, body):
        body["messages"][0]["content"] = HANDBOOK if number == 7 else "Be kind."

    [advice] = advised(scenario, recorded(scenario, edit=sometimes_long)).advice
    fitted = recorded(replace(scenario, lines=advice.config), edit=sometimes_long)

    assert {call.outcome for call in fitted} == {"ok"}


@pytest.mark.parametrize(("messages", "tokens"), [(20, 400), (10, 1000), (4, 2000)])
def test_the_prediction_for_long_turns_allows_for_their_being_dropped_whole(messages, tokens):
    def turns(random):
        count = 2 * random.randint(messages // 4, messages // 2)
        return [question(random, tokens)[0] for _ in range(count)] + question(random)

    scenario = replace(app(turns, model={"ttft": 0.01}), lever="context")

    assert in_virtual_time(scenario, seed=0, count=30).held


@pytest.mark.parametrize("text", ["```python\n" + "x = f(x)\n" * 1000 + "```", "word " * 2000], ids=len)
def test_following_the_advice_on_context_fails_no_call_that_cannot_be_compressed(text):
    scenario = app(lambda random: [f"Review {random.getrandbits(40)}:\n{text}"])
    [advice] = advised(scenario, recorded(scenario, 20)).advice

    def followed(lines):
        changed = replace(scenario, lines=lines)
        calls = recorded(changed, 3)
        return {call.outcome for call in calls}, [each.message for each in advised(changed, calls).findings]

    assert advice.estimated and "gains nothing" in advice.why
    outcomes, [finding] = followed(advice.config)
    assert outcomes == {"ok"} and "Only the application can shorten" in finding
    outcomes, [finding] = followed(advice.config.replace(', overflow = "send"', ""))
    assert outcomes == {"error"} and finding.startswith("100% of calls are refused")
