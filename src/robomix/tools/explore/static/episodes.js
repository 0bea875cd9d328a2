// The Episodes screen: one table over all datasets, which the server filters, sorts and pages.

import { get, url } from "./api.js";
import { emptyState, h, select, setChildren } from "./dom.js";
import { editButtons } from "./edits.js";
import { checkProgress, onResults } from "./findings.js";
import { counted, duration, percent, short, whole } from "./format.js";
import { navigate, setParams } from "./router.js";
import { status } from "./status.js";
import { liveInput, liveRegion, pager, searchBox, taskText } from "./table.js";

const SPLITS = { train: "Training", val: "Held out", excluded: "Excluded", filtered: "Filtered", broken: "Broken" };
const FILTERS = ["q", "dataset", "task", "no_task", "split", "finding", "min_frames", "max_frames", "min_idle", "min_loss"];

function player(row, frame) {
  return url("/player", { dataset: row.dataset, episode: row.episode, frame });
}

function tasksCell(row) {
  if (row.tasks.length === 0) return h("i", { class: "soft" }, "open the episode to see its task");
  return row.tasks.map((task, n) => [n > 0 && h("span", { class: "soft" }, " → "), taskText(task)]);
}

function splitCell(row) {
  const isPartial = !row.reason && row.used_frames < row.frames;
  return [
    h("span", { class: `split ${row.split}` }, SPLITS[row.split]),
    isPartial && h("small", {}, ` ${counted(row.used_frames, "frame")} used`),
  ];
}

function findingsCell(row) {
  const badge = ({ kind, severity, frame }) => h("a", { class: `badge ${severity}`, href: player(row, frame) }, kind);
  return [row.findings.map(badge), row.reason && h("span", { class: "soft" }, row.reason)];
}

// `order` is the direction of the first click, which puts the episodes to look at on top.
const COLUMNS = [
  { key: "dataset", heading: "Dataset", style: "text", cell: (row) => row.dataset, tip: (row) => row.dataset },
  { key: "episode", heading: "Episode", cell: (row) => h("a", { href: player(row), "data-key": player(row) }, row.episode) },
  { key: "task", heading: "Task", style: "text", cell: tasksCell, tip: (row) => row.tasks.join("\n") },
  { key: "frames", heading: "Frames", cell: (row) => whole(row.frames) },
  { key: "seconds", heading: "Duration", cell: (row) => duration(row.seconds) },
  { key: "idle", heading: "Idle", order: "desc", cell: (row) => (row.idle > 0 && row.idle < 0.01 ? "<1%" : percent(row.idle, 0)), help: "The share of frames whose whole action chunk is at rest" },
  { key: "loss", heading: "Loss", order: "desc", needsLosses: true, cell: (row) => short(row.loss), help: "The mean over the episode" },
  {
    key: "max_loss", heading: "Peak", order: "desc", needsLosses: true, help: "The highest loss of one sample. It links to that frame",
    cell: (row) => (row.max_frame === null ? short(null) : h("a", { href: player(row, row.max_frame) }, short(row.max_loss))),
  },
  { key: "split", heading: "Split", style: "left", cell: splitCell },
  { key: "findings", heading: "Findings", style: "text", order: "desc", cell: findingsCell, tip: (row) => row.reason },
];

function heading(column, query, change) {
  const isSorted = query.sort === column.key;
  const isDescending = query.order === "desc";
  const order = isSorted ? (isDescending ? "asc" : "desc") : (column.order ?? "asc");
  const attributes = { scope: "col", class: column.style && "left", "data-column": column.key };
  return h(
    "th",
    { ...attributes, "aria-sort": isSorted && (isDescending ? "descending" : "ascending") },
    h("button", { "data-key": column.key, title: column.help, onclick: () => change({ sort: column.key, order }) }, column.heading),
  );
}

function actionsCell({ dataset, episode, is_excluded }) {
  return h("td", { class: "actions" }, editButtons({ dataset, episode, excluded: is_excluded, look: "quiet" }));
}

function tableRow(row, columns) {
  // The whole row leads to the player, unless the click was on a control or has selected text.
  const onclick = ({ target }) => target.closest("a, button") || String(getSelection()) || navigate(player(row));
  const cell = (column) => h("td", { class: column.style, "data-column": column.key, title: column.tip?.(row) }, column.cell(row));
  return h("tr", { class: row.reason && "unused", onclick }, columns.map(cell), status.file && actionsCell(row));
}

