// The options that both adapters take.
"use strict";

const { inspect } = require("node:util");

/** @typedef {import("../types/options.js").Options} Options */

/**
 * @param {unknown} options
 * @returns {Options}
 */
function checkOptions(options) {
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    throw new TypeError(`runlock: give options such as { use: ["db"] }, not ${inspect(options)}`);
  }
  const { use = [], workers, ...others } = /** @type {Options} */ (options);
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) {
    throw new TypeError(`runlock: unknown option ${inspect(unknown)}; the options are use and workers`);
  }
  if (!Array.isArray(use) || !use.every((name) => typeof name === "string")) {
    throw new TypeError(`runlock: use takes a list of names, such as ["db"], not ${inspect(use)}`);
  }
  const isCount = typeof workers === "number" && Number.isInteger(workers) && workers >= 1;
  if (workers !== undefined && workers !== "auto" && !isCount) {
    throw new TypeError(`runlock: workers takes a number from 1, or "auto", not ${inspect(workers)}`);
  }
  return { use, workers };
}

/**
 * The most workers that a run which has its lock may use.
 * @param {Options} options
 */
function workerLimit(options) {
  const granted = Number(process.env.RUNLOCK_WORKERS) || Infinity;
  return Math.min(granted, Number(options.workers) || Infinity);
}

module.exports = { checkOptions, workerLimit };
