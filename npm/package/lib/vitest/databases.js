// The main process's part in giving each of vitest's workers its own databases.
"use strict";

const { Markers, hasDatabases, noteFailure, planWorkers } = require("../workers.js");

/**
 * @typedef {import("../vitest.js").Config} Config
 * @typedef {{ id: string, ok: () => boolean }} TestModule
 */

const PRELOAD = `--require=${require.resolve("./preload.js")}`;
// The query makes vitest run the file again for each test file, instead of leaving it to Node's module cache.
const FILE_START = `${require.resolve("./file-start.mjs")}?inline`;
const POOLS = ["forks", "threads", "vmForks", "vmThreads"];

/** The workers' databases during one round of tests. */
class WorkerDatabases {
  #markers = new Markers();
  /** @type {Set<number>} */
  #failed = new Set();

  /**
   * Returns undefined if the workers share the run's databases.
   * @param {import("../hold.js").Hold} hold
   * @param {Config[]} configs The root config comes first.
   * @param {number} count
   */
  static async plan(hold, configs, count) {
    const hasGlobalSetup = configs.some((config) => config.globalSetup?.length);
    const variables = hasDatabases() && (await planWorkers(hold, count, hasGlobalSetup));
    if (!variables) {
      return undefined;
    }
    hold.overlay.put(process.env, variables);
    for (const config of configs.filter((config) => !config.browser?.enabled)) {
      hold.overlay.put((config.env ??= {}), variables);
      hold.overlay.put(config, {
        execArgv: [PRELOAD, ...(config.execArgv ?? [])],
        setupFiles: [FILE_START, ...config.setupFiles],
      });
    }
    // vitest 3 takes Node's arguments from the root's `poolOptions` instead.
    const { poolOptions } = configs[0];
    if (poolOptions) {
      POOLS.forEach((pool, index) => {
        const own = /** @type {string[]} */ (poolOptions[pool]?.execArgv ?? []);
        const execArgv = [PRELOAD, `--conditions=runlock-pool-${index}`, ...own];
        hold.overlay.put(poolOptions, { [pool]: { ...poolOptions[pool], execArgv } });
      });
    }
    return new WorkerDatabases();
  }

  /** @param {TestModule} testModule */
  endFile(testModule) {
    for (const { worker, file } of this.#markers.list().filter(({ file }) => file === testModule.id)) {
      this.#markers.remove(worker, file);
      if (!testModule.ok() && !this.#failed.has(worker)) {
        this.#failed.add(worker);
        noteFailure(worker);
      }
    }
  }

  /** Counts a worker that never finished its file as failed. */
  noteCrashes() {
    for (const { worker } of this.#markers.list()) {
      noteFailure(worker);
    }
  }
}

module.exports = { WorkerDatabases };
