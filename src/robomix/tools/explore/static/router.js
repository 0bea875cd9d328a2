// Keeps the screen and the URL in step. All of a view's state is in the URL's query.

import { url } from "./api.js";
import { errorState, h, loadingState } from "./dom.js";
import { SCREENS } from "./screens.js";

let leaving = new AbortController();
let onScreen = () => {};

/** Draw the screen of the current URL. */
async function draw({ keepsScroll = false } = {}) {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const main = document.getElementById("screen");
  const scroll = keepsScroll ? scrollY : (history.state?.scroll ?? 0);
  const root = h("div", { class: `screen ${SCREENS[location.pathname].title.toLowerCase()}-screen` });
  // The spinner is visible for as long as the screen has drawn nothing.
  main.replaceChildren(root, loadingState());
  main.setAttribute("aria-busy", "true");
  onScreen();
  try {
    const screen = await import(SCREENS[location.pathname].module);
    if (signal.aborted) return;
    await screen.show(root, new URLSearchParams(location.search), signal);
  } catch (error) {
    root.replaceChildren(errorState(error, refresh));
  }
  if (signal.aborted) return;
  main.setAttribute("aria-busy", "false");
  scrollTo(0, scroll);
}

/** Draw the current screen again, with new data. */
export function refresh() {
  return draw({ keepsScroll: true });
}

/** Go to another view, such as `navigate(url("/player", { dataset, episode }))`. */
export function navigate(address) {
  history.replaceState({ scroll: scrollY }, "");
  history.pushState(null, "", address);
  return draw();
}

/**
 * Record a change that the screen has drawn itself in the URL. Null or "" removes a parameter.
 * With `push`, the back button undoes the change.
 */
export function setParams(changes, { push = false } = {}) {
  const params = { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes };
  const address = url(location.pathname, params);
  if (address === location.pathname + location.search) return;
  history.replaceState({ scroll: scrollY }, "", push ? null : address);
  if (push) history.pushState(null, "", address);
}

/** Draw the first screen, and follow links to other screens without loading the page again. */
export function startRouter(onEachScreen) {
  onScreen = onEachScreen;
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => draw());
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const opensElsewhere = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
    if (!link || opensElsewhere || event.defaultPrevented) return;
    const target = new URL(link.getAttribute("href"), location.href);
    if (target.origin !== location.origin || !(target.pathname in SCREENS)) return;
    event.preventDefault();
    navigate(target.href);
  });
  draw();
}
