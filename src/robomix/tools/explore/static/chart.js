// A line chart in SVG, which fills the width of its container.

import { h, setChildren, svg } from "./dom.js";
import { short } from "./format.js";

const COLORS = 8;

/** The class that gives an element the palette's nth colour. */
export function colorClass(number) {
  return `c${number % COLORS}`;
}

/** A legend. Each item has a `label` and a `color`, which is a number for `colorClass`. */
export function legend(items) {
  const key = (item) => h("span", {}, h("i", { class: `key ${colorClass(item.color)}` }), item.label);
  return h("div", { class: "legend" }, items.map(key));
}

/** Round values between `low` and `high`, about `count` of them. */
function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 1.5 >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

/** Like `ticks`, for a logarithmic axis. */
function logTicks(low, high, count) {
  const decades = Math.log10(high / low);
  const factors = 3 * decades <= count + 1 ? [1, 2, 5] : 2 * decades <= count + 1 ? [1, 3] : [1];
  const values = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += Math.ceil(decades / count)) {
    values.push(...factors.map((factor) => factor * 10 ** power));
  }
  return values.filter((value) => value >= low && value <= high);
}

/** The lowest and the highest finite value of some arrays, moved apart if they are equal. */
export function extent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  if (low > high) return [0, 1];
  const margin = high - low > 1e-9 * Math.abs(high) ? 0 : Math.abs(high) / 10 || 1;
  return [low - margin, high + margin];
}

/** The path of a series. A value that is null leaves a gap. */
function outline(series, toX, toY) {
  let isDrawing = false;
  const parts = Array.from(series.y, (value, n) => {
    const command = isDrawing ? "L" : "M";
    isDrawing = Number.isFinite(value);
    if (!isDrawing) return "";
    const point = `${toX(series.x?.[n] ?? n).toFixed(1)} ${toY(value).toFixed(1)}`;
    // The line of length zero makes a point without neighbours visible.
    return command === "M" ? `M${point}h0` : `L${point}`;
  });
  return parts.join("");
}

/**
 * Create a chart.
 *
 * Options:
 *   label     what the chart shows, for screen readers.
 *   series    `{ y, x, color, class }` for each line. `x` defaults to 0, 1, 2 and so on.
 *   bands     `{ from, to, class, title }` for each shaded range of x.
 *   marks     `{ x, y, href, title }` for each point that is a link.
 *   xDomain, yDomain   `[low, high]`. They default to the extent of the series.
 *   isLogarithmic      true for a logarithmic y axis. `yDomain` must then lie above 0.
 *   height    in pixels.
 *   xAxis, yAxis       false hides that axis. A `yAxis` of "ends" labels only the extremes.
 *   onPick    called with x when the user clicks or drags.
 *
 * Returns `{ element, setCursor(x), update(options) }`. The cursor is cheap to move, because the
 * rest of the chart is not drawn again.
 */
export function lineChart(initial) {
  const options = { series: [], bands: [], marks: [], height: 120, xAxis: true, yAxis: true, ...initial };
  const drawing = svg("svg", { role: "group", "aria-label": options.label });
  const element = h("div", { class: options.onPick ? "chart pickable" : "chart" }, drawing);
  const cursor = svg("path", { class: "cursor" });
  let [cursorX, width] = [null, 0];
  let toX, toY, fromX;

  const line = (series) =>
    svg("path", {
      class: `line ${colorClass(series.color ?? 0)} ${series.class ?? ""}`,
      d: outline(series, toX, toY),
    });

  function draw() {
    const { series, bands, marks, height, xAxis, yAxis } = options;
    drawing.style.height = `${height}px`;
    if (!width) return;
    const [left, right, top, bottom] = [yAxis === "ends" ? 52 : yAxis ? 42 : 4, width - 4, 6, height - (xAxis ? 18 : 6)];
    const [x0, x1] = options.xDomain ?? extent(series.map((s) => s.x ?? [0, s.y.length - 1]));
    const [y0, y1] = options.yDomain ?? extent(series.map((s) => s.y));
    toX = (x) => left + ((x - x0) / (x1 - x0 || 1)) * (right - left);
    const [scaled, yTicks] = options.isLogarithmic ? [Math.log, logTicks] : [Number, ticks];
    toY = (y) => bottom - ((scaled(y) - scaled(y0)) / (scaled(y1) - scaled(y0) || 1)) * (bottom - top);
    fromX = (pixel) => Math.min(x1, Math.max(x0, x0 + ((pixel - left) / (right - left)) * (x1 - x0)));
    const band = ({ from, to, class: extra = "", title }) => {
      const [start, stop] = [Math.max(toX(from), left), Math.min(toX(to), right)];
      const box = { x: start, y: top, width: Math.max(stop - start, 1), height: bottom - top };
      return svg("rect", { class: `shade ${extra}`, ...box }, title && svg("title", {}, title));
    };
    const mark = ({ x, y, href, title }) =>
      svg("a", { href, class: "mark", "aria-label": title },
        svg("circle", { cx: toX(x), cy: toY(y), r: 5 }, svg("title", {}, title)));
    setChildren(
      drawing,
      bands.map(band),
      yAxis && (yAxis === "ends" ? [y0, y1] : yTicks(y0, y1, Math.max(2, (bottom - top) / 40))).map((y) => [
        svg("path", { class: "rule", d: `M${left} ${toY(y)}H${right}` }),
        svg("text", { x: left - 6, y: toY(y) + 3.5, "text-anchor": "end" }, short(y, yAxis === "ends" ? 3 : 4)),
      ]),
      xAxis && svg("path", { class: "rule", d: `M${left} ${bottom}H${right}` }),
      xAxis && ticks(x0, x1, Math.max(2, (right - left) / 80)).map((x) =>
        svg("text", { x: toX(x), y: height - 4, "text-anchor": "middle" }, short(x, 4))),
      series.map(line),
      cursor,
      marks.map(mark),
    );
    setCursor(cursorX);
  }

  function setCursor(x) {
    cursorX = x;
    if (width) cursor.setAttribute("d", x === null ? "" : `M${toX(x)} 0V${options.height - (options.xAxis ? 18 : 0)}`);
  }

  function pick(event) {
    if (!options.onPick || event.buttons !== 1 || event.target.closest("a")) return;
    if (event.type === "pointerdown") element.setPointerCapture(event.pointerId);
    if (!element.hasPointerCapture(event.pointerId)) return;
    options.onPick(fromX(event.clientX - element.getBoundingClientRect().left));
  }

  element.addEventListener("pointerdown", pick);
  element.addEventListener("pointermove", pick);
  new ResizeObserver(() => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    draw();
  }).observe(element);
  draw();

  function update(changes) {
    Object.assign(options, changes);
    draw();
  }
  return { element, setCursor, update };
}
