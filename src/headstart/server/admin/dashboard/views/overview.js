// The first view: budgets, then latency over time, then what explains it. With a route, it is that route's page.

import { address } from "../api.js";
import { card, copyable, h, note, stats, table, whenLoaded } from "../dom.js";
import { alertBanner, alertsCard, routeCards } from "../parts/budgets.js";
import { timeChart } from "../parts/charts.js";
import { phasesCard } from "../parts/phases.js";
import { healthBanner, targetsCard } from "../parts/targets.js";
import { load, loadStatus, paceFor } from "../resources.js";
import { linkTo, param } from "../router.js";
import { count, counted, dollars, duration, NOTHING, percent, percentile, roughly, speed } from "../units.js";
import { routePage } from "./route.js";

/** @type {[Percentile, string][]} */
const PERCENTILE_COLORS = [
  ["p50", "teal"],
  ["p95", "accent"],
  ["p99", "pink"],
];

/** @type {Record<string, string>} */
const LAYERS = {
  exact: "Exact",
  join: "Joined",
  similar: "Similar",
  precomputed: "Precomputed",
  prefix: "Prefix",
};

export function overviewView() {
  const [route, window] = [param("route"), param("range") || "1h"];
  const utc_offset = -60 * new Date().getTimezoneOffset();
  /** @type {Resource<Overview>} */
  const overview = load("api/overview", { window, route, utc_offset }, paceFor(window));
  return whenLoaded(overview, (data) => [
    data.trouble && h("p.banner.warn", `New records are waiting in memory: ${data.trouble}`),
    alertBanner(data.firing),
    route ? routePage(route, window, data) : [healthBanner(), routeCards(data)],
    data.overall.calls || data.overall.background_calls ? figures(data) : welcome(),
    data.alerts.length > 0 && alertsCard(data.alerts),
  ]);
}

/** @param {Overview} data */
const figures = (data) => [
  h(
    ".columns",
    percentilesCard(data, "Time to first token", "ttft_ms", "ttft"),
    percentilesCard(data, "Tokens a second", "tokens_per_second", null),
    percentilesCard(data, "Total time", "total_ms", "total"),
  ),
  targetsCard(data.targets),
  phasesCard(data.phases),
  h(".columns", cachesCard(data.overall), racesCard(data.overall), spendCard(data)),
];

export function welcome() {
  const status = loadStatus().data;
  if (!status) return null;
  const callable = status.models.includes(param("route")) || param("route").includes("/");
  const model = callable ? param("route") : status.example_model;
  const body = JSON.stringify({ model, stream: true, messages: [{ role: "user", content: "Hello!" }] });
  const curl = [
    `curl -N ${address("v1/chat/completions")}`,
    status.key && '-H "authorization: Bearer $HEADSTART_KEY"',
    "-H 'content-type: application/json'",
    `-d '${body.replaceAll("'", "'\\''")}'`,
  ];
  return h(
    "section.card.welcome",
    h("h2", "No calls in this range"),
    h(
      "p",
      ["Set your SDK's base URL to ", h("code", address("v1").href)],
      [", try the ", h("a", { href: linkTo("playground") }, "playground"), ", or run:"],
    ),
    copyable(curl.filter(Boolean).join(" \\\n  ")),
    status.key && note("Set ", h("code", "HEADSTART_KEY"), " to one of the gateway's keys first."),
    model.endsWith("/MODEL") &&
      note("In place of ", h("code", "MODEL"), ", name one of the provider's models."),
    note("Calls show here as they end. For older ones, choose a longer range above."),
  );
}

/**
 * The calls behind each point of a chart; null for a point that has none.
 * @type {(data: Overview, order: string | null) => (string | null)[]}
 */
const linksToCalls = ({ timeline, step }, order) =>
  timeline.map(({ time, calls, cost_usd }) =>
    calls || cost_usd ? linkTo("calls", { range: null, since: time, until: time + step, order }) : null,
  );

/**
 * @param {Overview} data
 * @param {string} title
 * @param {"ttft_ms" | "total_ms" | "tokens_per_second"} measure
 * @param {"ttft" | "total" | null} wait which wait it is, if it is one
 */
