// The scrubber: the whole episode, with its shaded frames, subtasks, findings and loss.

import { extent } from "../chart.js";
import { h, setChildren, svg } from "../dom.js";
import { short, whole } from "../format.js";

// With more changes than this, a text's runs would be too narrow to read.
const MOST_TEXT_RUNS = 200;

export class Timeline {
  /** `bands` have `runs` of `[first, count]`, a `reason` and a `class`. */
  constructor(playback, bands) {
    this.playback = playback;
    const paths = bands.map((band) =>
      svg("path", { class: `band ${band.class}`, d: band.runs.map(([first, count]) => `M${first} 0h${count}v1h${-count}z`).join("") },
        svg("title", {}, band.reason)));
    this.loss = svg("path", { class: "loss" });
    this.texts = h("div", { class: "text-runs" });
    this.pins = h("div", { class: "pins" });
    const head = h("div", { class: "playhead" });
    const slider = { role: "slider", tabindex: 0, "aria-label": "Frame", "aria-valuemin": 0, "aria-valuemax": playback.frames - 1 };
    const lanes = svg("svg", { viewBox: `0 0 ${playback.frames} 1`, preserveAspectRatio: "none" }, paths, this.loss);
    this.track = h("div", { class: "track", ...slider }, lanes, this.texts, head);
    this.element = h("div", { class: "timeline" }, this.pins, this.track);
    playback.follow((frame) => {
      head.style.left = this.#percent(frame + 0.5);
      this.track.setAttribute("aria-valuenow", frame);
    });
    for (const type of ["pointerdown", "pointermove", "lostpointercapture"]) {
      this.track.addEventListener(type, (event) => this.#scrub(event));
    }
  }

  /** Draw the loss at some frames. Returns words for its range. */
  setLoss(frames, losses) {
    const [low, high] = extent([losses]);
    const points = frames.flatMap((frame, n) => (losses[n] === null ? [] : `${frame + 0.5} ${0.93 - (0.86 * (losses[n] - low)) / (high - low)}`));
    this.loss.setAttribute("d", points.length ? `M${points[0]}L${points.join("L")}` : "");
    return `${short(low)} to ${short(high)}`;
  }

  /** Show where a text changes, such as a subtask. */
  setTextRuns({ starts, texts }) {
    if (starts.length > MOST_TEXT_RUNS) return;
    const run = (start, n) => {
      const style = { left: this.#percent(start), width: this.#percent((starts[n + 1] ?? this.playback.frames) - start) };
      return h("span", { class: "clipped", title: texts[n], style }, texts[n]);
    };
    setChildren(this.texts, starts.map(run));
  }

  /** Mark findings at their frames. */
  setFindings(findings) {
    const pin = (finding, { first, last }) => {
      const label = `${finding.kind} at frame ${whole(first)}`;
      const style = { left: this.#percent((first + last + 1) / 2), width: this.#percent(last - first + 1) };
      return h("button", { class: `pin ${finding.severity}`, title: label, "aria-label": label, style, onclick: () => this.playback.seek(first) });
    };
    setChildren(this.pins, findings.map((finding) => finding.frames.map((range) => pin(finding, range))));
  }

  #percent(frame) {
    return `${(100 * frame) / this.playback.frames}%`;
  }

  #scrub(event) {
    const { playback, track } = this;
    if (event.type === "pointerdown" && event.button === 0) {
      track.setPointerCapture(event.pointerId);
      playback.pause();
      playback.isScrubbing = true;
    }
    if (!playback.isScrubbing) return;
    playback.isScrubbing = event.type !== "lostpointercapture";
    const { left, width } = track.getBoundingClientRect();
    playback.seek(playback.isScrubbing ? Math.floor(((event.clientX - left) / width) * playback.frames) : playback.frame);
  }
}
