// The adapter for jest. It takes the lock in a test sequencer, which jest awaits before every `globalSetup`, and ends
// the run in a results processor, which jest awaits after every `globalTeardown`. It does not use those two hooks
// themselves, because presets and projects bring their own.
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
  round.selection.add(checked);
  // Keep the values from the first config. jest reads the root config first, and only the root can set these two.
  round.replaced ??= { testSequencer, testResultsProcessor };
  guardDefaultSequencer();
  return {
    ...config,
    setupFiles: [require.resolve("./jest/unlocked.js"), require.resolve("./env-files.js"), ...setupFiles],
    testSequencer: require.resolve("./jest/sequencer.js"),
    testResultsProcessor: require.resolve("./jest/results.js"),
  };
}

module.exports = { withRunlock };
