// State and helpers that are shared by the adapter's modules, which jest loads separately by their paths.
"use strict";

const { createRequire } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

const { Selection } = require("../options.js");

/**
 * The parts of jest that are used here.
 * @typedef {object} GlobalConfig
 * @property {string} rootDir
 * @property {number} testFailureExitCode
 * @property {boolean} watch
 * @property {boolean} watchAll
 * @property {boolean} listTests
 * @property {boolean} [collectTests]
 *
 * @typedef {object} ProjectConfig
 * @property {string} runner
 * @property {string} testRunner
 * @property {string[]} setupFiles
 * @property {unknown[]} transform
 * @property {string} [globalSetup]
 *
 * @typedef {{ path: string, context: { config: ProjectConfig } }} Test
 *
 * @typedef {object} Round
 * @property {Selection} selection
 * @property {{ testSequencer?: string, testResultsProcessor?: string }} [replaced] The project's own settings.
 * @property {boolean} [isProgram] Whether jest is the program, so that the process ends with it.
 * @property {GlobalConfig} [config]
 * @property {import("../hold.js").Hold} [hold]
 * @property {{ Runner: any, maxWorkers: number, hasGlobalSetup: boolean }} [wrapped] What `runner.js` starts.
 */

/** @type {Round} */
const round = { selection: new Selection() };

/**
 * Loads a module that jest's settings name, in either module system.
 * @param {string} name
 * @param {string} rootDir
 */
async function load(name, rootDir) {
  const file = createRequire(path.join(rootDir, "package.json")).resolve(name.replace("<rootDir>", () => rootDir));
  const { default: exported } = await import(pathToFileURL(file).href);
  return exported.__esModule ? exported.default : exported;
}

module.exports = { load, round };
