// The latest sessions, and one session as a timeline of its calls and the gaps between them.

import {
  card,
  h,
  meter,
  note,
  stats,
  submitting,
  swatch,
  table,
  track,
  typedInto,
  whenLoaded,
} from "../dom.js";
import { outcomePills, ttftText } from "../parts/outcomes.js";
import { load } from "../resources.js";
import { go, linkHere, linkTo, param } from "../router.js";
import { state } from "../store.js";
import { cost, count, counted, duration, moment, NOTHING, percent } from "../units.js";

/** @type {Record<string, [string, string]>} */
const SPENT = {
  waiting: ["Waiting for the model", "accent"],
  answering: ["The model answering", "good"],
  tools: ["In tools", "amber"],
  user: ["With the user", "slate"],
  client: ["Before a retry", "pink"],
};

export function sessionsView() {
  const name = param("name");
  if (name) return whenLoaded(load("api/session", { name }), (data) => session(name, data));
  const box = {
    ...typedInto("name"),
    type: "search",
    "aria-label": "Session",
    placeholder: "A session's name",
  };
  const open = () => go(linkHere({ name: state.typed.name?.trim() }));
  return card(
    "Sessions",
    "The last 50 that were active",
    h(
      "form.row.search",
      { role: "search", onSubmit: submitting(open) },
      h("input", box),
      h("button.primary", "Open"),
    ),
    whenLoaded(load("api/sessions", { route: param("route") }), list),
  );
}

/** @param {SessionSummary[]} sessions */
function list(sessions) {
  if (!sessions.length) {
    const header = h("code", "x-headstart-session");
    return h(
      "p.empty",
      "No sessions yet. Send ",
      header,
      " with each call; Claude Code and Codex name their own.",
    );
  }
  const rows = sessions.map(({ name, began, ended, calls, failed, slowest_ttft_ms }) => {
    const href = linkHere({ name });
    const figures = [
      duration(1000 * (ended - began)),
      count(calls),
      count(failed),
      duration(slowest_ttft_ms),
    ];
    return { key: name, href, cells: [h("a.name", { href }, name), moment(ended), ...figures] };
  });
  return table("sessions", ["<Session", "Last active", "Wall time", "Calls", "Failed", "Slowest TTFT"], rows);
}

/** @type {(name: string, timeline: Timeline) => Child} */
function session(name, timeline) {
  const { steps, wall_ms, spent_ms, more } = timeline;
  const heading = h(".row", h("a", { href: linkTo("sessions") }, "All sessions"), "›", h("h1.name", name));
  if (!steps.length) return [heading, h("p.empty", "No call on record belongs to this session.")];
  const calls = steps.map((step) => step.call);
  const asked = calls.filter((call) => !call.background);
  /** @type {(some: ListedCall[], key: "input_tokens" | "cached_tokens" | "cost_usd") => number} */
  const sum = (some, key) => some.reduce((total, call) => total + (call[key] ?? 0), 0);
  // A call that was refused costs nothing, which says nothing of those whose price is unknown.
  const priced = sum(calls, "cost_usd") > 0 || calls.every((call) => call.cost_usd !== null);
  const rough = calls.some((call) => call.cost_estimated || call.cost_usd === null);
  const legend = Object.entries(spent_ms).map(
    ([kind, ms]) =>
      ms > 0 &&
      h(
        "span",
        swatch(SPENT[kind][1]),
        `${SPENT[kind][0]} `,
        h("b", `${duration(ms)} · ${percent(ms, wall_ms)}`),
      ),
  );
  const whole = steps.filter((step) => !step.call.background).flatMap(spansOfStep);
  const headings = ["<Step", "<Timeline", "TTFT", "Took", "Of the session", "<Prompt cached"];
  return [
    heading,
    more &&
      h(
        "p.banner.warn",
        `These are its latest ${counted(steps.length, "call")}. `,
        h("a", { href: linkTo("calls", { q: name, route: null, range: null }) }, "List them all"),
      ),
    card(
      "Where the time went",
      `From ${moment((asked[0] ?? calls[0]).time)}`,
      stats({
        "Wall time": duration(wall_ms),
        Calls: count(asked.length),
        "Prompt cached": percent(sum(asked, "cached_tokens"), sum(asked, "input_tokens")),
        Cost: cost(priced ? sum(calls, "cost_usd") : null, rough),
      }),
      h(".tall", track(whole, wall_ms)),
      h(".legend", legend),
    ),
    card(
      "Timeline",
      "A gap after a tool call counts as time in tools",
      table(
        "timeline",
        headings,
        steps.flatMap((step, at) => rowsOf(step, at > 0, wall_ms)),
      ),
    ),
  ];
}

/** @type {(gap: Gap) => Span} */
const gapSpan = ({ kind, start_ms, ms }) => ({
  start: start_ms,
  ms,
  color: SPENT[kind][1],
  title: `${SPENT[kind][0]}: ${duration(ms)}`,
});

/** @type {(step: Step) => Span[]} */
function callSpans({ call, start_ms }) {
  const waited = call.ttft_ms ?? call.total_ms;
  const [ms, faded] = [call.total_ms - waited, call.background];
  return [
    { start: start_ms, ms: waited, faded, color: "accent", title: `Waiting: ${duration(waited)}` },
    { start: start_ms + waited, ms, faded, color: "good", title: `Answering: ${duration(ms)}` },
  ];
}

/** @param {Step} step */
const spansOfStep = (step) => [...(step.gap ? [gapSpan(step.gap)] : []), ...callSpans(step)];

/** @type {(step: Step, later: boolean, wall: number) => {key: string, href?: string, cells: Child[]}[]} */
function rowsOf(step, later, wall) {
  const { call, gap } = step;
  const href = linkHere({ call: call.id });
  const title = h(".row.tight", h("a", { href }, moment(call.time)), outcomePills(call));
  const share = call.background ? NOTHING : percent(call.total_ms, wall);
  const times = [track(callSpans(step), wall), ttftText(call), duration(call.total_ms), share];
  const own = {
    key: call.id,
    href,
    cells: [[title, note(call.target ?? call.route)], ...times, warmth(call, later)],
  };
  if (!gap) return [own];
  const label = h("span.muted", SPENT[gap.kind][0]);
  const cells = [label, track([gapSpan(gap)], wall), null, duration(gap.ms), percent(gap.ms, wall), null];
  return [{ key: `before ${call.id}`, cells }, own];
}

/** @type {(call: ListedCall, later: boolean) => Child} */
function warmth({ input_tokens, cached_tokens }, later) {
  if (!input_tokens) return NOTHING;
  const cold = h(later ? "span.warn" : "span", "cold");
  const text = cached_tokens ? percent(cached_tokens, input_tokens) : cold;
  return [
    text,
    h("span.muted", `${cached_tokens ? " of" : ","} ${count(input_tokens)} tokens`),
    meter(cached_tokens / input_tokens, "good"),
  ];
}
