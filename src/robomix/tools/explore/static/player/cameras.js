// The cameras, which always show the same frame as each other.

import { emptyState, errorState, h, setChildren } from "../dom.js";

const CAPTION_HEIGHT = 24;

function cameraTile(camera) {
  const canvas = h("canvas", { role: "img", "aria-label": camera.key, hidden: true });
  const reason = h("p", { class: "reason", hidden: true });
  const about = [camera.place, camera.is_depth && "depth", camera.corrections].filter(Boolean).join(" · ");
  const caption = h("figcaption", {}, h("span", { title: camera.key }, camera.key ?? "No camera"), h("small", {}, about));
  return { canvas, reason, element: h("figure", {}, caption, h("div", { class: "camera-view" }, canvas, reason)) };
}

/** The number of columns that makes the images largest. */
function bestColumns(count, width, height, aspect) {
  const imageWidth = (columns) =>
    Math.min(width / columns, (height / Math.ceil(count / columns) - CAPTION_HEIGHT) * aspect);
  const choices = Array.from({ length: count }, (_, n) => n + 1);
  return choices.reduce((best, columns) => (imageWidth(columns) > imageWidth(best) ? columns : best), 1);
}

export class Cameras {
  /** The frame that is drawn. */
  frame = null;
  #aspect = 4 / 3;

  constructor(cameras) {
    this.tiles = cameras.map(cameraTile);
    this.failure = h("div", { class: "failure" });
    const none = !cameras.length && emptyState("No cameras", "The curves play without images.");
    const kind = cameras.length ? "cameras stale" : "cameras none";
    this.element = h("div", { class: kind }, this.tiles.map((tile) => tile.element), none, this.failure);
    new ResizeObserver(() => this.#arrange()).observe(this.element);
  }

  /** Decode the images of a frame, so that `draw` can show them all at once. */
  decode(images) {
    const decoded = (image) => (typeof image === "string" ? image : createImageBitmap(new Blob([image])));
    return Promise.all(images.map(decoded));
  }

  draw(frame, images) {
    this.tiles.forEach(({ canvas, reason }, n) => {
      const image = images[n];
      canvas.hidden = typeof image === "string";
      reason.hidden = !canvas.hidden;
      if (canvas.hidden) return void (reason.textContent = image);
      if (canvas.width !== image.width || canvas.height !== image.height) {
        [canvas.width, canvas.height] = [image.width, image.height];
        this.#aspect = image.width / image.height;
        this.#arrange();
      }
      canvas.getContext("2d").drawImage(image, 0, 0);
      image.close();
    });
    this.frame = this.element.dataset.frame = frame;
    this.expect(frame);
  }

  /** Dim the images unless they are those of `frame`. */
  expect(frame) {
    this.element.classList.toggle("stale", frame !== this.frame && this.tiles.length > 0);
    if (this.failure.firstChild) setChildren(this.failure);
  }

  fail(error, retry) {
    setChildren(this.failure, errorState(error, retry));
  }

  #arrange() {
    const { clientWidth, clientHeight } = this.element;
    this.element.style.setProperty("--columns", bestColumns(this.tiles.length, clientWidth, clientHeight, this.#aspect));
  }
}