function percentilesCard(data, title, measure, wait) {
  const show = wait ? duration : speed;
  const series = PERCENTILE_COLORS.map(([name, color]) => ({
    name,
    color,
    values: data.timeline.map((point) => point[measure][name]),
    /** @param {number | null} at */
    text: (at) => percentile((at === null ? data.overall : data.timeline[at])[measure], name, show),
  }));
  const verdicts = param("route") ? (data.routes[0]?.verdicts ?? []) : [];
  const limits = verdicts
    .filter((each) => each.objective.startsWith(wait ?? "tps"))
    .map((each) => each.limit);
  const times = data.timeline.map((point) => point.time);
  const links = linksToCalls(data, wait);
  return card(title, null, timeChart({ title, times, series, links, show, limits, waits: wait !== null }));
}

/** @param {Figures} all */
function cachesCard({ cache, capped, cut_by_cap }) {
  // Every lookup counts for all the response layers, those that no route has switched on too.
  const inUse = Object.entries(cache).filter(
    ([name, { hits }]) => hits || name === "exact" || name === "prefix",
  );
  const rows = inUse.map(([name, layer]) => ({
    cells: [
      LAYERS[name],
      percent(layer.hits, layer.lookups),
      duration(layer.saved_ms),
      layer.saved_usd ? dollars(layer.saved_usd) : NOTHING, // zero also where no price is known
    ],
  }));
  return card(
    "Caches",
    null,
    rows.length > 0 && table("narrow", ["<Layer", "Hit rate", "Time saved", "Saved"], rows),
    !cache.exact &&
      note("To answer repeats at once, give a route ", h("code", 'cache = { ttl = "1h" }'), "."),
    capped > 0 && note(`Output caps cut ${percent(cut_by_cap, capped)} of ${count(capped)} capped answers.`),
  );
}

/** @type {(text: string, outcome: string) => Child} */
const callsThat = (text, outcome) =>
  h("a", { href: linkTo("calls", { outcome, range: param("range") || "1h" }) }, text);

/** @param {Figures} all */
function racesCard(all) {
  const races = [
    stats({ Raced: callsThat(count(all.races), "raced"), "Of all calls": percent(all.races, all.calls) }),
    stats({ "Won by the hedge": count(all.hedge_wins), "Of all races": percent(all.hedge_wins, all.races) }),
    stats({
      "Losers' cost, estimated": dollars(all.cost_usd && all.loser_cost_usd),
      "Of all spend": percent(all.loser_cost_usd, all.cost_usd),
    }),
  ];
  return card(
    "Races",
    null,
    all.races ? races : note("To cut the slow tail, give a budget ", h("code", "max_extra_cost = 0.1"), "."),
    note(
      [callsThat(`${counted(all.failovers, "call")} failed over`, "failed_over"), "; "],
      [callsThat(`${count(all.errors)} failed`, "failed"), "; "],
      [callsThat(`${counted(all.cancelled, "client")} left`, "left"), "."],
    ),
  );
}

/** @param {Overview} data */
function spendCard(data) {
  const { timeline, overall } = data;
  const [input, output] = [overall.input_tokens, overall.output_tokens].map(roughly);
  /** @type {(name: string, color: string, key: "cost_usd" | "loser_cost_usd") => Series} */
  const part = (name, color, key) => ({
    name,
    color,
    values: timeline.map((point) => point[key]),
    text: (at) => dollars((at === null ? overall : timeline[at])[key]),
  });
  const series = [part("All", "accent", "cost_usd"), part("Losers", "pink", "loser_cost_usd")];
  const [times, links] = [timeline.map((point) => point.time), linksToCalls(data, null)];
  return card(
    "Spend",
    null,
    overall.cost_usd !== null &&
      timeChart({ title: "Spend", times, series, links, show: dollars, bars: true }),
    note(
      `${input} tokens in, ${percent(overall.cached_tokens, overall.input_tokens)} of them cached; ${output} out.`,
    ),
    overall.unpriced_attempts > 0 &&
      note(`No price is known for ${counted(overall.unpriced_attempts, "attempt")}: set their models' `, [
        h("code", "prices"),
        ".",
      ]),
  );
}
