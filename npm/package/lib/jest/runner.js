// jest calls this with `new`, and gets the project's own runner with fewer workers.
"use strict";

const { round } = require("./round.js");

/**
 * @param {{ maxWorkers: number }} config
 * @param {unknown} context
 */
module.exports = function LimitedRunner(config, context) {
  const { Runner, maxWorkers } = /** @type {Required<typeof round>} */ (round).limited;
  return new Runner({ ...config, maxWorkers: Math.min(config.maxWorkers, maxWorkers) }, context);
};
