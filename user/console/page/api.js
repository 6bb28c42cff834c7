// Requests to the daemon. Every URL is relative, since the page's own path holds the token.

import { setClock } from "./clock.js";

/** The status of a request that got no reply. */
export const NO_REPLY = 0;
export const NOT_FOUND = 404;
export const NO_DAEMON = 502;

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {unknown} error */
export function statusOf(error) {
  return error instanceof ApiError ? error.status : NO_REPLY;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function send(path, options) {
  const reply = await fetch(path, { cache: "no-store", ...options }).catch(() => {
    throw new ApiError(NO_REPLY, "postern ui does not answer; check that it still runs");
  });
  setClock(reply.headers.get("Date"));
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, error || `status ${reply.status}; reload the page`);
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @returns {Promise<any>}
 */
export async function get(path, query) {
  return (await send(query ? `${path}?${encodeQuery(query)}` : path)).json();
}

/** @param {Record<string, string>} query */
function encodeQuery(query) {
  return Object.entries(query).map(pair => pair.map(encodeURIComponent).join("=")).join("&");
}

/** @param {string} id */
export function sandboxPath(id) {
  return `v1/sandboxes/${encodeURIComponent(id)}`;
}

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} id
 * @param {string} verb
 * @param {object} [body]
 * @returns {Promise<import("./types.js").Change>}
 */
export async function change(method, id, verb, body) {
  const reply = await send(`${sandboxPath(id)}/${verb}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });
  return reply.json();
}

/**
 * Reads the stream of events, and returns when it ends.
 * @param {() => void} onOpen
 * @param {(event: import("./types.js").LogEvent) => void} onEvent
 */
export async function followEvents(onOpen, onEvent) {
  const { body } = await send("v1/events?all=1");
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().then(chunk => chunk.value, () => undefined);
  try {
    onOpen();
    for (let rest = "", text; (text = await read()) !== undefined;) {
      const lines = (rest + text).split("\n");
      rest = lines.pop() || "";
      for (const line of lines) if (line) onEvent(JSON.parse(line));
    }
  } finally {
    reader.cancel().catch(() => undefined);
  }
}
