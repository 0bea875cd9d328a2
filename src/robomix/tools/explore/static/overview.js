// The Overview screen: totals, findings, tasks, the distributions of each head, and the datasets.

import { get, url } from "./api.js";
import { distributionsCard } from "./distributions.js";
import { emptyState, h, setChildren } from "./dom.js";
import { findingsCard } from "./findings.js";
import { counted, duration, short, whole } from "./format.js";
import { setParams } from "./router.js";
import { liveRegion, pager, searchBox, shareBar, taskText } from "./table.js";

function tile(value, label, note) {
  return h("div", { class: "tile" }, h("b", {}, value), h("span", {}, label), note && h("small", {}, note));
}

function tiles(totals) {
  const plural = (count, noun) => (count === 1 ? noun : `${noun}s`);
  const unusable = totals.unusable > 0 && h("span", { class: "error" }, `${whole(totals.unusable)} unusable`);
  const untimed = totals.without_fps > 0 &&
    h("span", { title: `The hours lack ${counted(totals.without_fps, "dataset")} whose fps is unknown` }, "where fps is known");
  return h(
    "div",
    { class: "tiles" },
    tile(whole(totals.datasets), plural(totals.datasets, "dataset"), unusable),
    tile(whole(totals.heads.length), plural(totals.heads.length, "normalization head")),
    tile(whole(totals.episodes), plural(totals.episodes, "episode"), `${whole(totals.val_episodes)} held out`),
    tile(whole(totals.frames), plural(totals.frames, "frame")),
    tile(short(totals.seconds === null ? null : totals.seconds / 3600), "hours", untimed),
  );
}

/**
 * A card with a table that the server searches and pages. `name` is its id, its endpoint and the
 * start of its parameters in the URL. Returns the card, and a promise of its first page.
 */
function listCard({ name, title, hint, headings, drawRow, note }, params, signal) {
  const query = { q: params.get(`${name}_q`), page: params.get(`${name}_page`) };
  const change = (changes) => {
    Object.assign(query, changes);
    setParams({ [`${name}_q`]: query.q, [`${name}_page`]: query.page });
    update();
  };
  const draw = (data) => [
    data.total === 0
      ? emptyState(`No ${name}`, query.q && "Nothing matches the search.")
      : h("table", {},
          h("thead", {}, h("tr", {}, headings.map(([text, style]) => h("th", { class: style, scope: "col" }, text)))),
          h("tbody", {}, data.rows.map((row) => h("tr", {}, drawRow(row))))),
    note?.(data),
    pager(name, data, (page) => change({ page })),
  ];
  const body = h("div", { class: "list" });
  const update = liveRegion(body, () => get(`/api/${name}`, query, signal), draw);
  const search = searchBox(`Search ${name}`, query.q, (q) => change({ q, page: null }));
  const header = h("header", {}, h("h2", {}, title), h("small", { class: "clipped spacer" }, hint), search);
  return { element: h("section", { class: "card", id: name }, header, body), update };
}

function datasetRow(row) {
  const episodes = (split) => url("/episodes", { dataset: row.name, split });
  const name = h("td", { class: "text", title: row.name }, row.head ? h("a", { href: episodes() }, row.name) : row.name);
  if (row.error) return [name, h("td", { class: "error wrapped", colspan: 8 }, row.error)];
  const broken = row.faulty_episodes > 0 &&
    h("a", { class: "badge error", href: episodes("broken") }, `${whole(row.faulty_episodes)} broken`);
  return [
    name,
    h("td", { class: "text soft", title: row.head }, row.is_vqa ? "Questions and answers" : row.head),
    h("td", {}, broken, " ", whole(row.episodes)),
    h("td", {}, whole(row.val_episodes)),
    h("td", {}, whole(row.frames)),
    h("td", {}, duration(row.seconds)),
    h("td", {}, short(row.fps)),
    h("td", {}, whole(row.cameras)),
    h("td", {}, shareBar(row.share)),
  ];
}

function taskRow(row) {
  const href = url("/episodes", row.task ? { task: row.task } : { no_task: true });
  return [
    h("td", { class: "text", title: row.task }, h("a", { href }, taskText(row.task))),
    h("td", {}, whole(row.datasets)),
    h("td", {}, whole(row.episodes)),
    h("td", {}, duration(row.hours === null ? null : row.hours * 3600)),
    h("td", {}, shareBar(row.share)),
  ];
}

export async function show(root, params, signal) {
  const totals = await get("/api/overview", {}, signal);
  const stage = totals.stages > 1 ? ", in the first stage" : "";
  const datasets = listCard({
    name: "datasets",
    title: "Datasets",
    hint: `The share is that of the training samples${stage}`,
    headings: [["Dataset", "left"], ["Head", "left"], ["Episodes"], ["Held out"], ["Frames"], ["Duration"], ["fps"], ["Cameras"], ["Share", "share-heading"]],
    drawRow: datasetRow,
  }, params, signal);
  const tasks = listCard({
    name: "tasks",
    title: "Tasks",
    hint: `In the training episodes${stage}`,
    headings: [["Task", "left"], ["Datasets"], ["Episodes"], ["Duration"], ["Share", "share-heading"]],
    drawRow: taskRow,
    note: ({ unread }) =>
      unread.length > 0 && h("p", { class: "error" }, `The tasks of ${counted(unread.length, "dataset")} cannot be read. See the findings.`),
  }, params, signal);
  const distributions = distributionsCard(totals.heads, params, signal);
  const findings = findingsCard(params, distributions.showHead, signal);
  setChildren(
    root,
    h("h1", { class: "hidden-heading" }, "Overview"),
    totals.problem !== "" && h("p", { class: "card error problem", role: "alert" }, totals.problem),
    tiles(totals),
    findings.element,
    tasks.element,
    datasets.element,
    distributions.element,
  );
  // The server works on one request at a time anyway, so the quickest parts go first.
  for (const card of [datasets, findings, tasks, distributions]) await card.update();
}