function lossNote(data) {
  if (data.loss_error) return h("span", { class: "error" }, data.loss_error);
  if (data.loss_step !== null) return `Losses of the checkpoint at step ${whole(data.loss_step)}`;
  const command = h("code", {}, `robomix validate ${status.run ?? "RUN"} --episodes`);
  return ["For the loss of each episode, run ", command, !status.run && [" and start this app with ", h("code", {}, "--run RUN")]];
}

function filterBar(query, names, change) {
  const choice = (name, label, options) => {
    // A link may name a value that is not among the options, and the list must still show it.
    const isListed = !query[name] || options.some(([value]) => value === query[name]);
    const all = isListed ? options : [...options, [query[name], query[name]]];
    return select(label, all, query[name] ?? "", (value) => change({ [name]: value }));
  };
  const number = (name, label, placeholder) =>
    liveInput({ type: "number", min: 0, step: "any", "aria-label": label, placeholder, value: query[name] }, (value) => change({ [name]: value }, false));
  const findings = h("span");
  const losses = h("label", { hidden: true }, "Loss ≥", number("min_loss", "Lowest loss"));
  let listedKinds;
  const element = h(
    "div",
    { class: "toolbar", role: "search" },
    searchBox("Search tasks, datasets and episodes", query.q, (q) => change({ q }, false)),
    choice("dataset", "Dataset", [["", "All datasets"], ...names.map((name) => [name, name])]),
    choice("split", "Split", [["", "All splits"], ["used", "Training or held out"], ["unused", "Left out"], ...Object.entries(SPLITS)]),
    findings,
    h("label", {}, "Frames", number("min_frames", "Fewest frames", "min"), number("max_frames", "Most frames", "max")),
    h("label", {}, "Idle ≥", number("min_idle", "Lowest idle share in percent", "%")),
    losses,
  );

  function offer({ kinds, loss_step }) {
    losses.hidden = loss_step === null && !query.min_loss;
    if (listedKinds === String(kinds)) return;
    listedKinds = String(kinds);
    const options = [["", "Any findings or none"], ["any", "With findings"], ["none", "Without findings"]];
    setChildren(findings, choice("finding", "Findings", [...options, ...kinds.map((kind) => [kind, kind])]));
  }
  return { element, offer };
}

export async function show(root, params, signal) {
  const query = Object.fromEntries(params);

  /** Apply new filters or a new order. Typing does not add to the browser's history. */
  function change(changes, push = true) {
    Object.assign(query, { page: null }, changes);
    setParams(query, { push });
    return update();
  }

  function draw(data) {
    filters.offer(data);
    const columns = COLUMNS.filter((column) => data.loss_step !== null || !column.needsLosses);
    const isFiltered = FILTERS.some((name) => query[name]);
    const isWaiting = (query.finding && !data.has_findings) || (query.min_idle && !data.has_idle);
    const turn = (page) => change({ page }).then(() => scrollTo(0, 0));
    const summary = h(
      "div",
      { class: "toolbar summary" },
      h("b", { role: "status" }, isFiltered && `${whole(data.total)} of `, counted(data.all, "episode")),
      (query.task || query.no_task) && h("button", { class: "chip", title: "Show all tasks", onclick: () => change({ task: null, no_task: null }) },
        h("span", { class: "clipped" }, "Task: ", taskText(query.task ?? "")), "×"),
      isFiltered && h("a", { href: url("/episodes", { sort: query.sort, order: query.order }) }, "Clear filters"),
      progress,
      h("small", { class: "spacer loss-note" }, lossNote(data)),
    );
    if (data.total === 0) {
      const advice = isWaiting ? "The data is still being checked." : isFiltered ? "No episode matches the filters." : "The mixture has no readable dataset with actions.";
      return [summary, h("div", { class: "card" }, emptyState("No episodes", advice))];
    }
    const table = h(
      "table",
      { id: "episodes", "aria-label": "Episodes" },
      h("thead", {}, h("tr", {}, columns.map((column) => heading(column, query, change)), status.file && h("th", { "aria-label": "Edits" }))),
      h("tbody", {}, data.rows.map((row) => tableRow(row, columns))),
    );
    return [summary, h("div", { class: "card" }, table), pager("episodes", data, turn)];
  }

  const filters = filterBar(query, await get("/api/episodes/datasets", {}, signal), change);
  const progress = checkProgress(signal);
  const body = h("div");
  const update = liveRegion(body, () => get("/api/episodes", query, signal), draw);
  setChildren(root, h("h1", { class: "hidden-heading" }, "Episodes"), filters.element, body);
  onResults(update, signal);
  await update();
}
