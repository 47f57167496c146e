// Gives one of vitest's workers its own databases, and guards its variables against .env files. Node loads this before
// vitest's code, because a custom test environment is imported before any setup file.
//
// It watches the writes to `process.env` for two reasons. vitest announces the worker's number only by setting
// VITEST_POOL_ID, and it later copies `test.env`, which has the run's values, over the worker's.
"use strict";

const keepFromEnvFiles = require("../env-files.js");
const { interceptWrites } = require("../environment-writes.js");
const { Markers, enterWorker, needsOwnDatabases } = require("../workers.js");

// vitest 3 runs its pools at the same time and numbers the workers of each from 1, so each pool gets its own range.
const POOL_ARGUMENT = /--conditions=runlock-pool-(\d)/;
const WORKERS_PER_POOL = 250;

/** @param {NodeJS.ProcessEnv} environment */
function watch(environment) {
  const markers = new Markers();
  const pool = Number(POOL_ARGUMENT.exec(process.execArgv.join(" "))?.[1] ?? 0);
  /** @type {Map<unknown, string>} */
  const replacements = new Map();
  /** @type {number | undefined} */
  let worker;
  /** @type {unknown} */
  let failure;

  /** @param {number} number */
  function enter(number) {
    worker = number;
    try {
      for (const [name, value] of Object.entries(enterWorker(number, markers))) {
        replacements.set(environment[name], value);
        environment[name] = value;
      }
    } catch (error) {
      // vitest would wait a minute for a worker that throws here. Throw when it copies `test.env` instead.
      failure = error;
    }
  }

  interceptWrites((name, value, store) => {
    if (name === "VITEST_POOL_ID" && worker === undefined) {
      enter(pool * WORKERS_PER_POOL + Number(value));
    } else if (name === "RUNLOCK_PER_WORKER" && failure) {
      throw failure;
    }
    store(replacements.get(value) ?? value);
  });

  // `file-start.mjs` calls this. It cannot import it, because a vm pool gives each test file its own modules.
  Reflect.set(process, Symbol.for("runlock.startFile"), (/** @type {string} */ file) => {
    if (failure) {
      throw failure;
    }
    markers.add(Number(worker), file);
  });
}

// A process that a test forks loads this file too, and keeps its parent's databases.
if (needsOwnDatabases()) {
  watch(process.env);
}
keepFromEnvFiles();
