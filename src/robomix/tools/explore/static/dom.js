// Building elements. Strings always become text nodes, so users' text is never read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's security policy forbids the style attribute, but allows setting properties.
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replace an element's children. Arrays are flattened, and null, undefined and false are skipped. */
export function setChildren(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => (child ?? false) !== false);
  element.replaceChildren(...shown);
  return element;
}

/** An HTML element: `h("a", { href, onclick, style: { "--w": "40%" } }, "text", [more])`. */
export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** An SVG element, with the arguments of `h`. */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function loadingState(text = "Loading") {
  return h("p", { class: "state loading", role: "status" }, h("span", { class: "spinner" }), text);
}

export function emptyState(title, ...advice) {
  return h("div", { class: "state" }, h("b", {}, title), h("p", {}, advice));
}

/** Show an error's message, with a button that calls `retry` if that is given. */
export function errorState(error, retry) {
  return h(
    "div",
    { class: "state failed", role: "alert" },
    h("b", {}, "This cannot be shown"),
    h("p", {}, error.message),
    retry && h("button", { onclick: () => retry() }, "Try again"),
  );
}

/** Fill `element` with what the async function `build` returns, with loading and error states. */
export async function load(element, build) {
  setChildren(element, loadingState());
  try {
    setChildren(element, await build());
  } catch (error) {
    if (error.name !== "AbortError") setChildren(element, errorState(error, () => load(element, build)));
  }
}

/** A labelled drop-down list. `options` are `[value, text]` pairs. */
export function select(label, options, chosen, onChange) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onChange(event.target.value) },
    options.map(([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text)),
  );
}

/** A row of buttons of which one is pressed. The arguments are those of `select`. */
export function segmented(label, options, chosen, onChange) {
  const buttons = options.map(([value, text]) => {
    const onclick = () => {
      buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
      onChange(value);
    };
    const button = h("button", { "aria-pressed": String(value === chosen), onclick }, text);
    return button;
  });
  return h("span", { class: "segmented", role: "group", "aria-label": label }, buttons);
}
