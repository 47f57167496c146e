// Takes the lock once jest knows that it has tests to run. Their order is left to the sequencer that jest would use.
"use strict";

const { callers } = require("../early-reads.js");
const { Hold } = require("../hold.js");
const { refuseUnreadFiles } = require("../unread-files.js");
const { hasDatabases } = require("../workers.js");
const { defaultSequencer } = require("./default-sequencer.js");
const { refuseEarlyImports } = require("./early-imports.js");
const { load, round } = require("./round.js");

/**
 * @typedef {import("./round.js").GlobalConfig} GlobalConfig
 * @typedef {import("./round.js").Test} Test
 */

/**
 * Exits when the user presses q during a wait. jest's own handler only marks the round as interrupted, which the wait
 * would not notice.
 * @param {Buffer | string} key
 */
function quitOnQ(key) {
  if (String(key) === "q") {
    process.exit(0);
  }
}

/**
 * Reconstructs the global config from the command line, because jest 29 does not pass it to the sequencer.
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
    const name = round.replaced?.testSequencer;
    const Sequencer = name ? await load(name, this.#config.rootDir) : defaultSequencer();
    this.#own ??= new Sequencer(this.#given);
    return this.#own;
  }

  /** @param {Test[]} tests */
  async sort(tests) {
    const config = this.#config;
    round.config = config;
    const sequencer = await this.#ownSequencer();
    round.isProgram = callers().some((frame) => frame.includes("/jest-cli/"));
    const sorted = await sequencer.sort(tests);
    if (sorted.length === 0 || config.listTests) {
      return sorted;
    }
    refuseUnreadFiles(config.rootDir, tests.map((test) => test.path), round.selection.words());
    round.hold ??= await this.#take();
    const maxWorkers = round.selection.workerLimit();
    if (round.hold && (maxWorkers !== Infinity || hasDatabases())) {
      await wrapRunner(round.hold, sorted, maxWorkers, config.rootDir);
    }
    return sorted;
  }

  async #take() {
    const { rootDir, collectTests, watch, watchAll } = this.#config;
    const words = round.selection.words();
    if (collectTests) {
      process.env.RUNLOCK_ONLY_LOOKS = "1";
      words.push("--only-looks");
    }
    if (watch || watchAll) {
      words.push("--same-again");
    }
    const keys = watch || watchAll ? process.stdin.on("data", quitOnQ) : undefined;
    const hold = await Hold.take(rootDir, words);
    keys?.off("data", quitOnQ);
    if (hold) {
      await refuseEarlyImports(hold, rootDir);
    }
    return hold;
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
 * Puts `runner.js` in the place of the project's runner, because jest's config is frozen by now. It can stand for only
 * one runner, so jest's own is preferred to others, such as a linter.
 * @param {Hold} hold
 * @param {Test[]} tests
 * @param {number} maxWorkers
 * @param {string} rootDir
 */
async function wrapRunner(hold, tests, maxWorkers, rootDir) {
  const wrapper = require.resolve("./runner.js");
  const configs = tests.map((test) => test.context.config);
  const { runner } = configs.find((config) => config.runner.includes("/jest-runner/")) ?? configs[0];
  if (configs.some((config) => config.runner === wrapper)) {
    return;
  }
  const hasGlobalSetup = configs.some((config) => config.globalSetup);
  round.wrapped = { Runner: await load(runner, rootDir), maxWorkers, hasGlobalSetup };
  for (const { context } of tests) {
    if (context.config.runner === runner) {
      hold.overlay.put(context, { config: { ...context.config, runner: wrapper } });
    }
  }
}

module.exports = LockSequencer;
