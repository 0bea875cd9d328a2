// The Loss screen: the run's loss curves with their spikes. Every step leads to its batch.

import { get, url } from "./api.js";
import { legend, lineChart } from "./chart.js";
import { emptyState, h, select, setChildren } from "./dom.js";
import { counted, short, whole } from "./format.js";
import { navigate, refresh, setParams } from "./router.js";
import { onChange } from "./status.js";
import { liveRegion } from "./table.js";
import { throttled } from "./timing.js";

const SPIKES_AT_ONCE = 20;
const MOST_MARKS = 200;
const UPDATE_MILLISECONDS = 10_000;

const batchUrl = (step) => url("/batch", { step });

/** A field that opens the batch of the step that the user types. */
export function stepForm(step) {
  const field = h("input", { type: "number", min: 1, value: step, required: true, "aria-label": "Step", placeholder: "Step" });
  const onsubmit = (event) => {
    event.preventDefault();
    navigate(batchUrl(field.valueAsNumber));
  };
  return h("form", { class: "step-form", onsubmit }, field, h("button", {}, "Open step"));
}

function chartCard(title, tools, run, series, marks = []) {
  const values = [...series.flatMap((line) => line.y), ...marks.map((mark) => mark.y)].filter(Number.isFinite);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const chart = lineChart({
    label: title,
    series,
    marks,
    height: Math.round(Math.min(420, innerHeight * 0.28)),
    xDomain: [0, run.last_step],
    yDomain: low < high ? [low, high] : undefined,
    isLogarithmic: low > 0 && high > 10 * low,
    onPick: (step) => navigate(batchUrl(Math.max(1, Math.round(step)))),
  });
  return h("section", { class: "card" },
    h("div", { class: "toolbar" }, h("h2", {}, title), h("span", { class: "spacer" }), tools), chart.element, legend(series));
}

function overallCard(run) {
  const series = [
    { ...run.training, color: 0, label: "Training" },
    { ...run.validation, color: 2, label: "Validation", class: run.validation.x.length === 1 ? "single" : "" },
  ].filter((line) => line.x.length);
  // A spike of one sample may leave its step's mean low, so no mark is drawn below the curve.
  const { x, y } = run.training;
  const curveAt = (step) => y.at(x.findIndex((logged) => logged >= step)) ?? -Infinity;
  const mark = ({ step, loss }) => ({ x: step, y: Math.max(loss, curveAt(step)), href: batchUrl(step), title: `Spike at step ${whole(step)}` });
  const hint = h("small", {}, "Click a red spike, or any step, to see its samples");
  return chartCard("Loss", hint, run, series, run.spikes.slice(0, MOST_MARKS).map(mark));
}

function datasetCard(run, params) {
  const series = run.by_dataset.map((line, color) => ({ ...line, color, label: line.name }));
  const options = [["", "Highest losses"], ...run.datasets.map((name) => [name, name])];
  const chooser = select("Dataset", options, params.get("dataset") ?? "", (dataset) => {
    setParams({ dataset });
    refresh();
  });
  return chartCard("Training loss by dataset", chooser, run, series);
}

function table(headings, rows) {
  const heading = ([text, isText]) => h("th", { class: isText && "left" }, text);
  return h("table", {}, h("thead", {}, h("tr", {}, headings.map(heading))), h("tbody", {}, rows));
}

function playerLink({ dataset, episode }, frame, frames) {
  return h("td", { class: "name" }, h("a", { href: url("/player", { dataset, episode, frame }) }, `${dataset}, episode ${episode}, ${frames}`));
}

/** `shown.rows` is the number of spikes to list. It outlasts this card, which is drawn anew. */
function spikeCard({ spikes }, shown) {
  if (!spikes.length) {
    return h("section", { class: "card" }, emptyState("No spikes", "No step's loss lay far above that of the steps before it."));
  }
  const row = ({ step, loss, usual_loss, metric, ratio, worst }) =>
    h("tr", {},
      h("td", { class: "left" }, h("a", { href: batchUrl(step) }, `Step ${whole(step)}`)),
      [`${short(ratio)}× the usual ${metric}`, short(loss), short(usual_loss)].map((text) => h("td", {}, text)),
      worst ? playerLink(worst, worst.frame, `frame ${whole(worst.frame)}`) : h("td", { class: "left soft" }, "Open the step to find it"));
  const list = table([["Step"], ["Size"], ["Mean loss"], ["Usual"], ["Worst sample", true]], []);
  const showRows = (count) => {
    shown.rows = count;
    setChildren(list.tBodies[0], spikes.slice(0, count).map(row));
    more.hidden = count >= spikes.length;
  };
  const more = h("button", { onclick: () => showRows(shown.rows + SPIKES_AT_ONCE) }, "Show more");
  showRows(shown.rows);
  const about = "One bad sample hardly moves a step's mean loss. So a step is also a spike if its worst sample is far worse than usual.";
  return h("section", { class: "card spikes" },
    h("h2", {}, `${counted(spikes.length, "spike")}, largest first`), h("p", { class: "lead" }, about), list, more);
}

function sourceCard({ sources }) {
  const row = (source) => {
    const frames = source.first === source.last ? `frame ${whole(source.first)}` : `frames ${whole(source.first)} to ${whole(source.last)}`;
    return h("tr", {}, playerLink(source, source.last, frames), h("td", {}, whole(source.spikes)));
  };
  const about = "The episodes of the spikes' worst samples. The cause lies in the chunks that start at these frames.";
  return h("section", { class: "card sources" },
    h("h2", {}, "Where the spikes come from"), h("p", { class: "lead" }, about), table([["Episode"], ["Spikes"]], sources.map(row)));
}

export async function show(root, params, signal) {
  const [steps, body] = [h("small"), h("div")];
  const shown = { rows: SPIKES_AT_ONCE };

  function draw(run) {
    if (!run.training.x.length) {
      return emptyState("The run has logged no training loss", "The curve will appear here once it has trained for some steps.");
    }
    steps.textContent = counted(run.last_step, "step");
    return [
      h("div", { class: "grid loss-cards" }, overallCard(run), run.datasets.length > 1 && datasetCard(run, params)),
      h("div", { class: "grid loss-cards" }, spikeCard(run, shown), run.sources.length > 0 && sourceCard(run)),
    ];
  }

  const update = liveRegion(body, () => get("/api/loss", { dataset: params.get("dataset") }, signal), draw);
  setChildren(root, h("div", { class: "toolbar" }, h("h1", {}, "Training"), steps, h("span", { class: "spacer" }), stepForm(null)), body);
  // The curves follow a run that is still training.
  onChange(["logs"], throttled(update, UPDATE_MILLISECONDS), signal);
  await update();
}
