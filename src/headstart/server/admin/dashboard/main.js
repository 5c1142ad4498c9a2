// Starts the page, and draws its frame: the header, what is wrong, and the view that the address names.

import { h, menu } from "./dom.js";
import { drawing, load, loadStatus, refreshWhatIsDue, shown } from "./resources.js";
import { go, linkHere, linkTo, param, startRouter } from "./router.js";
import { onChange, state, update } from "./store.js";
import { moment, RANGES } from "./units.js";
import { render } from "./vendor/preact.js";
import { callDialog } from "./views/call.js";
import { callsView } from "./views/calls.js";
import { overviewView } from "./views/overview.js";
import { playgroundView } from "./views/playground.js";
import { sessionsView } from "./views/sessions.js";
import { signInView, signOut } from "./views/signin.js";

/** @type {Map<string, {title: string, draw: () => Child, menus: (() => Child)[]}>} */
const VIEWS = new Map([
  ["overview", { title: "Overview", draw: overviewView, menus: [routeMenu, () => rangeMenu("1h", RANGES)] }],
  ["calls", { title: "Calls", draw: callsView, menus: [routeMenu, callRangeMenu] }],
  ["sessions", { title: "Sessions", draw: sessionsView, menus: [() => !param("name") && routeMenu()] }],
  ["playground", { title: "Playground", draw: playgroundView, menus: [] }],
]);

const darkSystem = matchMedia("(prefers-color-scheme: dark)");

function page() {
  if (state.refusal) {
    document.title = "Sign in · Headstart";
    return signInView(state.refusal);
  }
  const name = state.place.view;
  const view = VIEWS.get(name) ?? { title: "Not found", draw: notFound, menus: [] };
  document.title = [param("route"), view.title, "Headstart"].filter(Boolean).join(" · ");
  const menus = view.menus.map((draw) => draw());
  const [top, content, dialog] = [header(menus), view.draw(), param("call") && callDialog(param("call"))];
  return [top, freshness(), h("main", { key: name }, content), dialog];
}

const notFound = () => h("p.banner.warn", "No view has this address. ", h("a", { href: "#" }, "Overview"));

/** @param {Child[]} menus */
function header(menus) {
  const status = loadStatus().data;
  const tabs = [...VIEWS].map(([name, { title }]) =>
    h("a", { href: linkTo(name), "aria-current": name === state.place.view ? "page" : null }, title),
  );
  return h(
    "header",
    h("a.brand", { href: "#overview" }, h("img", { src: "dashboard/icon.svg", alt: "" }), "Headstart"),
    h("nav", tabs),
    h(".menus", menus),
    h(
      ".row.account",
      h("button", { onClick: switchTheme, "aria-label": "Switch between light and dark" }, "◐"),
      status?.signed_in && h("button", { onClick: signOut, title: `Signed in as ${status.key}` }, "Sign out"),
    ),
  );
}

function routeMenu() {
  /** @type {string[]} */
  const names = load("api/routes").data ?? [];
  /** @type {[string, string][]} */
  const options = names.map((name) => [name, name]);
  return menu("Route", param("route"), [["", "All routes"], ...options], (route) =>
    go(linkHere({ route, after: null })),
  );
}

function callRangeMenu() {
  if (param("since") || param("until"))
    return rangeMenu("dates", [["dates", "Chosen dates"], ...CALL_RANGES]);
  return rangeMenu("", CALL_RANGES);
}

/** @type {[string, string][]} */
const CALL_RANGES = [["", "Any time"], ...RANGES];

/** @type {(unset: string, options: [string, string][]) => Child} */
const rangeMenu = (unset, options) =>
  menu("Time range", param("range") || unset, options, (range) =>
    go(linkHere({ range, since: null, until: null, after: null })),
  );

// Floats over the page, so that it is seen wherever the page is scrolled to.
function freshness() {
  const stale = shown().filter((resource) => resource.error && resource.error.status !== 404);
  const times = stale.map((resource) => resource.loadedAt).filter(Boolean);
  if (times.length) {
    const text = `Not updated since ${moment(Math.min(...times) / 1000)}: ${stale[0].error?.message}.`;
    return h("p.toast.bad", { role: "alert" }, `${text} Trying again…`);
  }
  return state.selecting && h("p.toast", { role: "status" }, "Updates are paused while text is selected.");
}

function switchTheme() {
  localStorage.theme = state.dark ? "light" : "dark";
  applyTheme();
}

function applyTheme() {
  const dark = localStorage.theme ? localStorage.theme === "dark" : darkSystem.matches;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  update({ dark });
}

function noteSelection() {
  const selecting = getSelection()?.isCollapsed === false;
  if (selecting !== state.selecting) update({ selecting });
}

function draw() {
  const focused = document.activeElement;
  drawing(() => render(page(), /** @type {HTMLElement} */ (document.getElementById("app"))));
  // An element loses the focus when it is moved, as a route's card is when its rank changes.
  const dropped = document.activeElement === document.body && focused?.isConnected;
  if (dropped && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

onChange(draw);
darkSystem.addEventListener("change", applyTheme);
document.addEventListener("selectionchange", noteSelection);
setInterval(refreshWhatIsDue, 500);
applyTheme();
startRouter();
