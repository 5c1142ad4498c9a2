// Each route against its budget, and the alerts.

import { banner, card, h, meter, note, pill, prose, sentence, stats, table } from "../dom.js";
import { linkHere, linkTo, param } from "../router.js";
import { atLeast, counted, dollars, duration, moment, percent, percentile, speed } from "../units.js";

/** @type {Record<string, string>} */
const MEASURES = { ttft: "TTFT", total: "Total", tps: "Speed" };
const LIMIT_AT = 0.7; // of a meter's width
const QUIET_SHOWN = 6; // of the routes that have neither a budget nor trouble
const MANY_ERRORS = 0.05;

/** @param {string} key such as `ttft_p95` */
export const objectiveName = (key) => key.replace(/(.*)_/, (_, measure) => `${MEASURES[measure]} `);

/** @param {Alert} alert */
const routeLink = (alert) => h("a", { href: linkTo("overview", { route: alert.route }) }, alert.route);

/** @param {Alert[]} firing */
export function alertBanner(firing) {
  const lines = firing.map((alert) => {
    const [evidence] = alert.text.split(". "); // a quote follows, for settings that may since have changed
    return h(
      "p",
      { key: alert.id },
      h("b", routeLink(alert), `: an alert has been firing since ${moment(alert.time)}. `),
      sentence(`When it fired: ${objectiveName(alert.objective)} ${evidence}`),
    );
  });
  return banner("bad", lines, (folded) => `${counted(folded, "more alert")} firing`);
}

/** @param {Alert[]} alerts */
export function alertsCard(alerts) {
  const rows = alerts.map((alert) => ({
    key: alert.id,
    cells: [
      routeLink(alert),
      moment(alert.time),
      alert.firing ? pill("bad", "Fired") : pill("good", "Resolved"),
      prose(`${objectiveName(alert.objective)} ${alert.text}`),
    ],
  }));
  return card("Alerts", null, table("alerts", ["<Route", "<When", "<State", "<Evidence at the time"], rows));
}

/**
 * A route's state in a word. Those of a lower rank need attention sooner.
 * @type {(route: RouteView, firing: Alert[]) => {rank: number, pill: Child, quiet: boolean}}
 */
export function standing({ name, figures, verdicts }, firing) {
  const failing = figures.errors > figures.calls / 2;
  const leaving = figures.cancelled > figures.calls / 2 && Boolean(figures.ttft_ms.at_least?.includes("p50"));
  /** @type {[boolean, string, string][]} */
  const states = [
    [failing && verdicts.length > 0, "bad", "Failing"],
    [verdicts.some((verdict) => verdict.held === false), "bad", "Over budget"],
    [firing.some((alert) => alert.route === name), "bad", "Alert firing"],
    [failing, "bad", "Failing"], // a mistyped model's name, perhaps
    [leaving, "warn", "Clients leaving"], // as they do when a target hangs
    [figures.errors > figures.calls * MANY_ERRORS, "warn", "Errors"],
    [verdicts.some((verdict) => verdict.held), "good", "Within budget"],
    [verdicts.length > 0 && figures.calls > 0, "muted", "Nothing to judge"],
    [figures.calls > 0, "muted", "No budget"],
    [true, "muted", "No calls"],
  ];
  const rank = states.findIndex(([holds]) => holds);
  const [, tone, text] = states[rank];
  return { rank, pill: pill(tone, text), quiet: tone === "muted" && !verdicts.length };
}

/** @param {Overview} data */
export function routeCards({ routes, firing, more_routes }) {
  const ranked = routes
    .map((route) => ({ route, ...standing(route, firing) }))
    .sort((a, b) => a.rank - b.rank || b.route.figures.calls - a.route.figures.calls);
  const folded = param("all") ? [] : ranked.filter((each) => each.quiet).slice(QUIET_SHOWN);
  const cards = ranked
    .filter((each) => !folded.includes(each))
    .map(({ route, pill }) =>
      h(
        "section.card.route",
        { key: route.name, "aria-label": route.name },
        h(".spread", h("h3", h("a", { href: linkTo("overview", { route: route.name }) }, route.name)), pill),
        objectives(route),
        route.figures.calls > 0 && totals(route, param("range") || "1h"),
      ),
    );
  return [
    cards.length > 0 && h(".columns.fill", cards),
    folded.length > 0 &&
      note(
        h("a", { href: linkHere({ all: 1 }) }, `Show ${counted(folded.length, "more route")}`),
        ", none in trouble.",
      ),
    more_routes > 0 && note(`The menu of routes has ${counted(more_routes, "quieter model")} besides.`),
  ];
}

/** @type {(route: RouteView, range: string) => Child} */
export function totals({ name, figures }, range) {
  /** @type {(text: string, outcome: string | null) => Child} */
  const link = (text, outcome) => h("a", { href: linkTo("calls", { route: name, range, outcome }) }, text);
  const errors = `${percent(figures.errors, figures.calls)} errors`;
  return note(
    [link(counted(figures.calls, "call"), null), " · "],
    figures.errors ? link(errors, "failed") : errors,
    ` · cost ${dollars(figures.cost_usd)}`,
  );
}

/** @param {RouteView} route */
export function objectives({ figures, verdicts }) {
  if (verdicts.length) return verdicts.map(objective);
  return [
    stats({
      "TTFT p95": percentile(figures.ttft_ms, "p95"),
      "Tok/s p50": speed(figures.tokens_per_second.p50),
      "Total p95": percentile(figures.total_ms, "p95"),
    }),
    param("route") && note("For objectives and alerts, use a route with ", h("code", 'budget = "chat"'), "."),
  ];
}

/** @param {Verdict} verdict */
function objective({ objective: key, limit, observed, at_least, held, misses, calls, allowed }) {
  const isSpeed = key.startsWith("tps");
  /** @type {Show} */
  const show = isSpeed ? (value) => `${speed(value)} tok/s` : duration;
  const tone = held === null ? "muted" : held ? "good" : "bad";
  const figure = h(
    "span",
    observed !== null && [h(`b.${tone}`, atLeast(show(observed), at_least)), h("span.muted", " · ")],
    h("span.muted", `${isSpeed ? "at least" : "at most"} ${show(limit)}`),
  );
  return h(
    "",
    { title: `${percent(misses, calls)} of calls missed this; ${percent(allowed)} may` },
    h(".spread", objectiveName(key), figure),
    meter((LIMIT_AT * (observed ?? 0)) / limit, tone, LIMIT_AT),
  );
}
