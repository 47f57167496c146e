// jest calls this with `new`, and gets the project's own runner, with fewer workers or with databases for them.
"use strict";

const { Overlay } = require("../overlay.js");
const { hasDatabases, planWorkers } = require("../workers.js");
const { round } = require("./round.js");
const { leaveWorker } = require("./worker.js");

/** @typedef {import("./round.js").Test} Test */

const MATCHES_NO_FILE = "(?!)";

/**
 * @param {{ maxWorkers: number, globalSetup?: string }} config
 * @param {unknown[]} rest
 */
module.exports = function WrappedRunner(config, ...rest) {
  const { hold, wrapped } = /** @type {Required<typeof round>} */ (round);
  const maxWorkers = Math.min(config.maxWorkers, wrapped.maxWorkers);
  const runner = new wrapped.Runner({ ...config, maxWorkers }, ...rest);
  if (!hasDatabases()) {
    return runner;
  }
  const runTests = runner.runTests.bind(runner);
  runner.runTests = async (/** @type {Test[]} */ tests, /** @type {{ serial?: boolean }[]} */ ...others) => {
    const count = others.at(-1)?.serial ? 1 : Math.min(maxWorkers, tests.length);
    const variables = await planWorkers(hold, count, Boolean(config.globalSetup) || wrapped.hasGlobalSetup);
    const overlay = new Overlay();
    if (variables) {
      overlay.put(process.env, variables);
      addWorkerHooks(overlay, tests);
    }
    try {
      return await runTests(tests, ...others);
    } finally {
      leaveWorker();
      overlay.lift();
    }
  };
  return runner;
};

/**
 * @param {Overlay} overlay
 * @param {Test[]} tests
 */
function addWorkerHooks(overlay, tests) {
  for (const context of new Set(tests.map((test) => test.context))) {
    const config = {
      ...context.config,
      transform: [[MATCHES_NO_FILE, require.resolve("./worker.js"), {}], ...context.config.transform],
      testRunner: require.resolve("./test-runner.js"),
      ownTestRunner: context.config.testRunner,
    };
    overlay.put(context, { config });
  }
}
