// The Overview's findings, grouped by kind. The server finds them in the background.

import { get, post, url } from "./api.js";
import { emptyState, errorState, h, setChildren } from "./dom.js";
import { counted, whole } from "./format.js";
import { setParams } from "./router.js";
import { onChange, onStatus, pollStatus, status } from "./status.js";
import { liveRegion } from "./table.js";

const MOST_NAMES = 6;

/** An element that shows how far the background check is, for as long as it runs. */
export function checkProgress(signal) {
  const element = h("span", { class: "check-progress" });
  const draw = () => {
    const { label, done, total } = status.progress ?? {};
    const bar = h("progress", { "aria-label": label, max: total || 1, value: done });
    setChildren(element, label && [h("small", {}, label), bar]);
  };
  draw();
  onStatus(draw, signal);
  return element;
}

/** Call `update` whenever the background check or a validation has new results. */
export function onResults(update, signal) {
  onChange(["revision", "losses"], update, signal);
}

/** Meanings and fixes mark code with backticks. */
export function withCode(text) {
  return text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : part));
}

function fixText(fix) {
  return h("p", { class: "soft" }, h("b", {}, "Fix: "), withCode(fix));
}

function findingRow(group, row, showHead) {
  const [dataset] = row.datasets;
  const name = (text) => (row.is_robot ? h("a", { href: url("/episodes", { dataset: text }) }, text) : text);
  const names = row.datasets.slice(0, MOST_NAMES).map((text, n) => [n > 0 && ", ", name(text)]);
  const unnamed = row.datasets.length - MOST_NAMES;
  const links = row.links.map(({ episode, frame }) =>
    h("a", { class: "chip", href: url("/player", { dataset, episode, frame }) },
      `Episode ${episode}`, frame !== null && `, frame ${frame}`));
  if (row.episodes > links.length) {
    const href = url("/episodes", { dataset, finding: group.kind });
    links.push(h("a", { class: "chip", href }, `All ${whole(row.episodes)} episodes`));
  }
  if (row.head) {
    links.push(h("button", { class: "chip", onclick: () => showHead(row.head, row.role) }, "Distributions"));
  }
  // The links name the episodes, and many messages start with the place.
  const isPlaceShown = row.message.startsWith(row.place) || (row.episodes > 0 && row.place.startsWith("episode"));
  return h(
    "li",
    {},
    h("p", {}, h("b", {}, names, unnamed > 0 && ` and ${whole(unnamed)} more`), ": ", !isPlaceShown && `${row.place}: `, row.message),
    group.fix === null && fixText(row.fix),
    links.length > 0 && h("div", { class: "chips" }, links),
  );
}

function findingGroup(group, opened, showHead) {
  const key = `${group.severity}.${group.kind}`;
  const ontoggle = ({ target }) => {
    if (!target.isConnected) return;
    if (target.open) opened.add(key);
    else opened.delete(key);
    setParams({ open: [...opened].join(",") });
  };
  const extent = [
    group.episodes > 0 && counted(group.episodes, "episode"),
    group.datasets > 0 && counted(group.datasets, "dataset"),
  ];
  return h(
    "details",
    { open: opened.has(key), ontoggle },
    h("summary", { "data-key": key },
      h("span", { class: `severity ${group.severity}` }, group.severity),
      h("b", {}, group.kind),
      h("span", { class: "clipped soft spacer" }, group.meaning.replaceAll("`", "")),
      h("span", { class: "extent" }, extent.filter(Boolean).join(" in "))),
    h("div", { class: "group" },
      h("ul", {}, group.rows.map((row) => findingRow(group, row, showHead))),
      group.more_rows > 0 && h("p", { class: "soft" }, `There are ${whole(group.more_rows)} more. `, h("code", {}, "robomix check --json"), " lists them all."),
      group.fix !== null && fixText(group.fix),
      group.meaning !== "" && h("p", { class: "soft" }, h("b", {}, "The rule: "), withCode(group.meaning))),
  );
}

/** A button that starts to decode every image, and that stops it again while that is running. */
function decodeButton(signal) {
  // If the request fails, the poll fails too and says so.
  const onclick = () => post("/api/findings/thorough", { is_on: !status.is_thorough }).then(pollStatus, pollStatus);
  const button = h("button", { title: "The quick check reads only the index of each video", onclick });
  const draw = () => {
    button.textContent = status.is_thorough ? "Stop decoding" : "Decode every image";
    button.hidden = status.is_thorough && !status.progress;
  };
  draw();
  onStatus(draw, signal);
  return button;
}

/** The card of findings. `showHead(head, role)` takes the user to a head's distributions. */
export function findingsCard(params, showHead, signal) {
  const opened = new Set(params.get("open")?.split(","));
  const counts = h("span", { class: "spacer counts" });

  function draw({ groups, error }) {
    if (error) return errorState(new Error(error));
    if (groups === null) return emptyState("Checking the data", "The findings will appear here. The rest of the app works meanwhile.");
    setChildren(counts, ["error", "warning", "note"].map((severity) => {
      const count = groups.reduce((sum, group) => sum + (group.severity === severity) * group.count, 0);
      return count > 0 && h("span", { class: `badge ${severity}` }, counted(count, severity));
    }));
    if (groups.length === 0) return emptyState("No findings", "The check found nothing wrong.");
    return groups.map((group) => findingGroup(group, opened, showHead));
  }

  const body = h("div", { class: "groups" });
  const update = liveRegion(body, () => get("/api/findings", {}, signal), draw);
  onResults(update, signal);
  const header = h("header", {}, h("h2", {}, "Findings"), counts, checkProgress(signal), decodeButton(signal));
  return { element: h("section", { class: "card", id: "findings" }, header, body), update };
}
