// A database for each worker. The binary makes and names the databases, and this module sets the variables it returns.
//
// While a worker runs a test file, an empty marker file named `WORKER.FILE` exists. A marker that is still there when
// the worker's next process starts shows that the previous process crashed.
"use strict";

const { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } = require("node:fs");
const path = require("node:path");

const { callBinary } = require("./binary.js");

/** @typedef {Record<string, string>} Variables */

/**
 * A watcher keeps its databases between rounds, but runlock removes the markers with the lock after each round.
 * @type {string[]}
 */
let markersOfLastRound = [];

/**
 * Calls `runlock worker` and returns the variables that it prints. If it fails, this throws its message.
 * @param {string[]} words
 * @param {Variables} [variables] Added to the call's environment.
 * @returns {Variables}
 */
function ask(words, variables) {
  return callBinary(["worker", ...words], variables);
}

function hasDatabases() {
  return Object.keys(process.env).some((name) => name.startsWith("RUNLOCK_POSTGRES_"));
}

/** Whether this process has yet to replace the run's databases with a worker's. */
function needsOwnDatabases() {
  return Boolean(process.env.RUNLOCK_PER_WORKER);
}

/**
 * Returns the variables that the workers must inherit, or undefined if they share the run's databases. The main process
 * calls this just before it starts the workers, and ends if the call fails.
 * @param {import("./hold.js").Hold} hold
 * @param {number} count
 * @param {boolean} hasGlobalSetup
 * @returns {Promise<Variables | undefined>}
 */
async function planWorkers(hold, count, hasGlobalSetup) {
  try {
    const variables = ask([`--plan=${count}`, ...(hasGlobalSetup ? ["--prepared"] : [])]);
    return variables.RUNLOCK_PER_WORKER ? { ...variables, RUNLOCK_MARKERS: makeMarkerFolder(hold) } : undefined;
  } catch (error) {
    return hold.abort(/** @type {Error} */ (error).message);
  }
}

/** @param {import("./hold.js").Hold} hold */
function makeMarkerFolder(hold) {
  const folder = hold.markerFolder;
  if (!existsSync(folder)) {
    mkdirSync(folder, { mode: 0o700 });
    for (const name of markersOfLastRound) {
      writeFileSync(path.join(folder, name), "");
    }
    hold.beforeRelease = () => {
      markersOfLastRound = existsSync(folder) ? readdirSync(folder) : [];
    };
  }
  return folder;
}

/** The markers of one runner. Create this before the project's code runs, because a test may clear the environment. */
class Markers {
  #folder = String(process.env.RUNLOCK_MARKERS);

  /**
   * @param {number} worker
   * @param {string} file An id without a dot or a slash.
   */
  add(worker, file) {
    writeFileSync(path.join(this.#folder, `${worker}.${file}`), "");
  }

  list() {
    return readdirSync(this.#folder).map((name) => {
      const [worker, file] = name.split(".");
      return { worker: Number(worker), file };
    });
  }

  /**
   * @param {number} worker
   * @param {string} file
   */
  remove(worker, file) {
    rmSync(path.join(this.#folder, `${worker}.${file}`), { force: true });
  }
}

/**
 * Makes the worker's databases, unless an earlier process of that worker left them in order. Returns the variables that
 * change.
 * @param {number} worker
 * @param {Markers} markers
 */
function enterWorker(worker, markers) {
  const unfinished = markers.list().filter((marker) => marker.worker === worker);
  const variables = ask([`--number=${worker}`, ...(unfinished.length > 0 ? ["--replacement"] : [])]);
  for (const { file } of unfinished) {
    markers.remove(worker, file);
  }
  return variables;
}

/**
 * Makes the line about kept databases lead to a worker. An error is only printed, because the run has failed already.
 * @param {number | Variables} worker Its number in the main process, or its variables in the worker itself.
 */
function noteFailure(worker) {
  try {
    ask(["--failed"], typeof worker === "number" ? ask([`--number=${worker}`]) : worker);
  } catch (error) {
    console.error(/** @type {Error} */ (error).message);
  }
}

module.exports = { Markers, enterWorker, hasDatabases, needsOwnDatabases, noteFailure, planWorkers };
