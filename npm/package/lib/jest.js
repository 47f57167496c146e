// The adapter for jest. It leaves `globalSetup` and `globalTeardown` alone, because presets and projects bring
// their own. jest awaits the sequencer before all of those, and the processor of results after them.
"use strict";

const { earlyReads } = require("./early-reads.js");
const { guardDefaultSequencer } = require("./jest/default-sequencer.js");
const { noteLoadedModules } = require("./jest/early-imports.js");
const { round } = require("./jest/round.js");
const { checkOptions } = require("./options.js");

noteLoadedModules();
earlyReads.begin();
earlyReads.addWrittenIn(/** @type {NodeJS.Module} */ (/** @type {unknown} */ (module)).parent?.filename);

/** @typedef {{ testSequencer?: string, testResultsProcessor?: string, setupFiles?: string[] }} JestConfig */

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
  const { testSequencer, testResultsProcessor, setupFiles = [] } = /** @type {JestConfig} */ (config);
  round.wishes.add(checked);
  // jest reads the root's settings first, and only those can have these two.
  round.replaced ??= { testSequencer, testResultsProcessor };
  guardDefaultSequencer();
  return {
    ...config,
    setupFiles: [require.resolve("./jest/unlocked.js"), ...setupFiles],
    testSequencer: require.resolve("./jest/sequencer.js"),
    testResultsProcessor: require.resolve("./jest/results.js"),
  };
}

module.exports = { withRunlock };
