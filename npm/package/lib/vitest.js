// The plugin for vitest 3, 4 and 5. A reporter takes the lock, because vitest awaits it before the global set-up.
"use strict";

const { availableParallelism } = require("node:os");

const { earlyReads } = require("./early-reads.js");
const { Hold } = require("./hold.js");
const { Selection, checkOptions } = require("./options.js");
const { refuseUnreadFiles } = require("./unread-files.js");
const { WorkerDatabases } = require("./vitest/databases.js");
const { preloadInWorkers } = require("./vitest/preloading.js");
const { hasDatabases } = require("./workers.js");

earlyReads.begin();

/**
 * @typedef {import("../types/options.js").Options} Options
 *
 * The parts of vitest that are used here.
 * @typedef {object} Config
 * @property {string} root
 * @property {string} mode
 * @property {boolean} watch
 * @property {number} [bail]
 * @property {unknown[]} reporters
 * @property {{ reporters?: unknown }} [benchmark]
 * @property {Record<string, unknown>} [env]
 * @property {string} [mergeReports]
 * @property {string[]} [globalSetup]
 * @property {string[]} setupFiles
 * @property {string[]} [execArgv]
 * @property {boolean} [fileParallelism]
 * @property {number} [maxWorkers]
 * @property {Record<string, Record<string, unknown>>} [poolOptions]
 * @property {{ enabled: boolean }} [coverage]
 * @property {{ enabled: boolean }} [browser]
 *
 * @typedef {object} Vitest
 * @property {Config} config
 * @property {{ config: Config }[]} projects
 * @property {{ close?: () => Promise<void> }} [pool]
 * @property {{ config: { configFile?: string } }} vite
 * @property {(filters?: string[]) => Promise<unknown>} start
 * @property {(specifications: unknown[]) => Promise<unknown>} collectTests
 * @property {() => Promise<void>} close
 *
 * @typedef {{ plugins: { name: string }[], test?: { resolvedProjects?: { viteConfig: ViteConfig }[] } }} ViteConfig
 */

// vitest 3 has these worker counts in addition to maxWorkers.
const WORKER_COUNTS = ["minWorkers", "maxForks", "minForks", "maxThreads", "minThreads"];

let hasReachedVitest = false;

class LockReporter {
  selection = new Selection();
  #vitest;
  /** @type {Promise<Hold | undefined> | undefined} */
  #taking;
  /** Rounds that have started and not ended. An edit during a wait starts a second one. */
  #rounds = 0;
  #hasRun = false;
  /** @type {Promise<WorkerDatabases | undefined> | undefined} */
  #databases;

  /** @param {Vitest} vitest */
  constructor(vitest) {
    this.#vitest = vitest;
  }

  /** @param {string[]} words */
  take(...words) {
    this.#taking ??= this.#takeAndApply(words);
    return this.#taking;
  }

  /**
   * Runs the project's code outside a round of tests, as when vitest collects tests or runs the global teardown. The
   * lock is taken for that too, if there are variables to set.
   * @template Result
   * @param {() => Promise<Result>} work
   */
  async asRound(work) {
    if (this.#taking) {
      return work();
    }
    const hold = await this.take("--only-looks");
    this.#hasRun = true;
    try {
      return await work();
    } finally {
      if (this.#vitest.config.watch || !hold) {
        this.#taking = undefined;
        await hold?.release(0);
      }
    }
  }

  owesGlobalTeardown() {
    return this.#hasRun && [...this.#configs()].some((config) => config.globalSetup?.length);
  }

