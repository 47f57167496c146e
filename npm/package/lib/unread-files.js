// runlock reads the .runlock.toml files down to the test runner's root. Tests below another such file would miss its
// variables, and so could use the developer's own database.
"use strict";

const path = require("node:path");

const { RUNLOCK_FAILED, callBinary } = require("./binary.js");

/**
 * Ends the process if one of the test files is below a file that gives variables and is not read.
 * @param {string} root
 * @param {string[]} files
 * @param {string[]} words The adapter's options for the binary.
 */
function refuseUnreadFiles(root, files, words) {
  const folders = new Set(files.map((file) => path.dirname(file)));
  folders.delete(root);
  if (folders.size === 0) {
    return;
  }
  let problem;
  try {
    const question = [...folders].map((folder) => `--collected-in=${folder}`);
    problem = callBinary(["hold", `--tests-in=${root}`, ...question, ...words]);
  } catch (error) {
    problem = /** @type {Error} */ (error).message;
  }
  if (problem) {
    console.error(problem);
    process.exit(RUNLOCK_FAILED);
  }
}

module.exports = { refuseUnreadFiles };
