// The playground's calls: running them, preparing them while the prompt is typed, and drawing each as a lane.
// All lanes share one connection, and their times are the gateway's own, as in each call's record.

import { asApiError, jsonLines, request } from "../api.js";
import { h, note, pill, stats } from "../dom.js";
import { linkHere } from "../router.js";
import { state, update } from "../store.js";
import { atLeast, counted, duration, speed } from "../units.js";
import { ttftText } from "./outcomes.js";
import { transcript } from "./transcript.js";

const TICK_MS = 100;

/** @type {Record<Lane["state"], string>} */
const TONES = { waiting: "muted", streaming: "muted", done: "good", stopped: "warn", failed: "bad" };

const randomName = () => crypto.getRandomValues(new Uint32Array(1))[0].toString(36);

/**
 * A prepared lane and its unprepared twin each open with a tag of their own. Without it, the twin would
 * read the prompt from the provider's cache too, and hide the difference.
 * @type {(model: string, prompt: string, tag?: string) => object}
 */
function bodyOf(model, prompt, tag) {
  const { system, tools } = state.playground;
  const instructions = [tag && `[${tag}]`, system].filter(Boolean).join("\n");
  const messages = [
    ...(instructions ? [{ role: "system", content: instructions }] : []),
    { role: "user", content: prompt },
  ];
  return { model, messages, ...(tools.trim() && { tools: JSON.parse(tools) }) };
}

function draft() {
  state.playground.draft ??= { session: `playground-${randomName()}`, replies: new Map() };
  return state.playground.draft;
}

/** @type {(models: string[], mode: string, text: string) => Promise<void>} */
export async function prepare(models, mode, text) {
  const { session, replies } = draft();
  const headers = { "x-headstart-session": session, "x-headstart-prepare": mode };
  const lanes = models.map((model) => ({ body: bodyOf(model, text, session), headers }));
  try {
    const response = await request("api/playground", { method: "POST", body: { lanes, session } });
    for await (const updates of jsonLines(response)) {
      for (const { lane, preparation, error } of updates) replies.set(models[lane], error ?? preparation);
    }
  } catch (error) {
    for (const model of models) replies.set(model, asApiError(error).message);
  }
  update();
}

/**
 * @param {string[]} models
 * @param {string[]} prepared those of them that were prepared, and so also run unprepared
 */
export async function run(models, prepared) {
  const { playground } = state;
  const [{ session }, began] = [draft(), performance.now()];
  /** @type {(model: string, kind?: Lane["kind"]) => Lane} */
  const lane = (model, kind) => ({ model, kind, began, state: "waiting", parts: [] });
  const lanes = models.flatMap((model) =>
    prepared.includes(model) ? [lane(model, "prepared"), lane(model, "unprepared")] : [lane(model)],
  );
  const calls = lanes.map(({ model, kind }) => {
    const tag = kind && (kind === "prepared" ? session : `playground-${randomName()}`);
    return { body: bodyOf(model, playground.prompt, tag), headers: { "x-headstart-session": tag } };
  });
  const running = new AbortController();
  Object.assign(playground, { lanes, running, draft: null, problem: null });
  const ticking = setInterval(update, TICK_MS);
  update();
  let cause = "the gateway's answer broke off";
  try {
    const body = { lanes: calls, session };
    const response = await request("api/playground", { method: "POST", body, signal: running.signal });
    for await (const updates of jsonLines(response)) for (const each of updates) take(lanes[each.lane], each);
  } catch (error) {
    cause = asApiError(error).message;
  }
  for (const each of lanes.filter((lane) => lane.total_ms === undefined)) {
    const ending = running.signal.aborted ? { state: "stopped" } : { state: "failed", error: cause };
    Object.assign(each, ending, { total_ms: performance.now() - began });
  }
  clearInterval(ticking);
  playground.running = null;
  update();
}

/** @type {(lane: Lane, update: LaneUpdate) => void} */
function take(lane, { call, ttft_ms, pieces = [], record, error }) {
  Object.assign(lane, { call, record, error, ttft_ms: record?.ttft_ms ?? ttft_ms });
  if (pieces.length) lane.state = "streaming";
  for (const { kind, text, name, tool } of pieces) {
    const open = tool === null ? lane.parts.at(-1) : lane.parts.find((part) => part.tool === tool);
    if (open?.kind === kind) open.text += text;
    else lane.parts.push({ role: "assistant", kind, text, name, tool });
  }
  if (record || error)
    Object.assign(lane, { state: error ? "failed" : "done", total_ms: record?.total_ms ?? 0 });
}

/** @param {Lane[]} lanes */
export function laneCards(lanes) {
  const answering = lanes.filter((lane) => lane.ttft_ms != null && lane.state !== "failed");
  const [first] = answering.toSorted((a, b) => (a.ttft_ms ?? 0) - (b.ttft_ms ?? 0));
  return lanes.map((lane, at) => laneCard(lane, lanes.length > 1 && lane === first, lanes[at + 1]));
}

/** @type {(lane: Lane, isFirst: boolean, next?: Lane) => Child} */
function laneCard(lane, isFirst, next) {
  const { record, total_ms } = lane;
  const running = total_ms === undefined;
  const elapsed = performance.now() - lane.began;
  return h(
    isFirst ? "section.card.lane.first" : "section.card.lane",
    { "aria-label": [lane.model, lane.kind].filter(Boolean).join(", ") },
    h(
      ".spread",
      h("h3", lane.model, lane.kind && h("span.muted", ` · ${lane.kind}`)),
      h(".row.tight", isFirst && pill("accent", "first"), pill(TONES[lane.state], lane.state)),
    ),
    stats({
      TTFT: lane.ttft_ms == null && running ? h("span.muted", duration(elapsed)) : waited(lane),
      "Tok/s": speed(record?.tokens_per_second),
      Total: running ? h("span.muted", duration(elapsed)) : duration(total_ms),
    }),
    lane.kind === "prepared" && next && difference(lane, next),
    h(".answer", { tabIndex: 0 }, transcript(lane.parts, { roles: false }), emptiness(lane)),
    lane.error && h("p.banner.bad", lane.error),
    // A call has no record until it ends.
    note(
      record?.target &&
        `${record.target} · cache ${record.cache} · ${counted(record.output_tokens, "token")} · `,
      !running && lane.call && h("a", { href: linkHere({ call: lane.call }) }, "waterfall"),
    ),
  );
}

/** @param {Lane} lane */
function waited({ record, state, ttft_ms, total_ms }) {
  if (record) return ttftText(record);
  return ttft_ms == null && state === "stopped" ? atLeast(duration(total_ms), true) : duration(ttft_ms);
}

/** @param {Lane} lane */
const emptiness = ({ state, parts, record }) =>
  state === "done" && !parts.length && note(`The answer was empty (stop reason: ${record?.stop ?? "none"}).`);

/** @type {(prepared: Lane, twin: Lane) => Child} */
function difference({ ttft_ms, record }, twin) {
  if (ttft_ms == null || twin.ttft_ms == null || !record) return null;
  if (!record.prepared) return h("p.banner.warn", "No preparation was ready for this call to build on.");
  const gain = twin.ttft_ms - ttft_ms;
  const text = `The first output came ${duration(Math.abs(gain))} ${gain > 0 ? "sooner" : "later"} than unprepared.`;
  return h(gain > 0 ? "p.banner.good" : "p.banner.warn", text);
}
