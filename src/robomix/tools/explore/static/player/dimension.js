// One dimension's small chart, with its name and a value.

import { lineChart } from "../chart.js";
import { h } from "../dom.js";

const MOST_POINTS = 400;

export function formatValue(value) {
  if (!Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  return size >= 1e4 && size < 1e12 ? value.toFixed(size < 1e6 ? 1 : 0) : String(Number(value.toPrecision(5)));
}

/**
 * The points of a curve from frame `first` to `stop`. Of many frames, only the lowest and the
 * highest of each stretch are kept, so that a jump in a single frame stays visible.
 */
export function thinned(valueAt, first, stop) {
  const size = Math.ceil((2 * (stop - first)) / MOST_POINTS);
  const x = [];
  for (let start = first; start < stop; start += size) {
    let [low, high] = [start, start];
    for (let frame = start; frame < Math.min(start + size, stop); frame++) {
      const isFirstNumber = !Number.isFinite(valueAt(low));
      if (isFirstNumber || valueAt(frame) < valueAt(low)) low = frame;
      if (isFirstNumber || valueAt(frame) > valueAt(high)) high = frame;
    }
    x.push(...new Set([Math.min(low, high), Math.max(low, high)]));
  }
  return { x, y: x.map(valueAt) };
}

export function dimensionChart(name, options = {}) {
  const height = Math.round(Math.min(Math.max(innerHeight / 14, 52), 100));
  const chart = lineChart({ label: name, height, xAxis: false, yAxis: "ends", ...options });
  const value = h("span", { class: "value" });
  const caption = h("figcaption", {}, h("span", { title: name }, name), value);
  return { name, chart, value, element: h("figure", { class: "dimension-chart", "data-name": name }, caption, chart.element) };
}
