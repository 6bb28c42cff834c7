// Finds the postern program, or builds it from the checkout that holds this action.
"use strict";

const fs = require("fs");
const os = require("os");
const path = require("path");
const runner = require("./runner.cjs");

/** @param {string} file */
function isProgram(file) {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return fs.statSync(file).isFile();
  } catch (_) {
    return false;
  }
}

/** A relative folder on the PATH would be the workspace, which a pull request fills. */
function find() {
  return (process.env.PATH || "").split(":").filter(path.isAbsolute)
    .map(folder => path.join(folder, "postern")).find(isProgram);
}

function build() {
  const checkout = path.resolve(__dirname, "../..");
  const sudo = process.getuid() ? ["sudo", "--non-interactive", "--"] : [];
  runner.command("group", "Build Postern, which is not on the PATH");
  try {
    runner.run("tools/setup build", [...sudo, path.join(checkout, "tools/setup"), "build"]);
    runner.run("make", ["make", "--silent", "-C", checkout, `-j${os.cpus().length || 1}`,
                        "BUILD=build", "build/postern"]);
  } finally {
    runner.command("endgroup", "");
  }
  return path.join(checkout, "build/postern");
}

/** @returns {string} an absolute path */
function provide() {
  return find() || build();
}

module.exports = { provide };
