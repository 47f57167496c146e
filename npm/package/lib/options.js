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
    throw new TypeError(`runlock: the options must be an object, such as { use: ["db"] }, not ${inspect(options)}`);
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
    throw new TypeError(`runlock: workers takes a number of 1 or more, or "auto", not ${inspect(workers)}`);
  }
  return { use, workers };
}

/** The combined options of all the adapters in one runner. Each project of a monorepo may have its own adapter. */
class Selection {
  /** @type {Set<string>} */
  #words = new Set();
  /** @type {Options["workers"]} */
  #workers;

  /** @param {Options} options */
  add({ use = [], workers }) {
    const words = use.length === 0 ? ["--plain"] : use.map((name) => `--use=${name}`);
    for (const word of words) {
      this.#words.add(word);
    }
    this.#workers ??= workers;
  }

  /** Returns the options as command-line arguments for the binary. */
  words() {
    return this.#workers === undefined ? [...this.#words] : [...this.#words, `--workers=${this.#workers}`];
  }

  /** Returns the most workers that the run may use. Call this after the lock has been taken. */
  workerLimit() {
    const granted = Number(process.env.RUNLOCK_WORKERS) || Infinity;
    return Math.min(granted, Number(this.#workers) || Infinity);
  }
}

module.exports = { Selection, checkOptions };
