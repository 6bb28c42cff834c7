// The changes that the console can make. Each reports what the daemon did, or why it would not.

import { change, messageOf } from "./api.js";
import { el } from "./dom.js";
import { plural } from "./format.js";
import { refresh } from "./sync.js";
import { toast } from "./toasts.js";

/** @typedef {import("./types.js").Pending} Pending */
/** @typedef {{id: string, name: string}} Subject */

/**
 * @param {string} title
 * @param {import("./types.js").Change} done
 */
function report(title, { added = [], removed = [], warnings = [], cut, file }) {
  toast("good", title, [
    ...added.map(line => el("code", "added", `+ ${line}`)),
    ...removed.map(line => el("code", "removed", `− ${line}`)),
    ...(file ? [`Saved in ${file}`] : []),
    ...(cut ? [`${plural(cut, "connection")} cut`] : []),
    ...warnings,
  ]);
  refresh();
}

/**
 * Returns whether the change was made.
 * @param {Promise<import("./types.js").Change>} request
 * @param {string} success
 * @param {string} failure
 */
async function attempt(request, success, failure) {
  try {
    report(success, await request);
    return true;
  } catch (error) {
    toast("bad", failure, [messageOf(error)]);
    refresh();
    return false;
  }
}

/**
 * Rejects if the daemon refuses, so that the form can show why.
 * @param {Subject} sandbox
 * @param {{entry: string, for: string, reason?: string}} body
 */
export async function grant({ id, name }, body) {
  report(`Granted to ${name} for ${body.for}`, await change("POST", id, "grant", body));
}

/**
 * @param {Subject} sandbox
 * @param {string} entry
 */
export function revoke({ id, name }, entry) {
  return attempt(change("POST", id, "revoke", { entry }),
    `Revoked from ${name}`, `Could not revoke ${entry}`);
}

/** @param {Subject} sandbox */
export function lockDown({ id, name }) {
  return attempt(change("POST", id, "lockdown"),
    `Locked down ${name}`, `Could not lock down ${name}`);
}

/** @param {Subject} sandbox */
export function liftLockdown({ id, name }) {
  return attempt(change("DELETE", id, "lockdown"),
    `The policy of ${name} applies again`, `Could not lift the lockdown of ${name}`);
}

/**
 * @param {Pending} request
 * @param {string} duration
 */
export function approveFor({ sandbox, sandbox_id: id, entry }, duration) {
  return attempt(change("POST", id, "approve", { entry, for: duration }),
    `Allowed in ${sandbox} for ${duration}`, `Could not allow ${entry}`);
}

/** @param {Pending} request */
export function approveAndSave({ sandbox, sandbox_id: id, entry }) {
  return attempt(change("POST", id, "approve", { entry, save: true }),
    `Added to the policy of ${sandbox}`, `Could not save ${entry}`);
}

/** @param {Pending} request */
export function refuse({ sandbox, sandbox_id: id, entry }) {
  return attempt(change("POST", id, "refuse", { entry }),
    `Refused ${entry} in ${sandbox}`, `Could not refuse ${entry}`);
}
