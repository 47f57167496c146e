// Runs one test file with the project's own `testRunner`, and notes whether the worker finished it and whether it failed.
"use strict";

const { noteFailure } = require("../workers.js");
const { load } = require("./round.js");
const { worker } = require("./worker.js");

// A worker runs one file at a time, and removes the marker itself, so the marker need not name the file.
const FILE = "file";

/**
 * @param {unknown} globalConfig
 * @param {{ rootDir: string, ownTestRunner: string }} config
 * @param {unknown[]} rest
 */
module.exports = async function runTestFile(globalConfig, config, ...rest) {
  const run = await load(config.ownTestRunner, config.rootDir);
  const { entered } = worker;
  if (!entered) {
    return run(globalConfig, config, ...rest);
  }
  let hasPassed = false;
  entered.markers.add(entered.number, FILE);
  try {
    const result = await run(globalConfig, config, ...rest);
    hasPassed = result.numFailingTests === 0 && !result.testExecError;
    return result;
  } finally {
    entered.markers.remove(entered.number, FILE);
    if (!hasPassed && !entered.hasFailed) {
      entered.hasFailed = true;
      noteFailure(entered.variables);
    }
  }
};