  /** @param {string[]} words */
  async #takeAndApply(words) {
    const { root, watch } = this.#vitest.config;
    // In watch mode, ask for the same ports and slots in every round. The global set-up runs only once, so whatever it
    // starts keeps using those of the first round.
    const hold = await Hold.take(root, [...this.selection.words(), ...words, ...(watch ? ["--same-again"] : [])]);
    if (!hold) {
      return undefined;
    }
    const limit = this.selection.workerLimit();
    const ownCount = this.#vitest.config.maxWorkers ?? defaultWorkers(this.#vitest.config.watch);
    for (const config of this.#configs()) {
      // Override `test.env` too. It takes precedence over the environment, and often names the developer's own
      // database.
      hold.overlay.put((config.env ??= {}), hold.variables);
      if (limit !== Infinity) {
        lowerWorkers(hold, config, ownCount, limit);
      }
    }
    if (hold.guarded.length > 0 || hasDatabases()) {
      preloadInWorkers(hold.overlay, [...this.#configs()]);
    }
    return hold;
  }

  #configs() {
    return new Set([this.#vitest.config, ...this.#vitest.projects.map((project) => project.config)]);
  }

  /** The most workers that vitest will run at once. */
  #workerCount() {
    const { fileParallelism, maxWorkers, poolOptions, watch } = this.#vitest.config;
    const own = poolOptions?.forks?.maxForks ?? poolOptions?.threads?.maxThreads ?? maxWorkers;
    return fileParallelism === false ? 1 : Number(own ?? defaultWorkers(watch));
  }

  /** @param {{ moduleId: string }[]} files */
  async onTestRunStart(files) {
    refuseUnreadFiles(this.#vitest.config.root, files.map((file) => file.moduleId), this.selection.words());
    this.#rounds += 1;
    this.#hasRun = true;
    const hold = await this.take();
    if (hold && files.length > 0) {
      this.#databases ??= WorkerDatabases.plan(hold, [...this.#configs()], Math.min(files.length, this.#workerCount()));
      await this.#databases;
    }
    // Resume waiting rounds one at a time, because vitest starts a round at once unless it sees another one running.
    await new Promise((resolve) => setImmediate(resolve));
  }

  /** @param {import("./vitest/databases.js").TestModule} testModule */
  async onTestModuleEnd(testModule) {
    (await this.#databases)?.endFile(testModule);
  }

  /**
   * @param {unknown} _modules
   * @param {unknown[]} errors
   * @param {string} reason
   */
  async onTestRunEnd(_modules, errors, reason) {
    const status = reason === "passed" && errors.length === 0 ? 0 : 1;
    const hold = await this.#taking;
    if (errors.length > 0) {
      (await this.#databases)?.noteCrashes();
    }
    this.#rounds -= 1;
    // Ignore "interrupted" if `bail` is set. vitest gives that reason when it bails too, but the tests then end
    // cleanly.
    if (reason === "interrupted" && !this.#vitest.config.bail) {
      hold?.noteInterruption();
    }
    if (!this.#vitest.config.watch) {
      // Keep the lock, because the global teardown has yet to run.
      await hold?.keepToTheEnd(status);
    } else if (this.#rounds === 0) {
      this.#taking = undefined;
      this.#databases = undefined;
      await this.#endWorkers();
      await hold?.release(status);
    }
  }

  /**
   * Ends vitest's workers after a round. A reused worker would keep this round's variables, and runlock would not
   * recognise it when stopping a later round.
   */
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
  const { reporters, coverage, mergeReports, mode, benchmark } = vitest.config;
  const attached = reporters.find((reporter) => reporter instanceof LockReporter);
  if (attached) {
    attached.selection.add(options);
    return;
  }
  if (mergeReports) {
    return;
  }
  // Search the root config's text, because it may have run before any project's config loaded this module.
  earlyReads.addWrittenIn(vitest.vite.config.configFile);
  const reporter = new LockReporter(vitest);
  reporter.selection.add(options);
  reporters.push(reporter);
  // Before vitest 5, `vitest bench` has a list of reporters of its own.
  if (mode === "benchmark" && benchmark) {
    benchmark.reporters = [benchmark.reporters ?? "default", reporter].flat();
  }
  // Wrap the class's own methods rather than earlier wrappers, because a restart attaches a new reporter to the same
  // object.
  const { collectTests, close } = Object.getPrototypeOf(vitest);
  vitest.collectTests = (specifications) => reporter.asRound(() => collectTests.call(vitest, specifications));
  vitest.close = () => (reporter.owesGlobalTeardown() ? reporter.asRound(() => close.call(vitest)) : close.call(vitest));
  if (coverage?.enabled) {
    // Take the lock before `start`, which erases the coverage folder that the current holder may be writing to.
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
 * Throws if no project has the plugin. vitest calls `configureVitest` only on its projects' plugins, so a plugin that
 * is only in the root config would take no lock.
 * @param {{ config: ViteConfig }} server
 */
function refuseIfLeftOut({ config }) {
  const has = (/** @type {ViteConfig} */ { plugins }, /** @type {string} */ name) =>
    plugins.some((plugin) => plugin.name === name);
  // At this point vitest 5 has only resolved its projects, whereas earlier versions have called their plugins.
  const projects = config.test?.resolvedProjects;
  const isLeftOut = projects
    ? projects.length > 0 && !projects.some((project) => has(project.viteConfig, "runlock"))
    : has(config, "vitest") && !hasReachedVitest;
  if (isLeftOut) {
    throw new Error(
      "runlock: no project has the plugin; add runlock() to the plugins of each vitest project, " +
        "or give each project `extends: true` (vitest 3.1 or later)",
    );
  }
}

module.exports = { runlock };
