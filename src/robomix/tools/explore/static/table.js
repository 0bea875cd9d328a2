// Tables whose pages come from the server.

import { errorState, h, loadingState, setChildren } from "./dom.js";
import { percent, whole } from "./format.js";

/** "11–20 of 1,000", with buttons to turn the page. `data` is the server's description of a page. */
export function pager(label, data, onPage) {
  const button = (name, text, page) => {
    const disabled = page < 1 || page > data.pages || page === data.page;
    const attributes = { class: "quiet", "aria-label": `${name} page of ${label}`, "data-key": name };
    return h("button", { ...attributes, disabled, onclick: () => onPage(page) }, text);
  };
  const last = data.first + data.rows.length;
  return data.pages > 1 && h(
    "div",
    { class: "pager" },
    h("span", {}, `${whole(data.first + 1)}–${whole(last)} of ${whole(data.total)}`),
    button("First", "«", 1),
    button("Previous", "‹", data.page - 1),
    button("Next", "›", data.page + 1),
    button("Last", "»", data.pages),
  );
}

/** A share as a number and as a bar. */
export function shareBar(share) {
  const style = { "--w": `${100 * share}%` };
  return [h("span", { class: "share" }, percent(share)), h("span", { class: "bar c0", style })];
}

/** A text box that calls `onChange` with its value once the user has paused typing. */
export function liveInput(attributes, onChange) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    // The user may have gone to another screen meanwhile.
    timer = setTimeout(() => target.isConnected && onChange(target.value), 150);
  };
  return h("input", { ...attributes, oninput });
}

export function searchBox(label, value, onChange) {
  return liveInput({ type: "search", placeholder: label, "aria-label": label, value }, onChange);
}

/**
 * Return a function that fills `element` with `draw(await fetchData())` each time it is called.
 *
 * The old content stays until the new one is there, and an answer that was overtaken is dropped. If
 * the keyboard's focus was on an element with a `data-key`, it moves to the new one with that key.
 */
export function liveRegion(element, fetchData, draw) {
  let latest = 0;
  setChildren(element, loadingState());
  return async function update() {
    const turn = ++latest;
    element.setAttribute("aria-busy", "true");
    let content;
    try {
      const data = await fetchData();
      if (turn !== latest) return;
      content = draw(data);
    } catch (error) {
      if (turn !== latest || error.name === "AbortError") return;
      content = errorState(error, update);
    }
    const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
    setChildren(element, content).setAttribute("aria-busy", "false");
    const keyed = [...element.querySelectorAll("[data-key]")];
    keyed.find((candidate) => candidate.dataset.key === key)?.focus({ preventScroll: true });
  };
}

/** A task's text. An empty one would be invisible. */
export function taskText(task) {
  return task.trim() ? task : h("i", { class: "soft" }, "no task");
}
