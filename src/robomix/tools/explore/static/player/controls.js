// The buttons below the timeline, and the keys that do the same.

import { h, select, svg } from "../dom.js";
import { whole } from "../format.js";
import { setParams } from "../router.js";

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4];
const ICONS = {
  play: "M4 2l10 6-10 6z",
  pause: "M3 2h4v12H3zM9 2h4v12H9z",
  back: "M3 3h2v10H3zM13 3v10L6 8z",
  forward: "M11 3h2v10h-2zM3 3v10l7-5z",
};
const KEYS = [
  ["Space", "Play or pause"],
  ["← →", "One frame, or ten with Shift"],
  ["Home End", "First or last frame"],
  ["+ −", "Zoom the curves"],
  ["P N", "Previous or next episode"],
];

function iconButton(name, label, onclick) {
  const icon = svg("svg", { viewBox: "0 0 16 16" }, svg("path", { class: "solid", d: ICONS[name] }));
  return h("button", { class: "icon", "aria-label": label, title: label, onclick }, icon);
}

export function transport(playback, fps, params) {
  const toggle = iconButton("play", "Play", () => playback.toggle());
  toggle.classList.add("primary");
  playback.addEventListener("state", () => {
    toggle.title = toggle.ariaLabel = playback.isPlaying ? "Pause" : "Play";
    toggle.querySelector("path").setAttribute("d", playback.isPlaying ? ICONS.pause : ICONS.play);
  });
  playback.speed = SPEEDS.find((speed) => speed === Number(params.get("speed"))) ?? 1;
  const speeds = select("Speed", SPEEDS.map((speed) => [speed, `${speed}×`]), playback.speed, (chosen) => {
    playback.speed = Number(chosen);
    setParams({ speed: playback.speed === 1 ? null : chosen });
    speeds.blur();
  });
  const position = h("span", { class: "position" });
  playback.follow((frame) => {
    const time = fps ? ` · ${(frame / fps).toFixed(2)} s` : "";
    position.textContent = `Frame ${whole(frame)} of 0–${whole(playback.frames - 1)}${time}`;
  });
  const back = iconButton("back", "Previous frame", () => playback.step(-1));
  const forward = iconButton("forward", "Next frame", () => playback.step(1));
  return [back, toggle, forward, speeds, position];
}

export function keyHelp() {
  const rows = KEYS.map(([keys, meaning]) => [h("dt", {}, keys.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, meaning)]);
  return h("details", { class: "keys" }, h("summary", { class: "button" }, "Keys"), h("dl", { class: "card" }, rows));
}

/** `zoom` and `turn` take 1 or -1. `turn` goes to another episode. */
export function listenToKeys(playback, { zoom, turn }, signal) {
  const actions = {
    " ": () => playback.toggle(),
    ArrowLeft: (event) => playback.step(event.shiftKey ? -10 : -1),
    ArrowRight: (event) => playback.step(event.shiftKey ? 10 : 1),
    Home: () => playback.step(-playback.frames),
    End: () => playback.step(playback.frames),
    "+": () => zoom(1),
    "=": () => zoom(1),
    "-": () => zoom(-1),
    p: () => turn(-1),
    n: () => turn(1),
  };
  const onKey = (event) => {
    const isTyping = event.target.closest("input, textarea, select") || document.querySelector("dialog[open]");
    // Space presses a button that the keyboard has reached, but not one that was merely clicked.
    const pressesButton = event.key === " " && event.target.matches(":is(button, summary)") && event.target !== clicked;
    if (isTyping || pressesButton || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key](event);
  };
  let clicked = null;
  addEventListener("pointerdown", (event) => (clicked = event.target.closest("button, summary")), { signal });
  addEventListener("keydown", onKey, { signal });
}
