// Ends a round. jest calls this after every global teardown.
"use strict";

const { load, round } = require("./round.js");

/** @param {{ success: boolean, wasInterrupted: boolean }} results */
module.exports = async function endRound(results) {
  const { config, hold, replaced } = /** @type {Required<typeof round>} */ (round);
  const status = results.success ? 0 : config.testFailureExitCode;
  if (results.wasInterrupted) {
    hold?.noteInterruption();
  }
  if (config.watch || config.watchAll || !round.isProgram) {
    round.hold = undefined;
    await hold?.release(status);
  } else {
    await hold?.keepToTheEnd(status);
  }
  if (!replaced.testResultsProcessor) {
    return results;
  }
  const processor = await load(replaced.testResultsProcessor, config.rootDir);
  return processor(results);
};
