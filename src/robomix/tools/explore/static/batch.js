// The Batch screen: the samples of one training step as the model got them, the worst first.

import { get, url } from "./api.js";
import { extent, lineChart } from "./chart.js";
import { emptyState, h, load, setChildren } from "./dom.js";
import { counted, short, whole } from "./format.js";
import { stepForm } from "./loss.js";
import { pause } from "./timing.js";

const POLL_MILLISECONDS = 1000;

function sampleImages(step, sample) {
  const [height, width] = sample.image_size;
  const image = (label, number) =>
    h("figure", {},
      h("img", { loading: "lazy", width, height, alt: label, src: url("/api/batch/image", { step, sample: sample.number, image: number }) }),
      h("small", { class: "clipped" }, label));
  return sample.images.map(image);
}

/** All dimensions of the normalized chunk in one chart, so that a value far outside ±1 stands out. */
function actionChart({ actions, is_pad }) {
  return lineChart({
    label: "Normalized actions",
    series: actions.map((y, color) => ({ y, color })),
    bands: is_pad.flatMap((isPad, step) => (isPad ? { from: step - 0.5, to: step + 0.5, title: "Padding" } : [])),
    yDomain: extent([...actions, [-1, 1]]),
    height: 140,
  }).element;
}

function sampleCard(step, sample, batch) {
  const { dataset, episode, frame, loss, peak } = sample;
  const playerUrl = (at) => url("/player", { dataset, episode, frame: at, chunk: sample.chunk?.join("-"), step });
  const share = `${batch.highest_loss > 0 ? (100 * Math.max(loss, 0)) / batch.highest_loss : 0}%`;
  const metric = batch.losses === "recorded" ? batch.spike.metric : "Loss";
  const place = sample.actions ? `episode ${episode}, frame ${whole(frame)}` : `row ${episode}`;
  return h("article", { class: "card batch-sample" },
    h("header", {},
      h("a", { href: playerUrl(frame), title: `Position ${whole(sample.position)} of the stream` }, h("span", { class: "clipped" }, dataset), `, ${place}`),
      loss !== null && h("b", { class: "loss" }, `${metric} ${short(loss)}`, h("span", { class: "bar", style: { "--w": share } }))),
    h("p", { class: "prompt" }, h("small", {}, "Prompt "), sample.prompt || h("small", {}, "(empty)")),
    sample.response && h("p", {}, h("small", {}, "Response "), sample.response),
    h("div", { class: "sample-values" }, sampleImages(step, sample), sample.actions && actionChart(sample)),
    peak && h("small", {},
      `Largest normalized action: ${short(peak.value)} in ${peak.dimension}, at `,
      h("a", { href: playerUrl(peak.frame) }, `frame ${whole(peak.frame)}`),
      sample.loss_weight !== null && `. Loss weight: ${short(sample.loss_weight)}`));
}

function summary({ count, spike, losses, measured_at }) {
  const sentences = [`${counted(count, "sample")}, augmented as the model got them.`];
  if (spike) sentences.push(`The ${spike.metric} reached ${short(spike.ratio)} times its usual value.`);
  if (losses === "recorded") sentences.push("The samples that lay farthest above the usual value of their dataset come first.");
  if (losses === "measured") {
    sentences.push(`Training recorded no losses for them, so they are ranked by the loss of the checkpoint of step ${whole(measured_at)}, without augmentation.`);
  }
  return sentences.join(" ");
}

/** Have the server compute the samples' losses. Returns whether that worked. */
async function measure(step, count, progress, signal) {
  try {
    for (;;) {
      const { is_loading, remaining } = await get("/api/batch/measure", { step }, signal);
      if (remaining === 0) return true;
      progress.textContent = is_loading ? "Loading the model to rank them." : `Ranking them: ${whole(count - remaining)} done.`;
      if (is_loading) await pause(POLL_MILLISECONDS);
    }
  } catch (error) {
    progress.textContent = `They cannot be ranked. ${error.message}`;
    return false;
  }
}

function linkButton(text, address) {
  return address ? h("a", { class: "button", href: address }, text) : h("button", { disabled: true }, text);
}

export async function show(root, params, signal) {
  const step = Number(params.get("step"));
  if (!step) return setChildren(root, emptyState("No step is chosen", "Choose one on the ", h("a", { href: "/loss" }, "loss curve"), "."));
  const spikeLinks = h("span", { class: "step-form" });
  const body = h("div");
  const stepUrl = (other, page) => other && url("/batch", { step: other, page });
  setChildren(root,
    h("div", { class: "toolbar" },
      h("h1", {}, `Step ${whole(step)}`), h("span", { class: "spacer" }), spikeLinks,
      linkButton("Previous step", stepUrl(step - 1)), linkButton("Next step", stepUrl(step + 1)), stepForm(step)),
    body);

  async function build(mayMeasure) {
    const batch = await get("/api/batch", { step, page: params.get("page") }, signal);
    const { page, pages } = batch;
    const progress = h("span", { role: "status" });
    if (!batch.losses && mayMeasure) {
      measure(step, batch.count, progress, signal).then((isDone) => isDone && load(body, () => build(false)));
    }
    setChildren(spikeLinks,
      linkButton("Previous spike", stepUrl(batch.previous_spike)), linkButton("Next spike", stepUrl(batch.next_spike)));
    return [
      h("p", { class: "batch-summary" }, batch.spike && h("span", { class: "badge error" }, "spike"), " ", summary(batch), " ", progress),
      batch.note && h("p", { class: "warning" }, batch.note),
      h("div", { class: "grid batch-samples" }, batch.samples.map((sample) => sampleCard(step, sample, batch))),
      pages > 1 && h("div", { class: "toolbar batch-pages" },
        linkButton("Previous page", page > 1 && stepUrl(step, page - 1)),
        `Page ${whole(page)} of ${whole(pages)}`,
        linkButton("Next page", page < pages && stepUrl(step, page + 1))),
    ];
  }
  await load(body, () => build(true));
}
