// Reads the server's binary answers: the length of a JSON header, the header, and then bytes.

import { request, url } from "../api.js";

export async function getPacked(path, params, signal) {
  const buffer = await (await request(url(path, params), { signal })).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  return { header, bytes: buffer.slice(4 + length) };
}
