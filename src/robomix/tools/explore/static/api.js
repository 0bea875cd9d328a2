// Requests to the server. A failed request throws an error with the server's own message.

/** A path with a query. Parameters that are null, undefined or "" are left out. */
export function url(path, params = {}) {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** Like `fetch`, but it throws unless the request succeeded. Use it for images and other bytes. */
export async function request(address, options = {}) {
  const response = await fetch(address, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = body.error ?? "The server had an internal error. Its terminal shows the details.";
  throw Object.assign(new Error(message), { status: response.status, body });
}

/** Read JSON from an endpoint. */
export async function get(path, params = {}, signal = undefined) {
  return (await request(url(path, params), { signal })).json();
}

/** Send JSON to an endpoint, and return its answer. */
export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}
