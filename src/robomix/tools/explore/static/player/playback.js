// The cursor: seeking and playing. It announces "frame" when it moves, and "state" when it starts or stops.

// In milliseconds. A page that falls further behind than this plays more slowly instead.
const LONGEST_SKIP = 250;

const nextPaint = () => new Promise(requestAnimationFrame);

export class Playback extends EventTarget {
  speed = 1;
  isScrubbing = false;
  // A token of the loop that is playing. A new loop or a pause ends the earlier loop.
  #loop = null;
  #isSeeking = false;

  constructor({ frames, rate, frame, buffer, cameras, signal }) {
    super();
    Object.assign(this, { frames, rate, buffer, cameras, signal });
    this.frame = this.#clamped(frame);
    signal.addEventListener("abort", () => this.pause());
  }

  get isPlaying() {
    return this.#loop !== null;
  }

  /** Call `listener` with the cursor's frame, now and whenever it moves. */
  follow(listener) {
    this.addEventListener("frame", () => listener(this.frame));
    listener(this.frame);
  }

  /** Move the cursor at once. The cameras are dimmed until they show that frame. */
  seek(frame) {
    this.#moveTo(this.#clamped(frame));
    this.cameras.expect(this.frame);
    if (this.isPlaying) this.#playOn();
    else this.#catchUp();
  }

  step(count) {
    this.pause();
    this.seek(this.frame + count);
  }

  play() {
    if (this.frame === this.frames - 1) this.seek(0);
    this.#playOn();
    this.dispatchEvent(new Event("state"));
  }

  pause() {
    if (!this.isPlaying) return;
    this.#loop = null;
    this.dispatchEvent(new Event("state"));
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  #clamped(frame) {
    return Math.min(Math.max(Math.round(frame) || 0, 0), this.frames - 1);
  }

  #moveTo(frame) {
    this.frame = frame;
    this.dispatchEvent(new Event("frame"));
  }

  /** Show the cursor's images. Only one request runs at a time, however fast the user scrubs. */
  async #catchUp() {
    if (this.#isSeeking) return;
    this.#isSeeking = true;
    try {
      while (this.cameras.frame !== this.frame) {
        const { frame } = this;
        const images = await this.cameras.decode(await this.buffer.get(frame));
        if (this.cameras.frame !== this.frame) this.cameras.draw(frame, images);
        this.cameras.expect(this.frame);
      }
      if (!this.isScrubbing) this.buffer.prefetch();
    } catch (error) {
      this.#fail(error);
    }
    this.#isSeeking = false;
  }

  /** Play from the cursor. The cursor moves only together with the images, and waits for them. */
  async #playOn() {
    const loop = (this.#loop = {});
    this.#catchUp();
    let clock = performance.now();
    try {
      while (this.#loop === loop && this.frame < this.frames - 1) {
        const period = 1000 / (this.rate * this.speed);
        const due = Math.floor(((await nextPaint()) - clock) / period);
        if (this.#loop !== loop || due < 1) continue;
        // Frames are skipped only to keep up with the clock, and never to get ahead of the buffer.
        let next = this.frame + 1;
        while (next < this.frame + Math.min(due, 1 + LONGEST_SKIP / period) && this.buffer.has(next + 1)) next++;
        const isOnTime = this.buffer.has(next) && next === this.frame + due;
        this.buffer.prefetch();
        const images = await this.cameras.decode(await this.buffer.get(next));
        if (this.#loop !== loop) return;
        clock = isOnTime ? clock + due * period : performance.now();
        this.cameras.draw(next, images);
        this.#moveTo(next);
      }
      if (this.#loop === loop) this.pause();
    } catch (error) {
      this.#fail(error);
    }
  }

  #fail(error) {
    this.pause();
    if (!this.signal.aborted) this.cameras.fail(error, () => this.seek(this.frame));
  }
}
