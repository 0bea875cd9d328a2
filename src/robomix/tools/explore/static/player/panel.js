// The panel of curves: its groups, the search for dimensions and the window of frames that they show.

import { h, select } from "../dom.js";
import { whole } from "../format.js";
import { setParams } from "../router.js";
import { CurveGroup, LONGEST_WINDOW } from "./curves.js";

const WINDOWS = [50, 200, 1000, LONGEST_WINDOW];

/** Hide the dimensions whose name and group lack one of the words of `text`. */
function filterDimensions(panel, text) {
  const words = text.toLowerCase().split(/\s+/);
  for (const figure of panel.querySelectorAll(".dimension-chart")) {
    const name = `${figure.closest(".curve-group").dataset.group} ${figure.dataset.name}`.toLowerCase();
    figure.hidden = !words.every((word) => name.includes(word));
  }
}

/** Returns the `element`, and `zoom(steps)`, which makes the window shorter or longer. */
export function curvePanel(groups, context, params, firstGroup) {
  const { playback } = context;
  const curves = groups.map((group, color) => new CurveGroup(group, { ...context, color: color && color + 1 }));
  const lengths = [...new Set(WINDOWS.map((length) => Math.min(length, playback.frames)))];
  let length = lengths.find((frames) => frames === Number(params.get("window"))) ?? lengths.at(-1);
  let [first, stop] = [0, 0];
  const range = h("small", { class: "range" });

  function placeWindow() {
    const before = Math.floor(length * (playback.isPlaying ? 0.1 : 0.5));
    first = Math.max(0, Math.min(playback.frame - before, playback.frames - length));
    stop = first + length;
    range.textContent = `Frames ${whole(first)} to ${whole(stop - 1)}`;
    curves.forEach((group) => group.setWindow(first, stop));
  }

  function setLength(chosen) {
    chooser.value = length = Number(chosen);
    setParams({ window: length === lengths.at(-1) ? null : length });
    placeWindow();
  }

  const label = (frames) => (frames === playback.frames ? "Whole episode" : `${whole(frames)} frames`);
  const chooser = select("Window", lengths.map((frames) => [frames, label(frames)]), length, setLength);
  const oninput = () => {
    setParams({ find: search.value });
    filterDimensions(element, search.value);
  };
  const search = h("input", { type: "search", placeholder: "Find dimensions", "aria-label": "Find dimensions", value: params.get("find"), oninput });
  const element = h("section", { class: "card curves", ondimensions: () => filterDimensions(element, search.value) },
    h("div", { class: "toolbar" }, search, h("span", { class: "spacer" }), range, chooser),
    h("div", { class: "curve-groups" }, firstGroup, curves.map((group) => group.element)));
  playback.follow((frame) => (frame < first || frame >= stop) && placeWindow());
  return { element, zoom: (steps) => setLength(lengths[lengths.indexOf(length) - steps] ?? length) };
}
