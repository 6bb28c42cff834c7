// The action's three stages, which turn its inputs into `postern job start` and `job finish`.
"use strict";

const fs = require("fs");
const path = require("path");
const program = require("./program.cjs");
const runner = require("./runner.cjs");

/**
 * Splits an input at white space, except on a line that is one entry in braces. `#` starts a
 * comment.
 *
 * @param {string} name
 */
function entries(name) {
  return runner.input(name).split(/[\r\n]/)
    .map(line => line.replace(/(^|\s)#.*/, "").trim())
    .flatMap(line => line.startsWith("{") ? [line] : line.split(/\s+/))
    .filter(Boolean);
}

function policyFile() {
  return runner.input("policy-file").trim();
}

/**
 * Each value is joined to its option, so none can be read as an option itself.
 *
 * @returns {{words: string[], text: string}} the arguments and standard input of `job start`
 */
function policy() {
  const text = runner.input("policy");
  const words = ["use", "allow", "deny"].flatMap(
    name => entries(name).map(entry => `--${name}=${entry}`));
  if (runner.flag("runner-hosts"))
    words.push("--use=github-actions");
  if (policyFile())
    words.push(`--policy=${path.resolve(runner.variable("GITHUB_WORKSPACE"), policyFile())}`);
  if (text)
    words.push("--policy=-");
  if (runner.flag("audit"))
    words.push("--audit");
  return { words, text };
}

/** @returns {string} why this job cannot be guarded, or nothing */
function obstacle() {
  const system = runner.variable("RUNNER_OS");
  if (system !== "Linux")
    return `Postern needs Linux, and this runner has ${system}. ` +
      "Give the step `if: runner.os == 'Linux'`.";
  // The runner mounts its work folder there in a job's container.
  if (runner.variable("RUNNER_TEMP").startsWith("/__w/"))
    return "Postern cannot guard a job from inside its `container:`. " +
      "Remove that key, and start the container with `docker run` in a later step.";
  return "";
}

function finishWords() {
  return runner.flag("fail-on-deny") ? ["--fail-on-deny"] : [];
}

function start() {
  const wanted = policy();
  finishWords(); // so that a bad value fails now, and not after the job
  const postern = program.provide();
  runner.run("postern job start", [postern, "job", "start", ...wanted.words], wanted.text);
  runner.saveState("postern", postern);
  runner.saveState("policy", JSON.stringify(wanted));
}

/** The runner calls this whatever the step's `if` says, so it leaves an obstacle to `main`. */
function pre() {
  if (obstacle())
    return;
  if (policyFile() && !path.isAbsolute(policyFile()))
    runner.print("The policy is in the workspace, so the guard starts at the action's own step.");
  else
    start();
}

/** A local action has no `pre` stage, so this starts the guard for it too. */
function main() {
  if (obstacle())
    throw new Error(obstacle());
  if (runner.state("postern")) {
    if (runner.state("policy") !== JSON.stringify(policy()))
      throw new Error("The inputs have changed since the guard started, before the job's first " +
        "step. They cannot depend on a step: have that step write a relative policy-file.");
    runner.print("The job has been guarded since before its first step.");
    return;
  }
  if (policyFile() && !fs.existsSync(policyFile()))
    throw new Error(`There is no policy-file ${policyFile()}. ` +
      "If it is in the repository, put this step after actions/checkout.");
  start();
}

function post() {
  const postern = runner.state("postern");
  if (postern)
    runner.run("postern job finish", [postern, "job", "finish", ...finishWords()]);
  else
    runner.print("The guard did not start, so there is no report.");
}

module.exports = { pre, main, post };
