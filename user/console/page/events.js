// What an event means, in words.

/** @typedef {import("./types.js").LogEvent} LogEvent */

/** Stands for the destinations that the daemon, or this page, has no room to tell apart. */
export const OTHER_DESTINATIONS = "all others";

const REASONS = new Map([
  ["name-not-allowed", "no rule lists the name"],
  ["address-not-allowed", "no rule lists the address"],
  ["port-not-allowed", "listed, but not on this port"],
  ["private-address", "a private address"],
  ["deny-rule", "a deny rule covers it"],
  ["name-mismatch", "it presented another name, or none"],
  ["protocol-not-allowed", "the protocol is not allowed"],
  ["expired", "its allowance has ended"],
  ["budget-spent", "the budget is spent"],
  ["lockdown", "locked down"],
  ["request-not-allowed", "no rule allows the request"],
  ["foreign-credential", "a credential that is not the sandbox's"],
  ["bad-certificate", "the server's certificate does not verify"],
  ["gateway-required", "only the gateway reaches this host"],
]);

/** @param {{reason?: string, detail?: string}} denial */
export function reasonOf({ reason = "", detail }) {
  return (REASONS.get(reason) || reason) + (detail ? `: ${detail}` : "");
}

/** @param {LogEvent} event */
export function isDenial(event) {
  return event.verdict === "deny" || event.verdict === "would-deny";
}

/** @param {LogEvent} event */
export function destinationOf({ verdict, name, addr, port, proto = "", direction }) {
  const host = name || addr;
  if (!host) return verdict === "allow" ? OTHER_DESTINATIONS : `${proto} socket`;
  if (direction) return `from ${host} to ${port}/${proto}`;
  if (proto === "dns") return host;
  if (!port) return `${host}/${proto}`;
  return `${host.includes(":") ? `[${host}]` : host}:${port}${proto === "tcp" ? "" : `/${proto}`}`;
}

/**
 * The destination, with the method and path of a request to a decrypted host.
 * @param {LogEvent} event
 */
export function targetOf(event) {
  return [destinationOf(event), event.method, event.path].filter(Boolean).join(" ");
}

/**
 * The entry that would allow what was denied, or "" if no grant would help.
 * @param {{hint?: string}} denial
 */
export function hintedEntry({ hint = "" }) {
  return hint.startsWith("allow ") ? hint.slice("allow ".length) : "";
}

/** @param {{comm?: string, pid?: number}} caller */
export function processOf({ comm = "", pid }) {
  return pid ? `${comm}[${pid}]` : comm;
}
