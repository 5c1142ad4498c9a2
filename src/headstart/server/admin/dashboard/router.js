// The router. The address says all that is being looked at: `#calls?route=support&range=30d&call=ID`.

import { state, update } from "./store.js";

/** @typedef {Record<string, string | number | string[] | null>} Changes null or "" removes a parameter */

const PAGE_PARAMS = ["route", "name", "after"]; // another value is another page, which opens at its top

/** @param {string} name */
export const param = (name) => state.place.params.get(name) ?? "";

/**
 * The address of another view. The route and the range go along.
 * @param {string} view
 * @param {Changes} [changes]
 */
export const linkTo = (view, changes) =>
  written(view, new URLSearchParams(), { route: param("route"), range: param("range"), ...changes });

/**
 * The address of this view with some parameters changed.
 * @param {Changes} changes
 */
export const linkHere = (changes) =>
  written(state.place.view, new URLSearchParams(state.place.params), changes);

/**
 * @param {string} address
 * @param {{replace?: boolean}} [options] `replace` adds no step for Back to undo
 */
export function go(address, { replace = false } = {}) {
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
  follow();
}

export function startRouter() {
  addEventListener("hashchange", follow);
  follow();
}

function follow() {
  const [, view, id, query] = /^#?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  if (view === "call") return go(`#calls?call=${id}`, { replace: true }); // a short form, for links in logs
  const place = { view: view || "overview", params: new URLSearchParams(query) };
  const turned = PAGE_PARAMS.some((name) => (place.params.get(name) ?? "") !== param(name));
  if (turned || place.view !== state.place.view) scrollTo(0, 0);
  update({ place, typed: {} });
}

/**
 * @param {string} view
 * @param {URLSearchParams} params
 * @param {Changes} changes
 */
function written(view, params, changes) {
  for (const [name, value] of Object.entries(changes)) {
    params.delete(name);
    for (const each of [value ?? ""].flat()) if (each !== "") params.append(name, String(each));
  }
  return params.size ? `#${view}?${params}` : `#${view}`;
}
