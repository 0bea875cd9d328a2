// One column or feature: a chart for each dimension, over a window that follows the cursor.

import { errorState, h, loadingState, setChildren } from "../dom.js";
import { counted } from "../format.js";
import { dimensionChart, formatValue, thinned } from "./dimension.js";
import { getPacked } from "./packed.js";

/** The most frames that are fetched and drawn at once. */
export const LONGEST_WINDOW = 4096;
const MOST_BANDS = 100;

/** The runs of frames whose value is NaN or infinite. */
function invalidRuns(valueAt, first, stop) {
  const runs = [];
  for (let frame = first; frame < stop; frame++) {
    if (Number.isFinite(valueAt(frame))) continue;
    const last = runs.at(-1);
    if (last && last[0] + last[1] === frame) last[1]++;
    else runs.push([frame, 1]);
  }
  return runs;
}

function chartBands(bands, first, stop) {
  return bands.flatMap((band) =>
    band.runs
      .filter(([start, count]) => start < stop && start + count > first)
      .slice(0, MOST_BANDS)
      .map(([start, count]) => ({ from: start - 0.5, to: start + count - 0.5, class: band.class, title: band.reason })));
}

export class CurveGroup {
  #dimensions = [];
  // The frames that have been fetched: `first`, `stop` and their `values`, frame by frame.
  #page = null;
  #isFetching = false;
  #window = [0, 0];

  constructor(group, { query, playback, bands, color, signal }) {
    Object.assign(this, { group, query, playback, bands, color, signal });
    const shown = group.dimensions.length;
    const size = shown < group.width ? `the first ${shown} of ${group.width} dimensions` : counted(shown, "dimension");
    this.state = h("div");
    this.grid = h("div", { class: "dimension-grid" });
    this.element = h("details", { class: "curve-group", "data-group": group.name, open: group.is_open, ontoggle: () => this.#draw() },
      h("summary", {}, h("b", {}, group.name), h("small", {}, group.role && `used as ${group.role} · `, size)),
      this.state, this.grid);
    playback.follow(() => this.#showCursor());
  }

  /** Draw the frames from `first` to `stop`. */
  setWindow(first, stop) {
    this.#window = [first, stop];
    this.#draw();
  }

  #valueAt(dimension, frame) {
    const { first, stop, values } = this.#page;
    return frame >= first && frame < stop ? values[(frame - first) * this.group.dimensions.length + dimension] : undefined;
  }

  #draw() {
    const [first, stop] = this.#window;
    if (!this.element.open || first === stop) return;
    if (!this.#page || first < this.#page.first || stop > this.#page.stop) return void this.#fetch();
    if (!this.#dimensions.length) {
      const onPick = (frame) => this.playback.step(Math.round(frame) - this.playback.frame);
      this.#dimensions = this.group.dimensions.map((name) => dimensionChart(name, { onPick }));
      setChildren(this.grid, this.#dimensions.map(({ element }) => element));
      this.element.dispatchEvent(new Event("dimensions", { bubbles: true }));
    }
    this.#dimensions.forEach(({ chart }, dimension) => {
      const valueAt = (frame) => this.#valueAt(dimension, frame);
      // Converted values are missing only in frames that are shaded already.
      const runs = this.query.mode === "stored" ? invalidRuns(valueAt, first, stop) : [];
      chart.update({
        series: [{ ...thinned(valueAt, first, stop), color: this.color }],
        bands: chartBands([...this.bands, { runs, class: "invalid", reason: "NaN or infinite" }], first, stop),
        xDomain: [first - 0.5, stop - 0.5],
      });
    });
    this.#showCursor();
  }

  #showCursor() {
    if (!this.element.open) return;
    const { frame } = this.playback;
    this.#dimensions.forEach(({ chart, value }, dimension) => {
      const number = this.#valueAt(dimension, frame);
      const isAbsent = number === undefined || (Number.isNaN(number) && this.query.mode !== "stored");
      value.textContent = isAbsent ? "–" : formatValue(number);
      chart.setCursor(number === undefined ? null : frame);
    });
  }

  async #fetch() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    if (!this.#page) setChildren(this.state, loadingState());
    const first = Math.max(0, Math.min(this.#window[0], this.playback.frames - LONGEST_WINDOW));
    try {
      const params = { ...this.query, group: this.group.name, first, count: LONGEST_WINDOW };
      const { header, bytes } = await getPacked("/api/player/curves", params, this.signal);
      const values = header.type === "float32" ? new Float32Array(bytes) : new Float64Array(bytes);
      this.#page = { first, stop: first + header.count, values };
    } catch (error) {
      return void setChildren(this.state, errorState(error, () => this.#draw()));
    } finally {
      this.#isFetching = false;
    }
    setChildren(this.state);
    this.#draw();
  }
}
