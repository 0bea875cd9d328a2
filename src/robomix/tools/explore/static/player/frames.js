// Fetches the cameras' images in blocks of frames, ahead of the cursor, within a memory limit.

import { getPacked } from "./packed.js";

// After a jump, a short block shows an image soon. Long blocks then keep the requests few.
const FIRST_BLOCK = 3;
const BLOCK = 32;
const AHEAD = 64;
const BEHIND = 8;
const PREFETCHES = 2;
const MOST_BYTES = 128 * 2 ** 20;

export class FrameBuffer {
  // By frame: one item for each camera, which is a JPEG's bytes or the reason why there is none.
  #images = new Map();
  #bytes = 0;
  // By frame: the request that will bring it.
  #pending = new Map();
  #prefetches = 0;
  #focus = 0;

  constructor(query, frames, signal) {
    Object.assign(this, { query, frames, signal });
  }

  has(frame) {
    return this.#images.has(frame);
  }

  /** The images of one frame. */
  async get(frame) {
    this.#focus = frame;
    while (!this.has(frame)) await (this.#pending.get(frame) ?? this.#fetch(frame, FIRST_BLOCK));
    return this.#images.get(frame);
  }

  /** Request what is missing after the last frame that was asked for, and a little before it. */
  prefetch() {
    while (this.#prefetches < PREFETCHES && !this.signal.aborted) {
      const block = this.#nextBlock();
      if (!block) return;
      this.#prefetches++;
      // After a failure, `get` asks again and reports the error.
      this.#fetch(...block)
        .finally(() => this.#prefetches--)
        .then(() => this.prefetch(), () => {});
    }
  }

  #lacks(frame) {
    return frame >= 0 && frame < this.frames && !this.has(frame) && !this.#pending.has(frame);
  }

  /** The first frame and the largest count of the block to prefetch next, if there is one. */
  #nextBlock() {
    for (let frame = this.#focus; frame <= this.#focus + AHEAD; frame++) {
      if (this.#lacks(frame)) return [frame, BLOCK];
    }
    for (let last = this.#focus; last >= this.#focus - BEHIND; last--) {
      if (!this.#lacks(last)) continue;
      let first = last;
      while (last - first < 2 * BEHIND && this.#lacks(first - 1)) first--;
      return [first, last - first + 1];
    }
    return null;
  }

  #fetch(first, most) {
    const frames = [first];
    while (frames.length < most && this.#lacks(first + frames.length)) frames.push(first + frames.length);
    const done = getPacked("/api/player/images", { ...this.query, first, count: frames.length }, this.signal)
      .then((answer) => this.#store(first, answer))
      .finally(() => frames.forEach((frame) => this.#pending.delete(frame)));
    frames.forEach((frame) => this.#pending.set(frame, done));
    return done;
  }

  /** The header has, for each frame and camera, the length of a JPEG or a reason. It may end early. */
  #store(first, { header, bytes }) {
    this.#makeRoom(bytes.byteLength);
    let offset = 0;
    const take = (length) => bytes.slice(offset, (offset += length));
    header.frames.forEach((items, n) => {
      this.#images.set(first + n, items.map((item) => (typeof item === "string" ? item : take(item))));
    });
    this.#bytes += bytes.byteLength;
  }

  /** Drop the frames that are farthest from the cursor. */
  #makeRoom(needed) {
    if (this.#bytes + needed <= MOST_BYTES) return;
    const distance = (frame) => Math.abs(frame - this.#focus);
    for (const frame of [...this.#images.keys()].sort((a, b) => distance(b) - distance(a))) {
      if (this.#bytes + needed <= MOST_BYTES || distance(frame) <= AHEAD) return;
      for (const image of this.#images.get(frame)) this.#bytes -= image.byteLength ?? 0;
      this.#images.delete(frame);
    }
  }
}
