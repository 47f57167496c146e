// The plugin for vitest 3 and 4. A reporter takes the lock, because vitest awaits it before the global set-up.
"use strict";

const { availableParallelism } = require("node:os");

const { Hold } = require("./hold.js");
const { checkOptions, workerLimit } = require("./options.js");

/**
 * @typedef {import("../types/options.js").Options} Options
 *
 * The parts of vitest that are used here.
 * @typedef {object} Config
 * @property {string} root
 * @property {boolean} watch
 * @property {unknown[]} reporters
 * @property {Record<string, unknown>} [env]
 * @property {string} [mergeReports]
 * @property {number} [maxWorkers]
 * @property {Record<string, Record<string, unknown>>} [poolOptions]
 * @property {{ enabled: boolean }} [coverage]
 * @property {{ enabled: boolean }} [browser]
 *
 * @typedef {object} Vitest
 * @property {Config} config
 * @property {{ config: Config }[]} projects
 * @property {{ close?: () => Promise<void> }} [pool]
 * @property {(filters?: string[]) => Promise<unknown>} start
 */

// Beside maxWorkers, vitest 3 has these counts.
const WORKER_COUNTS = ["minWorkers", "maxForks", "minForks", "maxThreads", "minThreads"];

let hasReachedVitest = false;

class LockReporter {
  #vitest;
  #options;
  /** @type {Promise<Hold> | undefined} */
  #taking;
  /** Rounds that have started and not ended. An edit during a wait starts a second one. */
  #rounds = 0;
  /** One project of the run wants the whole lock, which covers the resources that others want. */
  #isWholeProject = false;

  /**
   * @param {Vitest} vitest
   * @param {Options} options
   */
  constructor(vitest, options) {
    this.#vitest = vitest;
    this.#options = options;
  }

  /**
   * Takes in what another project of the same run asks for. 
   * @param {Options} options
   */
  widen({ use = [], workers }) {
    const { use: earlier = [], workers: earlierWorkers } = this.#options;
    const names = [...new Set([...earlier, ...use])];
    this.#isWholeProject ||= names.length > 0 && (use.length === 0 || earlier.length === 0);
    this.#options = { use: names, workers: earlierWorkers ?? workers };
  }

  take() {
    this.#taking ??= this.#takeAndApply();
    return this.#taking;
  }

  async #takeAndApply() {
    const hold = await Hold.take(this.#vitest.config.root, this.#options, this.#isWholeProject);
    const limit = workerLimit(this.#options);
    const ownCount = this.#vitest.config.maxWorkers ?? defaultWorkers(this.#vitest.config.watch);
    for (const config of this.#configs()) {
      // `test.env` comes before the environment, and often has the developer's own database.
      hold.overlay.put((config.env ??= {}), hold.variables);
      if (limit !== Infinity) {
        lowerWorkers(hold, config, ownCount, limit);
      }
    }
    return hold;
  }

  #configs() {
    return new Set([this.#vitest.config, ...this.#vitest.projects.map((project) => project.config)]);
  }

  async onTestRunStart() {
    this.#rounds += 1;
    await this.take();
    // vitest starts a round at once unless it sees another one running, so they must not wake together.
    await new Promise((resolve) => setImmediate(resolve));
  }

  /**
   * @param {unknown} _modules
   * @param {unknown[]} errors
   * @param {string} reason
   */
  async onTestRunEnd(_modules, errors, reason) {
    const status = reason === "passed" && errors.length === 0 ? 0 : 1;
    const hold = await this.#taking;
    this.#rounds -= 1;
    if (!this.#vitest.config.watch) {
      // The global teardown is still to come.
      hold?.keepToTheEnd(status);
    } else if (this.#rounds === 0) {
      this.#taking = undefined;
      await this.#endWorkers();
      await hold?.release(status);
    }
  }

  /** A worker that was kept would have an earlier round's variables, and a stop would not know it. */
  async #endWorkers() {
    const { pool } = this.#vitest;
    if (![...this.#configs()].some((config) => config.browser?.enabled)) {
      this.#vitest.pool = undefined;
      await pool?.close?.();
    }
  }
}

/** @param {boolean} isWatching */
function defaultWorkers(isWatching) {
  const cores = availableParallelism();
  return Math.max(isWatching ? Math.floor(cores / 2) : cores - 1, 1);
}

/**
 * @param {Hold} hold
 * @param {Config} config
 * @param {number} ownCount
 * @param {number} limit
 */
function lowerWorkers(hold, config, ownCount, limit) {
  hold.overlay.put(config, { maxWorkers: Math.min(config.maxWorkers ?? ownCount, limit) });
  /** @type {Record<string, unknown>[]} */
  const tables = [config, ...Object.values(config.poolOptions ?? {})];
  for (const table of tables) {
    for (const name of WORKER_COUNTS.filter((name) => Number(table[name]) > limit)) {
      hold.overlay.put(table, { [name]: limit });
    }
  }
}

/**
 * @param {Vitest} vitest
 * @param {Options} options
 */
function attach(vitest, options) {
  hasReachedVitest = true;
  const { reporters, coverage, mergeReports } = vitest.config;
  const attached = reporters.find((reporter) => reporter instanceof LockReporter);
  if (attached) {
    attached.widen(options);
    return;
  }
  if (mergeReports) {
    return;
  }
  const reporter = new LockReporter(vitest, options);
  reporters.push(reporter);
  if (coverage?.enabled) {
    // `start` begins by erasing the coverage folder, which whoever has the lock may be writing.
    const start = vitest.start;
    vitest.start = async (filters) => {
      vitest.start = start;
      await reporter.take();
      return vitest.start(filters);
    };
  }
}

/** @type {typeof import("../types/vitest.js").runlock} */
function runlock(options = {}) {
  const checked = checkOptions(options);
  const plugin = {
    name: "runlock",
    enforce: "post",
    /** @param {{ vitest: Vitest }} context */
    configureVitest: ({ vitest }) => attach(vitest, checked),
    configureServer: { order: "post", handler: refuseIfLeftOut },
  };
  return plugin;
}

/**
 * vitest hands itself only to the plugins of its projects, so one that only the root has would take no lock.
 * @param {{ config: { test?: { projects?: unknown, workspace?: unknown }, plugins: { name: string }[] } }} server
 */
function refuseIfLeftOut({ config }) {
  const isRoot = config.plugins.some((plugin) => plugin.name === "vitest");
  if (isRoot && !hasReachedVitest) {
    throw new Error(
      "runlock: no project has the plugin; add it to their plugins, or give them `extends: true` (vitest 3.1 or later)",
    );
  }
}

module.exports = { runlock };
