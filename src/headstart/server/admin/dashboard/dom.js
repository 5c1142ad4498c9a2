// The small pieces that views are built from. Strings only ever become text nodes, so users' text stays text.

import { state, update } from "./store.js";
import { createElement } from "./vendor/preact.js";

const LINES_SHOWN = 3; // of a banner

/**
 * `h("p.banner.bad", { title }, ...children)`: the tag is a div if left out, and the properties are optional.
 * @param {string} spec
 * @param {...any} rest
 * @returns {Child}
 */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  return createElement(tag || "div", { class: classes.join(" ").trim() || null, ...properties }, ...rest);
}

/** @param {...Child} text */
export const note = (...text) => h("p.note", ...text);

/** @type {(tone: string, text: Child) => Child} */
export const pill = (tone, text) => h(`span.pill.${tone}`, text);

/** @param {string} color */
export const swatch = (color) => h("i.swatch", { style: { background: `var(--${color})` } });

/** @type {(title: string, aside: Child, ...body: Child[]) => Child} */
export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title }, h(".spread", h("h2", title), aside && note(aside)), ...body);

/**
 * One banner, with all but its first few lines folded away, so that it leaves room for the page.
 * @type {(tone: string, lines: Child[], summary: (folded: number) => string) => Child}
 */
export function banner(tone, lines, summary) {
  const rest = lines.slice(LINES_SHOWN);
  const more = rest.length > 0 && h("details", h("summary", summary(rest.length)), rest);
  return lines.length > 0 && h(`.banner.${tone}`, lines.slice(0, LINES_SHOWN), more);
}

/** @param {Record<string, Child>} pairs */
export const stats = (pairs) =>
  h(
    "dl.stats",
    Object.entries(pairs).map(([name, value]) => h("", h("dt", name), h("dd", value))),
  );

/** @param {string} text the gateway's, which marks commands and settings with backticks */
export const prose = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", piece) : piece));

/** @param {string} text */
export const sentence = (text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

/**
 * Draws a resource once it has come, and until then says why it has not.
 * @template T
 * @param {Resource<T>} resource
 * @param {(data: T) => Child} draw
 */
export function whenLoaded({ data, error }, draw) {
  if (data !== undefined) return draw(data);
  if (error) return h("p.banner.bad", { role: "alert" }, `Cannot load this: ${error.message}`);
  return h("p.loading", "Loading…");
}

/**
 * On a narrow screen each row becomes a block of labelled figures, so that no column is out of sight.
 * @param {string} name its class
 * @param {string[]} headings one that starts with "<" marks a column of words, which is set to the left
 * @param {{key?: string | number, href?: string, cells: Child[]}[]} rows a click on a row follows `href`
 */
export function table(name, headings, rows) {
  const labels = headings.map((heading) => heading.replace("<", ""));
  /** @type {(tag: string) => (content: Child, at: number) => Child} */
  const cell = (tag) => (content, at) =>
    h(headings[at].startsWith("<") ? `${tag}.words` : tag, { "data-label": labels[at] }, content);
  const body = rows.map(({ key, href, cells }) =>
    h(href ? "tr.link" : "tr", { key, onClick: href && follow(href) }, cells.map(cell("td"))),
  );
  return h(`table.${name}`, h("thead", h("tr", labels.map(cell("th")))), h("tbody", body));
}

/** @type {(href: string) => (event: MouseEvent) => void} */
const follow = (href) => (event) => {
  const onLink = event.target instanceof Element && event.target.closest("a");
  if (!onLink && getSelection()?.isCollapsed) location.hash = href;
};

/**
 * A menu. A value from the address that it does not offer is added, so that it never shows another.
 * @param {string} label
 * @param {string} value
 * @param {[string, string][]} options each value with its text
 * @param {(value: string) => void} choose
 */
export function menu(label, value, options, choose) {
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  /** @param {Typed} event */
  const onChange = (event) => choose(event.currentTarget.value);
  return h(
    "select",
    { "aria-label": label, value, onChange },
    all.map(([each, text]) => h("option", { key: each, value: each }, text)),
  );
}

/**
 * The properties of an input whose text the store keeps until the address changes.
 * @param {string} name
 * @param {string} [initial]
 */
export const typedInto = (name, initial = "") => ({
  name,
  value: state.typed[name] ?? initial,
  /** @param {Typed} event */
  onInput: (event) => update({ typed: { ...state.typed, [name]: event.currentTarget.value } }),
});

/** @type {(submit: () => void) => (event: Event) => void} */
export const submitting = (submit) => (event) => {
  event.preventDefault();
  submit();
};

/**
 * Lines with a button that copies them.
 * @param {string} text
 */
export function copyable(text) {
  /** @param {MouseEvent & {currentTarget: Element}} event */
  async function copy({ currentTarget }) {
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else copyBySelecting(currentTarget.previousElementSibling); // plain HTTP has no clipboard API
    update({ copied: text });
  }
  const label = state.copied === text ? "Copied" : "Copy";
  return h(".copyable", h("pre", text), h("button", { type: "button", onClick: copy }, label));
}

/** @param {Element | null} element */
function copyBySelecting(element) {
  if (element) getSelection()?.selectAllChildren(element);
  document.execCommand("copy");
  getSelection()?.removeAllRanges();
}

/** @param {number} share */
export const cssShare = (share) => `${100 * Math.min(1, Math.max(0, share || 0))}%`;

/** @type {(share: number, tone?: string, mark?: number) => Child} */
export function meter(share, tone = "", mark = undefined) {
  const tick = mark !== undefined && h("b", { style: { left: cssShare(mark) } });
  return h(`.meter.${tone}`, h("i", { style: { width: cssShare(share) } }), tick);
}

/**
 * Spans of time on one scale, and lines across them at given moments.
 * @param {Span[]} spans
 * @param {number} scale the milliseconds that the whole width stands for
 * @param {{at: number, color: string, title: string}[]} [lines]
 */
export function track(spans, scale, lines = []) {
  /** @param {Span} span */
  const bar = ({ start, ms, color, title, faded }) => {
    const style = {
      left: cssShare(start / scale),
      width: cssShare((ms + Math.min(start, 0)) / scale), // what was prepared began before the scale does
      background: `var(--${color})`,
    };
    return h(faded ? "i.faded" : "i", { style, title });
  };
  return h(
    ".track",
    spans.filter((span) => span.ms > 0 && span.start + span.ms > 0).map(bar),
    lines.map(({ at, color, title }) =>
      h("b", { title, style: { left: cssShare(at / scale), color: `var(--${color})` } }),
    ),
  );
}
