// The form that asks what the selected sandbox's verdict on a destination would be.

import { get, messageOf, sandboxPath } from "./api.js";
import { byId, byIdAs, el } from "./dom.js";
import { reasonOf } from "./events.js";
import { onRoute, selectedId } from "./route.js";

const field = byIdAs("explain-destination", HTMLInputElement);
const answer = byId("explanation");

/** @param {import("./types.js").Explanation} said */
function describe(said) {
  const isAllowed = said.verdict === "allow";
  const why = [
    !isAllowed && reasonOf(said),
    said.rule && `by ${said.rule}${said.origin ? ` (${said.origin})` : ""}`,
    said.hint && `to allow it, add: ${said.hint}`,
    ...said.notes,
  ];
  return [el("span", `badge ${isAllowed ? "good" : "bad"}`, said.verdict),
    el("span", "", why.filter(Boolean).join("; "))];
}

async function explain() {
  const id = selectedId();
  const parts = await get(`${sandboxPath(id)}/explain`, { destination: field.value.trim() })
    .then(describe, error => [el("span", "error", messageOf(error))]);
  if (id === selectedId()) answer.replaceChildren(...parts);
}

export function startExplain() {
  byId("explain").addEventListener("submit", event => {
    event.preventDefault();
    explain();
  });
  onRoute(() => answer.replaceChildren());
}
