// The top of a route's page: its verdict, what speed costs, what the spending bought, and what to change.

import { card, copyable, h, note, prose, stats, whenLoaded } from "../dom.js";
import { objectiveName, objectives, standing, totals } from "../parts/budgets.js";
import { frontierChart } from "../parts/frontier.js";
import { healthCard } from "../parts/targets.js";
import { load, SELDOM } from "../resources.js";
import { linkTo } from "../router.js";
import { atLeast, cost, count, counted, dollars, duration, NOTHING, percent, roughly } from "../units.js";

/** @type {(name: string, window: string, data: Overview) => Child} */
export function routePage(name, window, data) {
  const [route] = data.routes;
  const busy = route.figures.calls > 0;
  const answered = route.figures.calls > route.figures.errors || route.figures.attempts > 0;
  /** @type {Resource<AdviceReport> | null} */
  const report = answered ? load("api/advice", { route: name, window }, SELDOM / 4) : null;
  const quotes = report?.data?.quotes ?? [];
  const drawn = quotes.filter((quote) => quote.frontier.length);
  /** @type {(text: string, search: Record<string, string>) => Child} */
  const calls = (text, search) =>
    h("a.button", { href: linkTo("calls", { range: window, ...search }) }, text);
  return [
    h(
      ".spread",
      h(".row", h("a", { href: linkTo("overview", { route: null }) }, "All routes"), "›", h("h1", name)),
      h(".row", calls("Slowest calls", { order: "ttft" }), calls("Failed calls", { outcome: "failed" })),
    ),
    h(
      ".columns",
      h(
        "section.card.route",
        { "aria-label": "Verdict" },
        h(".spread", h("h2", "Verdict"), standing(route, data.firing).pill),
        objectives(route),
        quotes.filter((quote) => !drawn.includes(quote)).map(briefQuote),
        busy && totals(route, window),
      ),
      healthCard(name, data.targets),
      route.verdicts.length > 0 && boughtCard(route.figures),
      route.figures.preparations && preparationsCard(route.figures.preparations),
    ),
    drawn.length > 0 && h(".columns.wide", drawn.map(quoteCard)),
    report && card("Advice", "From a replay of the latest calls", whenLoaded(report, advice)),
  ];
}

/** @param {Figures} figures */
function boughtCard({ bought, calls }) {
  const title = "What the spending bought";
  if (!bought) {
    const ceiling = h("code", "max_extra_cost");
    return card(
      title,
      null,
      note("Nothing was spent on speed in this range. A budget's ", ceiling, " allows it."),
    );
  }
  return card(
    title,
    "Estimates",
    stats({
      "Spent on speed": cost(bought.extra_cost_usd, true),
      "Extra cost": bought.extra_cost === null ? NOTHING : percent(bought.extra_cost),
    }),
    stats({
      "Calls kept in budget": `~${roughly(Math.round(bought.calls_saved))}`,
      "Waiting saved": `~${duration(bought.time_saved_ms)}`,
    }),
    note(`Those kept in budget are ${percent(bought.calls_saved, calls)} of ${counted(calls, "call")}.`),
    bought.extra_cost === null &&
      note("The budget had no money for speed. A call that seems to hang gets a second attempt even so."),
  );
}

/** @param {NonNullable<Figures["preparations"]>} preparations */
const preparationsCard = ({ sent, share_used, saved_ms, cost_usd, wasted_usd }) =>
  card(
    "Preparations",
    null,
    stats({ Sent: count(sent), Used: percent(share_used), "Waiting saved": `~${duration(saved_ms)}` }),
    cost_usd > 0 && note(`They cost ${dollars(cost_usd)}, of which ${dollars(wasted_usd)} went unused.`),
  );

/** @param {Quote} quote one that has no frontier: money buys nothing, or there are too few calls to tell */
const briefQuote = ({ objective, verdict }) => note(h("b", `${objectiveName(objective)}: `), prose(verdict));

/** @param {Quote} quote */
const quoteCard = (quote) =>
  card(
    `${objectiveName(quote.objective)} against spend`,
    `From the latest ${counted(quote.calls, "call")}`,
    h("p", prose(quote.verdict)),
    frontierChart(quote),
    quote.levers.length > 0 &&
      h(
        "",
        h("h3", "What would move it"),
        h(
          "ul",
          quote.levers.map((lever) => h("li", prose(lever))),
        ),
      ),
    quote.config && setting(quote),
  );

/**
 * Lines to copy, and where they go: TOML refuses a second table or key of the same name.
 * @param {{table: string, config: string, new_route?: boolean}} change
 */
function setting({ table, config, new_route }) {
  const where = new_route
    ? "Add this route. It takes over the model's name, so the application stays as it is:"
    : `Set this in the route's table, in place of any \`${config.split(" ")[0]}\` there:`;
  return h(".stack.close", note(prose(where)), copyable(`${table}\n${config}`.trim()));
}

/** @param {AdviceReport} report */
const advice = (report) => [
  report.advice.map((each) =>
    h(
      ".advice",
      { key: each.lever },
      h(
        ".stack.close",
        h("h3", `${objectiveName(`${each.metric}_p${each.percentile}`)}: ${gain(each)}`),
        h("p", prose(each.why)),
        note(`Extra cost: ${each.extra_cost}`),
      ),
      setting(each),
    ),
  ),
  report.findings.map((finding) => h("p.banner.warn", prose(finding.message))),
  !report.advice.length && note(prose(report.message)),
];

/** @param {Advice} each */
const gain = (each) =>
  `${atLeast(duration(each.current_ms), each.at_least)} → ${each.estimated ? "~" : ""}${duration(each.predicted_ms)}`;
