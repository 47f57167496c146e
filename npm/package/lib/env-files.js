// Keeps dotenv from replacing a resource's variables, as it would with `override: true`. A .env file usually names the
// developer's own database. The project's own assignments still take effect, because a test may mean to change a value.
"use strict";

const { callers } = require("./early-reads.js");
const { interceptWrites } = require("./environment-writes.js");

// This also matches packages such as dotenv-expand and dotenv-flow.
const LOADER = /\/node_modules\/(dotenv|@dotenvx\/)/;

/** @type {Set<string>} */
const guarded = new Set();

/** Guards the variables that RUNLOCK_GUARDED lists. jest calls this function when it loads the module as a setup file. */
module.exports = function keepFromEnvFiles() {
  const names = process.env.RUNLOCK_GUARDED?.match(/\S+/g) ?? [];
  if (names.length > 0 && guarded.size === 0) {
    interceptWrites((name, value, store) => {
      if (!guarded.has(name) || !callers().some((frame) => LOADER.test(frame))) {
        store(value);
      }
    });
  }
  names.forEach((name) => guarded.add(name));
};
