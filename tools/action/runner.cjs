// What an action and GitHub's runner say to each other: inputs, state, the log and the exit status.
"use strict";

const { spawnSync } = require("child_process");
const { randomUUID } = require("crypto");
const fs = require("fs");

/** @param {string} line */
function print(line) {
  fs.writeFileSync(1, `${line}\n`);
}

/**
 * @param {string} name a workflow command
 * @param {string} text
 */
function command(name, text) {
  print(`::${name}::${text.replace(/[%\r\n]/g, encodeURIComponent)}`);
}

/** @param {string} name */
function input(name) {
  return process.env[`INPUT_${name.toUpperCase()}`] || "";
}

/**
 * @param {string} name an input that is true or false
 * @returns {boolean}
 */
function flag(name) {
  const value = input(name).trim();
  if (!/^(true|false)$/i.test(value))
    throw new Error(`The input ${name} is '${value}'. Write true or false.`);
  return value.toLowerCase() === "true";
}

/** @param {string} name what an earlier stage of this step saved */
function state(name) {
  return process.env[`STATE_${name}`] || "";
}

/**
 * @param {string} name
 * @param {string} value
 */
function saveState(name, value) {
  const end = randomUUID();
  fs.appendFileSync(variable("GITHUB_STATE"), `${name}<<${end}\n${value}\n${end}\n`);
}

/** @param {string} name a variable that the runner always sets */
function variable(name) {
  const value = process.env[name];
  if (!value)
    throw new Error(`${name} is not set. This must run as a step of a GitHub Actions job.`);
  return value;
}

/**
 * Runs a program, with no shell, and throws unless it succeeds.
 *
 * Its output may hold names that a sandbox chose, so the runner is told to ignore workflow commands
 * meanwhile. The runner reads the two streams in no fixed order, so all goes to standard output.
 *
 * @param {string} what names the command in an error
 * @param {string[]} argv
 * @param {string} [text] its standard input
 */
function run(what, [program, ...words], text = "") {
  const token = randomUUID();
  command("stop-commands", token);
  const done = spawnSync(program, words, { input: text, stdio: ["pipe", 1, 1] });
  print(`\n::${token}::`);
  if (done.signal)
    throw new Error(`${what} was ended by ${done.signal}.`);
  if (done.status)
    throw new Error(`${what} failed with status ${done.status}. The step's log says why.`);
  if (done.error)
    throw new Error(`Cannot run ${what}: ${done.error.message}`);
}

/** @param {() => void} body fails the step by throwing */
function step(body) {
  try {
    body();
  } catch (error) {
    process.exitCode = 1;
    command("error", error instanceof Error ? error.message : String(error));
  }
}

module.exports = { command, flag, input, print, run, saveState, state, step, variable };
