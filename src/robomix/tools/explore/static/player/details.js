// What arrives after the episode has opened: its texts, its findings and its loss.

import { get } from "../api.js";
import { h, load, setChildren } from "../dom.js";
import { onResults, withCode } from "../findings.js";
import { short, whole } from "../format.js";
import { pause } from "../timing.js";

const POLL_MILLISECONDS = 1000;

/** The prompt and the other texts at the cursor. */
export function textList({ query, playback, signal }, timeline) {
  const element = h("div", { class: "texts" });
  load(element, async () => {
    const { tracks } = await get("/api/player/texts", query, signal);
    const changing = tracks.find((track) => track.starts.length > 1);
    if (changing) timeline.setTextRuns(changing);
    return h("dl", {}, tracks.map((track) => {
      const text = h("dd");
      playback.follow((frame) => {
        const current = track.texts[Math.max(0, track.starts.findLastIndex((start) => start <= frame))];
        if (text.textContent !== current) text.textContent = current;
      });
      return [h("dt", { class: "clipped", title: track.name }, track.name), text];
    }));
  });
  return element;
}

/** The findings of `robomix check` that name this episode. The check runs in the background. */
export function findingList({ query, playback, signal }, timeline) {
  const element = h("div", { class: "episode-findings" });
  const jump = ({ first, last }) => {
    const onclick = (event) => {
      event.preventDefault();
      playback.step(first - playback.frame);
    };
    return h("button", { class: "quiet", onclick }, first === last ? `frame ${whole(first)}` : `frames ${whole(first)} to ${whole(last)}`);
  };
  const item = (finding) =>
    h("details", {},
      h("summary", {},
        h("span", { class: `badge ${finding.severity}` }, finding.kind),
        finding.frames.slice(0, 2).map(jump),
        h("span", { class: "clipped" }, finding.message)),
      h("p", {}, finding.message, " ", withCode(finding.fix)));
  const inEpisode = (finding) => ({ ...finding, frames: finding.frames.filter(({ episode }) => episode === Number(query.episode)) });

  async function update() {
    try {
      const answer = await get("/api/findings/episode", query, signal);
      const findings = answer.findings.map(inEpisode);
      setChildren(element, findings.map(item));
      timeline.setFindings(findings);
    } catch (error) {
      setChildren(element, h("p", { class: "error" }, `The findings cannot be shown. ${error.message}`));
    }
  }
  update();
  onResults(update, signal);
  return element;
}

/** Draws the loss along the episode into the timeline, and returns its key for the legend. */
export function lossKey({ query, playback, signal }, timeline) {
  const text = h("span", {}, "Loss: loading the model");
  const atCursor = h("b");

  // The server computes a part of the episode for each request, so leaving the page ends the work.
  async function collect() {
    const [frames, losses] = [[], []];
    const showAtCursor = () => {
      const before = frames.findLastIndex((frame) => frame <= playback.frame);
      atCursor.textContent = before < 0 ? "" : ` · ${short(losses[before])} at frame ${whole(frames[before])}`;
    };
    playback.follow(showAtCursor);
    for (let first = 0; first !== null; ) {
      const part = await get("/api/player/losses", { ...query, first }, signal);
      if (part.is_loading) {
        await pause(POLL_MILLISECONDS);
        continue;
      }
      frames.push(...part.frames);
      losses.push(...part.losses);
      first = part.next;
      showAtCursor();
      const range = timeline.setLoss(frames, losses);
      text.textContent = `Loss after step ${whole(part.step)}, ${range}${first === null ? "" : " (computing)"}`;
    }
  }
  collect().catch((error) => (text.textContent = `No loss: ${error.message}`));
  return h("span", { class: "loss-key" }, h("i", { class: "key c1" }), text, atCursor);
}
