// The forms that come before a grant and a lockdown.

import { grant, lockDown } from "./actions.js";
import { messageOf } from "./api.js";
import { byId, byIdAs, setText, show, showText } from "./dom.js";

/** @typedef {import("./actions.js").Subject} Subject */

const grantDialog = byIdAs("grant-dialog", HTMLDialogElement);
const grantForm = byIdAs("grant-form", HTMLFormElement);
const entryField = byIdAs("grant-entry", HTMLTextAreaElement);
const grantSubmit = byIdAs("grant-submit", HTMLButtonElement);
const lockDialog = byIdAs("lock-dialog", HTMLDialogElement);

let granting = false;

function showCautions() {
  show(byId("grant-private"), /\bprivate:\s*true\b/.test(entryField.value));
  show(byId("grant-unchecked"), /\bcheck:\s*none\b/.test(entryField.value));
}

/** @param {Subject} sandbox */
async function submitGrant(sandbox) {
  const fields = new FormData(grantForm);
  const reason = String(fields.get("reason")).trim();
  if (granting) return;
  granting = true;
  try {
    await grant(sandbox, {
      entry: entryField.value.trim(),
      for: String(fields.get("for")),
      reason: reason || undefined,
    });
    grantDialog.close();
  } catch (error) {
    showText(byId("grant-error"), messageOf(error));
  } finally {
    granting = false;
  }
}

/**
 * @param {Subject} sandbox
 * @param {string} entry
 */
export function openGrant(sandbox, entry) {
  grantForm.reset();
  entryField.value = entry;
  setText(byId("grant-sandbox"), sandbox.name);
  showText(byId("grant-error"), "");
  showCautions();
  grantForm.onsubmit = event => {
    event.preventDefault();
    submitGrant(sandbox);
  };
  grantDialog.showModal();
  (entry ? grantSubmit : entryField).focus();
}

/** @param {Subject} sandbox */
export function openLockdown(sandbox) {
  setText(byId("lock-sandbox"), sandbox.name);
  byId("lock-submit").onclick = () => {
    lockDialog.close();
    lockDown(sandbox);
  };
  lockDialog.showModal();
}

export function startDialogs() {
  entryField.addEventListener("input", showCautions);
  // The field is a textarea only so that all of a long entry shows.
  entryField.addEventListener("keydown", event => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    grantForm.requestSubmit();
  });
  for (const dialog of document.querySelectorAll("dialog")) {
    for (const close of dialog.querySelectorAll(".close")) {
      close.addEventListener("click", () => dialog.close());
    }
  }
}
