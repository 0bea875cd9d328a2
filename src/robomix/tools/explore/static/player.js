// The Player screen: one episode's cameras, curves and texts, all at the frame of one cursor.

import { get, url } from "./api.js";
import { emptyState, h, segmented, setChildren } from "./dom.js";
import { editButtons, trimEpisode } from "./edits.js";
import { counted, duration, short, whole } from "./format.js";
import { Cameras } from "./player/cameras.js";
import { chunkGroup } from "./player/chunk.js";
import { keyHelp, listenToKeys, transport } from "./player/controls.js";
import { findingList, lossKey, textList } from "./player/details.js";
import { FrameBuffer } from "./player/frames.js";
import { curvePanel } from "./player/panel.js";
import { Playback } from "./player/playback.js";
import { Timeline } from "./player/timeline.js";
import { throttled } from "./timing.js";
import { navigate, refresh, setParams } from "./router.js";

const MODES = { stored: "Stored", converted: "Converted", normalized: "Normalized" };
// The rate at which a dataset plays that does not state one.
const DEFAULT_RATE = 10;
// Browsers limit how often a page may change its URL.
const URL_MILLISECONDS = 400;

/** The shaded ranges: the frames that are left out, and the chunk of the sample that led here. */
function bandsOf(episode, params) {
  const bands = episode.shades.map((shade) => ({ ...shade, class: `left-out ${shade.kind}` }));
  const [first, last] = (params.get("chunk") ?? "").split("-").map(Number);
  if (!(first <= last)) return bands;
  const reason = `The sample's chunk, frames ${whole(first)} to ${whole(last)}`;
  return [...bands, { reason, runs: [[first, last - first + 1]], class: "marked" }];
}

/** A key for each band, which is emphasized while the cursor is within it. */
function bandKeys(bands, playback) {
  return bands.map((band) => {
    const key = h("span", { class: "band-key clipped", title: band.reason }, h("i", { class: `key ${band.class}` }), band.reason);
    playback.follow((frame) => key.classList.toggle("current", band.runs.some(([first, count]) => frame >= first && frame < first + count)));
    return key;
  });
}

/** The address of another episode of the dataset, with the same settings. */
function episodeUrl(episode) {
  const settings = Object.fromEntries(new URLSearchParams(location.search));
  return url("/player", { ...settings, episode, frame: null, chunk: null, step: null });
}

function header(episode, params, playback, turn) {
  const { dataset, number, frames, fps } = episode;
  const facts = [episode.name, counted(frames, "frame"), fps && `${short(fps)} Hz`, fps && duration(frames / fps)];
  const setMode = (mode) => {
    setParams({ mode, frame: playback.frame });
    refresh();
  };
  const neighbour = (steps, target, label, text) =>
    h("button", { disabled: target === null, "aria-label": label, title: label, onclick: () => turn(steps) }, text);
  const step = params.get("step");
  return h("div", { class: "toolbar" },
    h("span", { class: "segmented" },
      neighbour(-1, episode.previous, "Previous episode", "‹"), neighbour(1, episode.next, "Next episode", "›")),
    h("h1", { class: "clipped" }, h("a", { href: url("/episodes", { dataset }) }, dataset), ` · ${episode.is_vqa ? "row" : "episode"} ${number}`),
    h("span", { class: `badge ${episode.split === "not used" ? "warning" : "note"}` }, episode.split),
    h("small", { class: "facts clipped" }, !episode.is_vqa && facts.filter(Boolean).join(" · ")),
    step && h("a", { href: url("/batch", { step }) }, `Back to step ${whole(Number(step))}`),
    segmented("Values", episode.modes.map((mode) => [mode, MODES[mode]]), episode.mode, setMode),
    !episode.is_vqa && editButtons({ dataset, episode: number, excluded: episode.is_excluded }));
}

/** Buttons that offer to trim the episode at the cursor. */
function trimButtons({ dataset, number }, playback) {
  const button = (end, text, title) => {
    const onclick = () => {
      playback.pause();
      trimEpisode({ dataset, episode: number, [end]: playback.frame });
    };
    return h("button", { title, onclick }, text);
  };
  return h("span", { class: "segmented" },
    button("first", "Start here", "Trim the frames before the cursor"),
    button("last", "End here", "Trim the frames after the cursor"));
}

export async function show(root, params, signal) {
  if (!params.get("dataset") || !params.get("episode")) {
    return setChildren(root, emptyState("No episode is chosen", "Choose one under ", h("a", { href: "/episodes" }, "Episodes"), "."));
  }
  const asked = { dataset: params.get("dataset"), episode: params.get("episode"), mode: params.get("mode") };
  const episode = await get("/api/player/episode", asked, signal);
  const query = { ...asked, mode: episode.mode };
  const cameras = new Cameras(episode.cameras);
  const buffer = new FrameBuffer(query, episode.frames, signal);
  const frame = Number(params.get("frame"));
  const playback = new Playback({ frames: episode.frames, rate: episode.fps ?? DEFAULT_RATE, frame, buffer, cameras, signal });
  // The images are requested before anything else, since playing waits only for them.
  playback.seek(frame);

  const bands = bandsOf(episode, params);
  const context = { query, playback, bands, signal };
  const timeline = new Timeline(playback, bands);
  const chunk = episode.has_chunks && chunkGroup(context, episode.has_run);
  const panel = curvePanel(episode.groups, context, params, chunk);
  const turn = (steps) => {
    const target = steps < 0 ? episode.previous : episode.next;
    if (target !== null) navigate(episodeUrl(target));
  };
  setChildren(root,
    header(episode, params, playback, turn),
    h("div", { class: `stage${episode.cameras.length ? "" : " without-cameras"}` },
      h("section", { class: "card views" }, cameras.element,
        h("div", { class: "episode-notes" }, textList(context, timeline), findingList(context, timeline))),
      !episode.is_vqa && panel.element),
    !episode.is_vqa && h("section", { class: "card transport" }, timeline.element,
      h("div", { class: "toolbar" },
        transport(playback, episode.fps, params),
        h("div", { class: "legend" }, bandKeys(bands, playback), episode.has_run && episode.has_chunks && lossKey(context, timeline)),
        trimButtons(episode, playback), keyHelp())));

  listenToKeys(playback, { zoom: panel.zoom, turn }, signal);
  const recordFrame = () => signal.aborted || setParams({ frame: playback.frame });
  playback.addEventListener("frame", throttled(recordFrame, URL_MILLISECONDS));
  playback.addEventListener("state", recordFrame);
}
