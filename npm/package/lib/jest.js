// The adapter for jest. It leaves `globalSetup` and `globalTeardown` alone, because presets and projects bring
// their own. jest awaits the sequencer before all of those, and the processor of results after them.
"use strict";

const { round } = require("./jest/round.js");
const { checkOptions } = require("./options.js");

/**
 * @param {object} config
 * @param {import("../types/options.js").Options} options
 * @returns {object}
 */
function withRunlock(config = {}, options = {}) {
  const checked = checkOptions(options);
  if (typeof config === "function") {
    return async () => withRunlock(await config(), checked);
  }
  if (config instanceof Promise) {
    return config.then((resolved) => withRunlock(resolved, checked));
  }
  const { testSequencer, testResultsProcessor } = /** @type {Record<string, string | undefined>} */ (config);
  round.options = checked;
  round.replaced = { testSequencer, testResultsProcessor };
  return {
    ...config,
    testSequencer: require.resolve("./jest/sequencer.js"),
    testResultsProcessor: require.resolve("./jest/results.js"),
  };
}

module.exports = { withRunlock };
