// Finds and guards jest's default sequencer. If jest calls that sequencer directly, the adapter is configured in a
// place where it cannot take the lock.
"use strict";

const { createRequire } = require("node:module");

const { RUNLOCK_FAILED } = require("../binary.js");
const { round } = require("./round.js");

let isGuarded = false;

/**
 * Loads the default sequencer through jest-config, because under pnpm and Yarn only jest's own packages are sure to
 * find it.
 */
function defaultSequencer() {
  const jestConfig = Object.keys(require.cache).find((file) => file.endsWith("/jest-config/build/index.js"));
  return jestConfig && createRequire(jestConfig)("@jest/test-sequencer").default;
}

/**
 * Makes the default sequencer fail if the adapter was bypassed. A project's config has no hook before the global
 * set-up, so sorting is the last chance to refuse.
 */
function guardDefaultSequencer() {
  const prototype = defaultSequencer()?.prototype;
  if (isGuarded || !prototype) {
    return;
  }
  isGuarded = true;
  const { sort } = prototype;
  prototype.sort = function (/** @type {import("./round.js").Test[]} */ tests) {
    const guard = require.resolve("./unlocked.js");
    const hasAdapter = tests.some((test) => test.context.config.setupFiles.includes(guard));
    if (hasAdapter && !round.config && !process.argv.some((word) => /^--list-?tests/i.test(word))) {
      try {
        require(guard);
      } catch (error) {
        console.error(/** @type {Error} */ (error).message);
        process.exit(RUNLOCK_FAILED);
      }
    }
    return sort.call(this, tests);
  };
}

module.exports = { defaultSequencer, guardDefaultSequencer };
