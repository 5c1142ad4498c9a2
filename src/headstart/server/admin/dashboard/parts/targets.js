// Targets: their health, and head to head over the whole range and by hour of day.

import { banner, card, h, meter, note, pill, swatch, table } from "../dom.js";
import { loadStatus } from "../resources.js";
import { linkTo, param } from "../router.js";
import {
  atLeast,
  BANDS,
  bandOf,
  count,
  counted,
  dollars,
  duration,
  moment,
  percent,
  percentile,
  speed,
} from "../units.js";

/** @type {Record<Health["state"], [string, string]>} */
const STATES = {
  cooling_down: ["warn", "Cooling down"],
  out_of_quota: ["warn", "Out of quota"],
  bad_account: ["bad", "Bad key or account"],
  retired: ["bad", "Retired"],
};

/** @param {Health} health */
function reason({ reason, status, since, until }) {
  const trial =
    until * 1000 > Date.now() ? `next trial at ${moment(until)}` : "the next call may try it again";
  return `${reason}${status ? ` (${status})` : ""}, since ${moment(since)}; ${trial}`;
}

/** @type {(target: string, outcome?: string) => string} */
const callsOf = (target, outcome = "") => linkTo("calls", { target, outcome, range: param("range") || "1h" });

export function healthBanner() {
  const lines = Object.entries(loadStatus().data?.health ?? {}).map(([target, health]) =>
    h(
      "p",
      { key: target },
      h("b", h("a", { href: callsOf(target) }, target), `: ${STATES[health.state][1].toLowerCase()}. `),
      `Reason: ${reason(health)}.`,
    ),
  );
  return banner("warn", lines, (folded) => `${counted(folded, "more target")} out of service`);
}

/**
 * One that hangs need not fail: its attempts may all lose a race first, or be left by their clients.
 * @param {TargetView} target
 */
const silent = ({ figures, first_token: [median] }) =>
  median.at_least && figures.failed_attempts + figures.lost_attempts + figures.cancelled >= figures.attempts;

/**
 * The state of a target that is not out of service, going by its attempts, and their tally.
 * @type {(target?: TargetView) => [Child, string]}
 */
function trackRecord(target) {
  if (!target) return [pill("muted", "Not tried"), "No attempt in this range"];
  const { attempts, failed_attempts } = target.figures;
  const tally = `${counted(attempts, "attempt")}, ${percent(failed_attempts, attempts)} failed`;
  if (failed_attempts === attempts) return [pill("warn", "Failing"), tally];
  if (!silent(target)) return [pill("good", "In service"), tally];
  const longest = duration(target.first_token[0].ms);
  return [pill("warn", "No answers"), `${tally}; the rest were given up after at most ${longest}`];
}

/** @type {(route: string, tried: TargetView[]) => Child} */
export function healthCard(route, tried) {
  const status = loadStatus();
  const named = status.data?.routes.find((each) => each.name === route);
  const rows = (named?.targets ?? tried.map((target) => target.name)).map((name) => {
    const health = status.data?.health[name];
    const unknown = status.error || !status.data;
    const [used, record] = trackRecord(tried.find((each) => each.name === name));
    return h(
      "li",
      { key: name },
      h(
        ".spread",
        h("a.name", { href: callsOf(name) }, name),
        unknown ? pill("muted", "Unknown") : health ? pill(...STATES[health.state]) : used,
      ),
      note(named?.fallbacks.includes(name) && "Fallback · ", record),
      health && h(`p.note.${STATES[health.state][0]}`, `Reason: ${reason(health)}`),
    );
  });
  return card(
    "Health of targets",
    "Now",
    rows.length ? h("ul.health", rows) : note("No call reached a target."),
  );
}

/** @param {Wait} wait */
const waited = ({ ms, at_least }) => atLeast(duration(ms), at_least);

/** @type {(target: string, figures: Figures) => Child} */
function failures(target, { failed_attempts, attempts }) {
  const share = percent(failed_attempts, attempts);
  return failed_attempts ? h("a.bad", { href: callsOf(target) }, share) : share;
}

/** @param {TargetView} target */
const p95 = (target) => target.first_token[1].ms;

/**
 * The fastest comes first, but not one that mostly fails or never answers, whose times flatter it.
 * @param {TargetView} target
 */
function rank(target) {
  const { attempts, failed_attempts } = target.figures;
  return failed_attempts > attempts / 2 || silent(target) ? Infinity : (p95(target) ?? Infinity);
}

/** @param {TargetView[]} targets */
export function targetsCard(targets) {
  const title = "Targets head to head";
  if (!targets.length) return card(title, null, note("No call in this range reached a target."));
  const ranked = targets.toSorted((a, b) => rank(a) - rank(b));
  const slowest = Math.max(...ranked.map((target) => p95(target) ?? 0));
  const rows = ranked.map(({ name, figures, first_token }) => ({
    key: name,
    cells: [
      h("a.name", { href: callsOf(name) }, name),
      meter((first_token[1].ms ?? 0) / slowest),
      ...first_token.map(waited),
      speed(figures.tokens_per_second.p50),
      percentile(figures.total_ms, "p95"),
      count(figures.attempts),
      failures(name, figures),
      percent(figures.lost_attempts, figures.attempts),
      dollars(figures.cost_usd),
    ],
  }));
  const times = ["First token p50", "p95", "p99", "Tok/s p50", "Total p95"];
  return card(
    title,
    "First token counts a lost race as at least that slow; Total leaves it out",
    table("targets", ["<Target", "", ...times, "Attempts", "Failed", "Lost", "Cost"], rows),
    hours(ranked),
  );
}

/** @param {TargetView[]} targets */
function hours(targets) {
  const busy = [...Array(24).keys()].filter((hour) =>
    targets.some((each) => each.p95_by_hour[hour].ms !== null),
  );
  if (busy.length <= 2) return null; // the table says as much
  const legend = BANDS.map((band) => h("span", swatch(band.color), band.name));
  /** @param {number} hour */
  const clock = (hour) => String(hour).padStart(2, "0");
  /** @type {(wait: Wait, hour: number) => Child} */
  const cell = ({ ms, at_least }, hour) => {
    if (ms === null) return h(".cell.empty");
    const style = {
      "--band": `var(--${bandOf(ms).color})`,
      "--depth": `${12 + 26 * Math.min(1, ms / 2000)}%`,
    };
    const title = `${clock(hour)}:00, ${waited({ ms, at_least })}`;
    const seconds = (ms / 1000).toFixed(ms < 995 ? 2 : ms < 9950 ? 1 : 0);
    return h(".cell", { style, title, "data-hour": `${clock(hour)} h` }, (at_least ? "≥" : "") + seconds);
  };
  const grid = h(
    ".hours",
    { style: { "--hours": busy.length } },
    [h(".head"), busy.map((hour) => h(".head.muted", clock(hour)))],
    targets.map(({ name, p95_by_hour }) => [
      h(".name", name),
      busy.map((hour) => cell(p95_by_hour[hour], hour)),
    ]),
  );
  return [
    h(".spread", h("h3.muted", "First token p95 by hour of day, in seconds"), h(".legend", legend)),
    grid,
  ];
}
