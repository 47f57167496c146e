// Takes the lock once jest knows that it has tests to run. Their order is left to the sequencer that jest would use.
"use strict";

const { createRequire } = require("node:module");

const { Hold } = require("../hold.js");
const { workerLimit } = require("../options.js");
const { load, round } = require("./round.js");

/**
 * @typedef {import("./round.js").GlobalConfig} GlobalConfig
 * @typedef {import("./round.js").Test} Test
 */

/** Only jest's own packages are sure to find it, under pnpm and Yarn too. */
function defaultSequencer() {
  const jestConfig = Object.keys(require.cache).find((file) => file.endsWith("/jest-config/build/index.js"));
  return createRequire(jestConfig ?? __filename)("@jest/test-sequencer").default;
}

/**
 * jest 29 tells its sequencer nothing.
 * @returns {GlobalConfig}
 */
function configFromCommandLine() {
  const has = (/** @type {string} */ flag) => process.argv.includes(flag) || process.argv.includes(`${flag}=true`);
  return {
    rootDir: process.cwd(),
    testFailureExitCode: 1,
    watch: has("--watch"),
    watchAll: has("--watchAll") || has("--watch-all"),
    listTests: has("--listTests") || has("--list-tests"),
  };
}

class LockSequencer {
  #given;
  #config;
  /** @type {any} */
  #own;

  /** @param {{ globalConfig: GlobalConfig }} [given] */
  constructor(given) {
    this.#given = given;
    this.#config = given?.globalConfig ?? configFromCommandLine();
  }

  async #ownSequencer() {
    const name = round.replaced.testSequencer;
    const Sequencer = name ? await load(name, this.#config.rootDir) : defaultSequencer();
    this.#own ??= new Sequencer(this.#given);
    return this.#own;
  }

  /** @param {Test[]} tests */
  async sort(tests) {
    const sequencer = await this.#ownSequencer();
    const sorted = await sequencer.sort(tests);
    const config = this.#config;
    round.config = config;
    if (sorted.length === 0 || config.listTests || config.collectTests) {
      return sorted;
    }
    round.hold ??= await Hold.take(config.rootDir, round.options);
    const maxWorkers = workerLimit(round.options);
    if (maxWorkers !== Infinity) {
      await lowerWorkers(round.hold, sorted, maxWorkers, config.rootDir);
    }
    return sorted;
  }

  /** @param {unknown[]} given */
  async shard(...given) {
    const sequencer = await this.#ownSequencer();
    return sequencer.shard(...given);
  }

  /** @param {unknown[]} given */
  allFailedTests(...given) {
    return this.#own.allFailedTests(...given);
  }

  /** @param {unknown[]} given */
  cacheResults(...given) {
    return this.#own.cacheResults(...given);
  }
}

/**
 * jest's settings are frozen by now, so the count is changed on its way to the runner.
 * @param {Hold} hold
 * @param {Test[]} tests
 * @param {number} maxWorkers
 * @param {string} rootDir
 */
async function lowerWorkers(hold, tests, maxWorkers, rootDir) {
  const limitedRunner = require.resolve("./runner.js");
  const { runner } = tests[0].context.config;
  if (runner === limitedRunner) {
    return;
  }
  round.limited = { Runner: await load(runner, rootDir), maxWorkers };
  for (const { context } of tests) {
    if (context.config.runner === runner) {
      hold.overlay.put(context, { config: { ...context.config, runner: limitedRunner } });
    }
  }
}

module.exports = LockSequencer;
