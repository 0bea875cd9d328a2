// The Overview's heads, and the distribution of each dimension for the members of one head.

import { get } from "./api.js";
import { colorClass, lineChart } from "./chart.js";
import { emptyState, h, segmented, setChildren } from "./dom.js";
import { counted, duration, percent, short } from "./format.js";
import { setParams } from "./router.js";
import { liveRegion } from "./table.js";

// The bars under a histogram are this far apart, where the histogram is 1 high.
const BAR_SPACING = 0.075;
// A dataset's ranges must differ from the others' by this factor for the legend to say so.
const NOTABLE_FACTOR = 5;

/** Words for a member whose ranges are much wider or narrower than the others', or else false. */
function widthNote({ width }) {
  if (width >= NOTABLE_FACTOR) return `${short(width, 2)}× wider`;
  return width > 0 && width <= 1 / NOTABLE_FACTOR && `${short(1 / width, 2)}× narrower`;
}

function memberLabel(member) {
  return member.datasets > 1 ? `The other ${counted(member.datasets, "dataset")}` : member.name;
}

function memberClass(member, number) {
  return member.datasets > 1 ? "note" : colorClass(number);
}

function dimensionFigure(dimension, members) {
  const [low, high] = dimension.axis;
  const series = members.flatMap((member, number) => {
    const [heights, range] = [dimension.heights[number], dimension.ranges[number]];
    if (range === null) return [];
    const width = (high - low) / heights.length;
    // The outline of the bins that are not empty, as steps that start and end at zero.
    const [first, last] = [heights.findIndex(Boolean), heights.findLastIndex(Boolean)];
    const bins = heights.slice(first, last + 1);
    const x = [...bins, 0].flatMap((_, n) => Array(2).fill(low + (first + n) * width));
    const y = [0, ...bins.flatMap((height) => [height, height]), 0];
    const level = -(number + 1.3) * BAR_SPACING;
    const [color, style] = [number, `member-${number} ${memberClass(member, number)}`];
    return [
      { x, y, color, class: `area ${style} ${widthNote(member) ? "unusual" : ""}` },
      { x: range, y: [level, level], color, class: `range-bar ${style}` },
    ];
  });
  const depth = (members.length + 1.3) * BAR_SPACING;
  const ranges = members.map((member, number) => {
    const range = dimension.ranges[number];
    return `${memberLabel(member)}: ${range ? `${short(range[0])} to ${short(range[1])}` : "absent"}`;
  }).join("\n");
  const size = { xDomain: dimension.axis, yDomain: [-depth, 1], height: 24 + 72 * (1 + depth) };
  const chart = lineChart({ label: `${dimension.name}. ${ranges}`, series, yAxis: false, ...size });
  return h("figure", { title: ranges }, h("figcaption", {}, h("span", {}, dimension.name)), chart.element);
}

function drawDistributions({ members, dimensions }) {
  if (dimensions.length === 0) return emptyState("No state", "The datasets of this head have no state.");
  const grid = h("div", { class: "grid" }, dimensions.map((dimension) => dimensionFigure(dimension, members)));
  const single = (number) =>
    grid.querySelectorAll(".line").forEach((line) =>
      line.classList.toggle("faded", number !== null && !line.classList.contains(`member-${number}`)));
  const key = (member, number) => {
    const [on, off] = [() => single(number), () => single(null)];
    return h("span", { tabindex: 0, onmouseenter: on, onfocus: on, onmouseleave: off, onblur: off },
      h("i", { class: `key ${memberClass(member, number)}` }),
      memberLabel(member),
      widthNote(member) && h("span", { class: "badge warning" }, widthNote(member)));
  };
  const isPooled = members.at(-1).datasets > 1;
  return [
    h("div", { class: "legend" }, isPooled && h("b", {}, "The most unusual:"), members.map(key)),
    grid,
  ];
}

/** The card of heads. Its `showHead(head, role)` selects a head and scrolls to it. */
export function distributionsCard(heads, params, signal) {
  const query = { head: params.get("head") ?? heads[0]?.head, role: params.get("role") ?? "actions" };
  const [list, roles, body] = [h("div", { class: "heads" }), h("span"), h("div")];
  const update = heads.length
    ? liveRegion(body, () => get("/api/distributions", query, signal), drawDistributions)
    : () => setChildren(body, emptyState("No heads", "The mixture has no usable dataset with actions."));

  const buttons = heads.map(({ head, datasets, seconds, share }) =>
    h("button", { title: head, onclick: () => choose({ head }) },
      h("b", { class: "clipped" }, head),
      h("small", {}, [counted(datasets, "dataset"), seconds !== null && duration(seconds), percent(share)].filter(Boolean).join(" · "))));
  const markHead = () => buttons.forEach((button, n) => button.setAttribute("aria-pressed", heads[n].head === query.head));
  const drawRoles = () =>
    setChildren(roles, segmented("Values", [["actions", "Actions"], ["state", "State"]], query.role, (role) => choose({ role })));

  function choose(changes) {
    Object.assign(query, changes);
    setParams(query, { push: true });
    markHead();
    return update();
  }

  async function showHead(head, role) {
    await choose({ head, role });
    drawRoles();
    element.scrollIntoView();
  }

  setChildren(list, buttons);
  markHead();
  drawRoles();
  const hint = "The datasets of a head share their statistics, so their values should overlap. The bars span the 1st to the 99th percentile.";
  const header = h("header", {}, h("h2", {}, "Heads"), h("small", { class: "clipped spacer", title: hint }, hint), roles);
  const element = h("section", { class: "card", id: "distributions" }, header, list, body);
  return { element, update, showHead };
}
