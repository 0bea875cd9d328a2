// The action chunk that starts at the cursor, and the run's prediction of it.

import { get } from "../api.js";
import { legend } from "../chart.js";
import { errorState, h, setChildren } from "../dom.js";
import { short, whole } from "../format.js";
import { dimensionChart } from "./dimension.js";
import { pause } from "../timing.js";

// Predictions take the processor away from decoding, so they are rarer during play.
const PAUSE_WHILE_PLAYING = 500;
const PAUSE_WHILE_LOADING = 700;

export function chunkGroup({ query, playback, signal }, hasRun) {
  const about = h("small");
  const state = h("div");
  const grid = h("div", { class: "dimension-grid" });
  const element = h("details", { class: "curve-group chunk", "data-group": "chunk", open: hasRun, ontoggle: update },
    h("summary", {}, h("b", {}, "Action chunk"), about), state, grid);
  let [dimensions, shown, isUpdating] = [[], null, false];

  function draw(chunk) {
    const loss = Number.isFinite(chunk.loss) ? ` · loss ${short(chunk.loss)}` : "";
    about.textContent = `of the sample at frame ${whole(chunk.frame)}${loss}`;
    element.dataset.frame = chunk.frame;
    const keys = [{ label: "Recorded", color: 0 }, { label: `Predicted at step ${whole(chunk.step)}`, color: 1 }];
    setChildren(state, chunk.predicted && legend(keys), chunk.note && h("p", { class: "lead" }, chunk.note));
    grid.hidden = !chunk.recorded;
    if (!chunk.recorded) return;
    if (dimensions.map(({ name }) => name).join() !== chunk.dimensions.join()) {
      dimensions = chunk.dimensions.map((name) => dimensionChart(name));
      setChildren(grid, dimensions.map((dimension) => dimension.element));
      element.dispatchEvent(new Event("dimensions", { bubbles: true }));
    }
    const bands = chunk.padding.map(([first, count]) => ({ from: first - 0.5, to: first + count - 0.5, title: "Padding" }));
    dimensions.forEach(({ chart }, n) => {
      const predicted = chunk.predicted ? [{ y: chunk.predicted[n], color: 1, class: "predicted" }] : [];
      chart.update({ series: [{ y: chunk.recorded[n], color: 0 }, ...predicted], bands });
    });
  }

  /** Fetch until the chunk is that of the cursor, one request at a time. */
  async function update() {
    if (isUpdating) return;
    isUpdating = true;
    try {
      while (element.open && shown !== playback.frame) {
        const chunk = await get("/api/player/chunk", { ...query, frame: playback.frame }, signal);
        draw(chunk);
        shown = chunk.is_loading ? null : chunk.frame;
        if (chunk.is_loading) await pause(PAUSE_WHILE_LOADING);
        else if (playback.isPlaying && hasRun) await pause(PAUSE_WHILE_PLAYING);
      }
    } catch (error) {
      grid.hidden = true;
      setChildren(state, errorState(error, update));
    }
    isUpdating = false;
  }

  playback.follow(update);
  return element;
}
