"""The dashboard in real Chromium, by real key presses and clicks. Each test keeps to routes of its own."""

import random
import re
import tomllib
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

from headstart.access import table
from headstart.bench import report
from headstart.config.load import load_config
from headstart.core.events import Usage
from headstart.core.notes import RoutingNote
from tests.bench.test_report import CONTEST
from tests.ledger.records import BOX, attempt, call, hung, lost, refused, write
from tests.server.admin.site import CROWD, DESKTOP, PHONE, open_site, started
from tests.support.clock import steady_time
from tests.support.gateway import ask
from tests.support.keys import make_key

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=alert(1)>"
REASONING_THEN_TOOLS = "deepseek/chat_sse_streaming_reasoner_parallel_tool_turn_leads_with_reasoni_1b0b.json"
TOOLS_ALONE = "openai/responses_sse_openai_gpt_5_multi_tool_streaming_14b6.json"

slow = pytest.mark.slow
at_both_sizes = pytest.mark.parametrize(
    "size", [pytest.param(DESKTOP, id="desktop"), pytest.param(PHONE, id="phone", marks=slow)]
)

# Whatever a reader would have to scroll sideways for, or that is cut short with an ellipsis.
OUT_OF_SIGHT = """() => [...document.querySelectorAll("main *, dialog *, header *")]
    .filter((each) => each.checkVisibility() && !each.closest(".uplot, select, svg"))
    .filter((each) => each.getBoundingClientRect().right > 390.5
        || (each.matches("td, .name") && each.scrollWidth > each.clientWidth + 2 && each.clientWidth))
    .map((each) => each.outerHTML.slice(0, 120))"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    with steady_time():
        async with open_site(tmp_path_factory.mktemp("site")) as opened:
            yield opened


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def figure(within, name):
    return within.locator(f".stats div:has(dt:text-is('{name}')) dd")


async def milliseconds(locator):
    number, unit = (await locator.inner_text()).split()[-2:]
    return float(number) * {"ms": 1, "s": 1000}[unit]


async def retype(box, text):
    await box.click()
    await box.press("ControlOrMeta+a")
    await box.press("Backspace")
    await box.press_sequentially(text)


async def called(site, body, **options):
    return (await site.gw.chat(body, **options)).headers["x-headstart-call"]


# Signing in


@at_both_sizes
async def test_signing_in_says_what_is_wrong_and_keeps_the_address(site, size, request):
    names = [f"{name}-{request.node.callspec.id}" for name in ("shop", "night")]
    client, admin = await make_key(site.gw, names[0]), await make_key(site.gw, names[1], admin=True)
    client, admin = (headers["authorization"].split()[1] for headers in (client, admin))
    async with site.visit("#overview?route=idle", size, signed_in=False) as page:

        async def enter(key):
            await page.get_by_label("Admin key").press_sequentially(f"{key}\n")

        await enter(client)
        await expect(page.get_by_role("alert")).to_contain_text("needs an admin key")
        await enter(admin)
        await expect(page.locator(".welcome pre")).to_contain_text(
            re.compile('Bearer .*"model":"idle"', re.S)
        )
        await button(page, "Sign out").click()
        await enter(admin)
        await expect(button(page, "Sign out")).to_be_visible()

        await site.gw.core.database.write(
            lambda connection: table.update(connection, names[1], {"revoked": True})
        )
        await site.gw.core.keys.refresh()
        await expect(page.locator(".welcome")).to_be_visible()
        await page.clock.fast_forward(6000)
        await expect(page.get_by_role("alert")).to_contain_text("has been revoked")


@slow
async def test_a_browser_can_still_use_basic_authentication(site):
    credentials = {"http_credentials": {"username": "", "password": site.key}}
    async with site.visit("#calls", DESKTOP | credentials, signed_in=False) as page:
        await link(page, "Use Basic authentication").click()
        await expect(page.get_by_role("search")).to_be_visible()
        await expect(button(page, "Sign out")).to_be_hidden()


# The overview


async def test_every_view_has_an_address_and_a_charts_point_leads_to_its_calls(site):
    await site.record(call(route=MARKUP, ago=20 * 86400), call(route=MARKUP, ago=5 * 86400, ttft_ms=777))
    async with site.visit("") as page:
        await page.get_by_label("Route", exact=True).select_option(MARKUP)
        await page.get_by_label("Time range").select_option("30d")
        await page.reload()
        await expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        await expect(page.locator(".route")).to_contain_text(["2 calls"])

        chart = region(page, "Time to first token").get_by_role("group")
        await chart.click(position={"x": (await chart.bounding_box())["width"] - 40, "y": 60})
        await expect(page.locator("tbody tr")).to_contain_text(["777 ms"])
        await page.go_back()
        await expect(page.get_by_label("Time range")).to_have_value("30d")
        await chart.press("ArrowRight")
        await chart.press("Enter")
        await expect(page.locator("tbody tr")).to_contain_text(["100 ms"])
        assert await page.locator("main img").count() == 0


@slow
async def test_routes_in_trouble_come_first_and_none_is_hidden(site):
    earlier = [call(route="alerting", ago=8 * 3600) for _ in range(900)]
    busy = [call(route=f"box/busy-{number // 3}") for number in range(30)]
    late = [call(route="alerting", ttft_ms=2500) for _ in range(30)]
    await site.record(*earlier, *busy, *late, hung(9000, route="box/hung"))
    await site.gw.core.watch.alerter.review()
    await site.gw.chat(ask("suport"))
    async with site.visit("#overview?range=24h") as page:
        await expect(region(page, "alerting").locator(".pill")).to_have_text("Alert firing")
        states = await page.locator(".route .pill").all_inner_texts()
        assert states[0] in ("Alert firing", "Over budget") and states.index("Failing") < states.index(
            "No budget"
        )
        await expect(page.locator(".banner", has_text="alerting")).to_contain_text(
            re.compile(
                r"When it fired: .* in the 5 min to .* UTC, [\d.]+x what is allowed\.$"
            )  # and no old quote
        )
        await expect(region(page, "box/hung").locator(".pill")).to_have_text("Clients leaving")
        await expect(region(page, "suport")).to_contain_text("100% errors")
        await page.get_by_role("link", name=re.compile("more routes")).click()
        for _ in range(2):  # the second time, the route's page is drawn at once, at its full height
            await region(page, "box/busy-9").get_by_role("link").first.click()
            await expect(region(page, "Spend")).to_be_visible()
            await expect(page.get_by_role("heading", level=1)).to_be_in_viewport()
            await page.go_back()


@slow
async def test_the_phase_card_and_the_chart_agree_on_the_median_and_mark_lower_bounds(site):
    def timed(ms):
        return call(attempt(first_token_ms=ms, duration_ms=ms), route="halves", ttft_ms=ms, total_ms=ms)

    left = [hung(9000, route="halves") for _ in range(10)]
    await site.record(*(timed(ms) for ms in [150] * 52 + [1500] * 40), *left)
    async with site.visit("#overview?route=halves") as page:
        p50, p95, _ = (region(page, "Time to first token").locator(".legend b").nth(at) for at in range(3))
        median = region(page, "Where the time goes").locator(".lanes span > b").first
        assert await milliseconds(median) == pytest.approx(await milliseconds(p50), rel=0.02) == 150
        await expect(p95).to_contain_text("≥")


async def test_a_routes_page_gives_each_targets_health_with_its_reason(site):
    await called(site, ask("failover"))
    async with site.visit("#overview?route=failover") as page:
        locked, quick = (region(page, "Health of targets").get_by_role("listitem").nth(at) for at in (0, 1))
        await expect(locked).to_contain_text(re.compile(r"Bad key.*Reason: bad key \(401\)"))
        await expect(quick).to_contain_text("In service")


@slow
async def test_a_target_that_only_refuses_or_hangs_is_neither_green_nor_ranked_first(site):
    await called(site, ask("limited"))
    broke, silent = attempt(outcome="error", first_token_ms=0.1), lost("box/n", duration_ms=0.1)
    await site.record(call(silent, broke, route="limited", outcome="error"))
    async with site.visit("#overview?route=limited") as page:
        states = region(page, "Health of targets").locator(".pill")
        await expect(states).to_have_text(["Out of quota", "In service", "Failing", "No answers"])
        await expect(page.locator(".targets .name").first).to_have_text("sim/quick")


@slow
async def test_a_routes_page_quotes_its_budget_with_lines_to_copy(site):
    rng = random.Random(0)

    def timed(number):
        ms = 400 * rng.lognormvariate(0, 0.7)
        tried = attempt(f"box/{'mn'[number % 2]}", streamed=True, first_token_ms=ms, duration_ms=ms + 100)
        return call(tried, stream=True, ago=number, ttft_ms=ms, total_ms=ms + 100)

    await site.record(*map(timed, range(400)))
    async with site.visit("#overview?route=support") as page:
        await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        await expect(region(page, "Verdict")).to_contain_text("Over budget")
        quote = region(page, "TTFT p95 against spend")
        today, budget = [await quote.locator(f"svg .{name}").bounding_box() for name in ("today", "budget")]
        assert today["y"] < budget["y"] and await quote.locator("circle.curve").count() > 1
        for card in (quote, region(page, "Advice")):
            await expect(card).to_contain_text("in place of any budget there")
        await button(region(page, "Advice"), "Copy").first.click()
        copied = tomllib.loads(await page.evaluate("navigator.clipboard.readText()"))
        assert copied["routes"]["support"]


@slow
async def test_what_a_budget_planned_and_bought_shows_on_the_route_and_in_the_waterfall(site):
    routing = RoutingNote(plan="box/n, then box/m at 300 ms", hedge_due_ms=300, saved_ms=2000, saved_chance=1)
    hedged = call(lost(), attempt(role="hedge", started_ms=300), route="planned", routing=routing)
    await site.record(hedged)
    async with site.visit("#overview?route=planned") as page:
        await expect(figure(region(page, "What the spending bought"), "Waiting saved")).to_have_text("~2 s")
        await expect(region(page, "What the spending bought")).to_contain_text("had no money for speed")
        await link(page, "Slowest calls").click()
        await page.locator("tbody tr").click()
        await expect(region(page, "Waterfall")).to_contain_text(
            re.compile(f"{routing.plan}.*Hedge due at 300")
        )


@slow
async def test_a_refresh_keeps_the_focus_and_says_when_it_is_paused(site):
    await site.record(call(route="steady"))
    async with site.visit("#calls?route=steady") as page:
        rows, box = page.locator("tbody tr"), page.get_by_label("Call id or session")
        await expect(rows).to_have_count(1)
        await box.press_sequentially("half-typed")
        await rows.first.get_by_role("link").focus()
        await site.record(call(route="steady"))
        await page.clock.fast_forward(6000)
        await expect(rows).to_have_count(2)
        await expect(rows.last.get_by_role("link")).to_be_focused()
        await expect(box).to_have_value("half-typed")

        await page.get_by_role("heading", name="Calls").dblclick(position={"x": 10, "y": 8})
        await expect(page.get_by_role("status")).to_contain_text("paused while text is selected")
        await site.record(call(route="steady"))
        await page.clock.fast_forward(6000)
        await box.click()
        await expect(rows).to_have_count(3)


async def test_with_the_gateway_stopped_no_figure_shows_under_another_name(site, tmp_path):
    async with started(tmp_path, BOX) as gw:
        await write(gw.core.ledger, [call(route="a"), call(route="b"), call(route="c"), call(route="c")])
        async with site.visit("#overview?route=c", PHONE, url=gw.url, signed_in=False) as page:
            await expect(region(page, "Verdict")).to_contain_text("2 calls")
            await page.get_by_label("Route", exact=True).select_option("a")
            await expect(region(page, "Verdict")).to_contain_text("1 call")
            await write(gw.core.ledger, [call(route="d")])
            await page.clock.fast_forward(86_400_000)
            await expect(page.get_by_role("option", name="d", exact=True)).to_be_attached()
            await region(page, "Spend").scroll_into_view_if_needed()
            await gw.stop()
            await page.clock.fast_forward(6000)
            await expect(page.get_by_text("Not updated since")).to_be_in_viewport()
            await page.get_by_label("Route", exact=True).select_option("b")
            await expect(page.locator("main")).to_have_text("Cannot load this: the gateway does not answer")
            await expect(page.locator("main")).to_be_in_viewport()
            await page.get_by_label("Route", exact=True).select_option("c")  # last seen the day before
            await expect(page.locator(".toast")).to_contain_text(re.compile(r"since \w+ \d+, "))


async def test_nothing_is_out_of_sight_on_a_phone(site):
    long = "box/accounts-fireworks-models-llama-v3p1-405b-instruct-deployment"
    calls = [call(attempt(f"{long}-{n}"), route="wide", session=long, ago=n * 3600) for n in range(10)]
    calls.append(call(attempt(usage=Usage(2)), route="wide"))  # a tiny cost has many digits
    calls.append(call(route="wide", session="dated", ago=86400))  # another day's times are longer
    await site.record(
        *calls, call(lost(long, error=MARKUP * 9), route="wide", outcome="error", error="x" * 300)
    )
    async with site.visit("", PHONE) as page:
        for address, last in [
            ("overview?range=24h", "canvas"),
            ("overview?route=wide&range=24h", ".hours"),
            ("calls?route=wide", "tbody"),
            (f"calls?route=wide&call={calls[0].id}", ".waterfall"),
            (f"sessions?name={long}", ".timeline"),
            ("sessions", ".sessions"),
            ("playground", "textarea"),
        ]:
            await page.goto(f"{site.gw.url}/#{address}")
            await expect(page.locator(last).first).to_be_visible()
            assert await page.evaluate(OUT_OF_SIGHT) == [], address


@slow
async def test_a_benchmarks_page_fits_a_phone(site):
    async with await site.browser.new_context(viewport=PHONE["viewport"]) as context:
        page = await context.new_page()
        await page.set_content(report.html(CONTEST))
        hidden = "all => all.map((each) => each.scrollWidth - each.clientWidth)"
        assert set(await page.locator("html, .wide").evaluate_all(hidden)) == {0}


@slow
async def test_the_theme_can_be_switched_and_is_remembered(site):
    background = "getComputedStyle(document.body).backgroundColor"
    async with site.visit("#calls") as page:
        light = await page.evaluate(background)
        await page.get_by_label("Switch between light and dark").click()
        await page.reload()
        await expect(page.locator("nav")).to_be_visible()
        assert await page.evaluate(background) != light


# Calls and sessions


@at_both_sizes
async def test_calls_are_found_by_outcome_and_by_id_over_the_whole_retention(site, size, request):
    route = f"searched-{request.node.callspec.id}"
    broke = attempt("box/n", outcome="error", first_token_ms=None, duration_ms=50)
    odd = {
        "Failed": call(broke, outcome="error", status=502),
        "Client left": call(outcome="cancelled"),
        "Failed over": call(broke, attempt(role="fallback", started_ms=50)),
        "Raced": call(lost(error=MARKUP), attempt(role="hedge", started_ms=300), app_phases={MARKUP: 100}),
    }
    for each in odd.values():
        each.route, each.time = route, each.time - 9 * 86400
    await site.record(*odd.values(), *(call(route=route, ago=number) for number in range(60)))
    async with site.visit(f"#calls?route={route}", size) as page:
        rows = page.locator("tbody tr")
        await link(page, "Next page").click()
        await expect(page.get_by_text("14 calls on this page; no more match")).to_be_visible()
        for outcome in odd:
            await page.get_by_label(outcome, exact=True).click()
            await expect(rows).to_contain_text([re.compile(outcome.lower())])
            await expect(rows).to_have_count(1)
        await page.get_by_label("Failed", exact=True).click()
        await page.get_by_label("Call id or session").press_sequentially(odd["Raced"].id + "\n")
        await rows.get_by_text("raced").click()

        await page.reload()
        dialog = page.get_by_role("dialog")
        await expect(dialog.locator(".waterfall")).to_contain_text(f"App: {MARKUP}")
        loser, winner = [
            await dialog.locator(".track").nth(at).locator("i").first.bounding_box() for at in (-2, -1)
        ]
        assert loser["x"] < winner["x"] < loser["x"] + loser["width"]
        assert await page.locator("main img, dialog img").count() == 0
        await page.keyboard.press("Escape")
        await expect(page).not_to_have_url(re.compile("call="))
        await page.go_back()
        await expect(dialog).to_be_visible()


@slow
async def test_a_waterfall_shows_a_fatal_stall_and_the_parts_of_a_resumed_answer(site):
    resumed = await called(site, ask("resuming", stream=True))
    async with site.visit(f"#call/{await called(site, ask('stalling', stream=True))}") as page:
        assert await milliseconds(figure(page, "Longest gap")) >= 290
        await page.goto(f"{site.gw.url}/#call/{resumed}")
        await expect(region(page, "Waterfall")).to_contain_text(
            re.compile("Part 1: .* from sim/stalling. It stalled.*Part 2: .* from sim/quick")
        )


@at_both_sizes
async def test_stored_text_is_readable_and_a_long_prompt_stays_in_its_box(site, shared, size):
    earlier = {"id": "c", "type": "function", "function": {"name": "locate", "arguments": '{"ip": "::1"}'}}
    messages = [
        {"role": "user", "content": "A line.\n" * 13_000},
        {"role": "assistant", "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "c", "content": MARKUP},
    ]
    target = site.replay(shared / "recordings" / REASONING_THEN_TOOLS)
    name = await called(site, ask(target, messages=messages, stream=True))
    async with site.visit(f"#calls?q={name}", size) as page:
        async with page.expect_response("**/api/search*") as listing:
            await page.reload()
        assert len(await (await listing.value).body()) < 2000
        await page.locator("tbody tr").click()
        await expect(region(page, "Prompt").locator(".tool_call")).to_contain_text(
            'locate{\n  "ip": "::1"\n}'
        )
        await expect(region(page, "Prompt").get_by_text(MARKUP)).to_be_visible()
        await expect(region(page, "Answer").locator(".reasoning")).to_contain_text("weather")
        await expect(region(page, "Answer").locator(".tool_call code")).to_have_text(
            ["get_weather", "get_air_quality"]
        )
        assert await page.get_by_role("dialog").evaluate("dialog => dialog.scrollHeight") < 2500


async def test_a_session_is_one_timeline_with_its_gaps_and_its_cache_warmth(site):
    def turn(second, stop, cached):
        answered = attempt("unpriced/m", stop=stop, usage=Usage(1000, cached_tokens=cached))
        return call(answered, route="agent", session="job/7 ?", time=began + second, total_ms=1000)

    began = call().time // 1 - 60
    free = refused(session="job/7 ?", time=began - 5, background=True)
    await site.record(turn(0, "tool_calls", 0), turn(3, "stop", 900), turn(9, "stop", 0), free)
    async with site.visit("#calls?route=agent") as page:
        await link(page, "session").first.click()
        await expect(page.locator(".timeline tbody tr")).to_contain_text(
            ["10%cold", "In tools2 s20%", "10%90% of 1,000", "With the user5 s50%", "10%cold"]
        )
        await expect(figure(page, "Cost")).to_have_text("unknown")
        await link(page, "All sessions").click()
        await expect(page.locator(".sessions tbody tr")).to_contain_text(["job/7 ?"])


@slow
async def test_what_was_prepared_before_a_sessions_first_call_is_not_drawn_over_it(site):
    def timed(second, **more):
        return call(route="typed", session="typed", time=began + second, ttft_ms=1000, total_ms=1000, **more)

    began = call().time // 1 - 60
    await site.record(timed(-3, background=True), timed(-0.75, background=True), timed(0))
    async with site.visit("#sessions?name=typed") as page:
        bars = page.locator(".timeline .track i")
        await expect(bars).to_have_count(2)
        await expect(region(page, "Where the time went")).to_contain_text(
            re.compile(rf"From .*:{began % 60:02.0f}")
        )
        assert await bars.evaluate_all("all => all.map((bar) => bar.style.width)") == ["25%", "100%"]


# The playground


@at_both_sizes
async def test_the_playground_takes_typing_and_shows_reasoning_and_tool_calls_apart(site, shared, size):
    files = [shared / "recordings" / name for name in (REASONING_THEN_TOOLS, TOOLS_ALONE)]
    reasoner, caller = map(site.replay, files)
    async with site.visit(f"#playground?model={reasoner}", size) as page:
        await page.get_by_label("late", exact=True).click()
        await page.get_by_label("Another target").press_sequentially(caller)
        prompt = page.get_by_label("Prompt", exact=True)
        await retype(prompt, "Two\nlines")
        await prompt.press("ControlOrMeta+Enter")
        await expect(page.locator(".lane .pill.good")).to_have_count(3)
        assert site.provider.received[-1].question == "Two\nlines"
        await expect(region(page, reasoner).locator(".part")).to_contain_text(
            ["Reasoning", "get_weather", "get_air_quality"]
        )
        await expect(region(page, caller).locator(".tool_call code")).to_have_text(["add", "multiply"])
        await expect(page.locator(".lane.first")).to_have_count(1)
        await expect(region(page, "late")).not_to_contain_text("first")
        await link(region(page, "late"), "waterfall").click()
        await expect(page.get_by_role("dialog")).to_contain_text("sim/late")


async def test_many_lanes_run_at_once_and_a_double_click_pays_once(site):
    lanes = ["sim/hung", *CROWD, "quick"]
    async with site.visit("#playground?" + "&".join(f"model={name}" for name in lanes)) as page:
        before = len(site.provider.received)
        await button(page, "Send").dblclick()
        await expect(region(page, "quick")).to_contain_text("Hello there.")
        await expect(page.get_by_text("streaming", exact=True)).to_have_count(len(CROWD))
        await expect(link(page, "waterfall")).to_have_count(1)  # the others have no record yet

        await retype(page.get_by_label("Prompt", exact=True), "")
        await button(page, "Stop").dblclick()
        await expect(page.get_by_text("stopped", exact=True)).to_have_count(len(CROWD) + 1)
        await expect(figure(region(page, "sim/hung"), "TTFT")).to_contain_text("≥")
        await site.provider.until(lambda: not site.provider.open)
        await button(page, "Send").click()
        await expect(page.get_by_role("alert")).to_have_text("Write a prompt first.")
        assert len(site.provider.received) - before == len(lanes)
        await link(region(page, "sim/hung"), "waterfall").click()
        await expect(page.get_by_role("dialog")).to_contain_text("client left")


async def test_the_playground_prepares_while_typing_and_shows_the_difference(site):
    async with site.visit("#playground?model=late") as page:
        await page.get_by_label("Prepare").select_option("answer")
        await retype(page.get_by_label("Prompt", exact=True), "Is it ready?")
        await site.provider.until(
            lambda: any(each.question == "Is it ready?" for each in site.provider.received)
        )
        await site.provider.until(lambda: not site.provider.open)
        await button(page, "Send").click()
        await expect(region(page, "late, prepared")).to_contain_text("sooner than unprepared")
        assert await milliseconds(figure(region(page, "late, unprepared"), "TTFT")) >= 300
        await link(region(page, "late, prepared"), "waterfall").click()
        await expect(region(page, "Waterfall")).to_contain_text(
            "The answer was prepared before the call arrived"
        )


@slow
async def test_a_route_that_a_reload_adds_is_offered(site):
    async with site.visit("#playground") as page:
        await expect(page.get_by_label("idle", exact=True)).to_be_visible()
        file = Path(site.gw.core.config.file)
        file.write_text(file.read_text() + '\n[routes.added]\ntargets = ["sim/quick"]\n')
        await site.gw.core.reload(load_config(file))
        await page.clock.fast_forward(6000)
        await expect(page.get_by_label("added", exact=True)).to_be_visible()
