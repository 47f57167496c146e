// Gives one of jest's workers its own databases. In band, the main process is worker 1.
//
// jest loads this as a transformer that matches no file, because it creates its transformers before it imports anything
// else for a test file, even a custom test environment. The test's `process.env` is copied from the real one later.
"use strict";

const { Overlay } = require("../overlay.js");
const { Markers, enterWorker, needsOwnDatabases } = require("../workers.js");

/**
 * @typedef {object} Entered
 * @property {number} number
 * @property {Markers} markers
 * @property {Record<string, string>} variables
 * @property {boolean} [hasFailed]
 */

const overlay = new Overlay();
/** @type {{ entered?: Entered }} */
const worker = {};

function createTransformer() {
  if (needsOwnDatabases() && process.env.JEST_WORKER_ID) {
    const number = Number(process.env.JEST_WORKER_ID);
    const markers = new Markers();
    const variables = enterWorker(number, markers);
    overlay.put(process.env, variables);
    worker.entered = { number, markers, variables };
  }
  return { process: (/** @type {string} */ code) => ({ code }) };
}

/** Gives the main process the run's own variables again, after tests have run in band. */
function leaveWorker() {
  overlay.lift();
  worker.entered = undefined;
}

module.exports = { createTransformer, leaveWorker, worker };
