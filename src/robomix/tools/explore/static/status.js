// What the server has open. It is polled, so that the page follows changes to the mixture file.

import { get } from "./api.js";

const POLL_MILLISECONDS = 1000;
const updates = new EventTarget();

/** The latest answer of /api/status. */
export const status = {};

/** Call `listener` after each poll, until `signal` is aborted. */
export function onStatus(listener, signal) {
  updates.addEventListener("status", listener, { signal });
}

/** Call `listener` whenever one of these fields of the status has changed. */
export function onChange(fields, listener, signal) {
  const values = () => JSON.stringify(fields.map((field) => status[field]));
  let seen = values();
  onStatus(() => {
    if (seen === values()) return;
    seen = values();
    listener();
  }, signal);
}

/** Ask the server now. Call this after saving the mixture file, to redraw the screen at once. */
export async function pollStatus() {
  const latest = await get("/api/status").catch(() => null);
  document.getElementById("offline").hidden = latest !== null;
  if (latest === null) return;
  Object.assign(status, latest);
  updates.dispatchEvent(new Event("status"));
}

/** Poll once, and then keep polling for as long as the page is open. */
export async function watchStatus() {
  if (!document.hidden || !status.version) await pollStatus();
  setTimeout(watchStatus, POLL_MILLISECONDS);
}
