// jest's own sequencer. If jest calls it directly, the adapter is in a place where it cannot act.
"use strict";

const { createRequire } = require("node:module");

const { RUNLOCK_FAILED } = require("../binary.js");
const { round } = require("./round.js");

let isGuarded = false;

/** Only jest's own packages are sure to find it, under pnpm and Yarn too. */
function defaultSequencer() {
  const jestConfig = Object.keys(require.cache).find((file) => file.endsWith("/jest-config/build/index.js"));
  return jestConfig && createRequire(jestConfig)("@jest/test-sequencer").default;
}

/** A project's settings have no hook before the global set-up, so this is the last moment to refuse. */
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
