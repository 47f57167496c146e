// The main process's part in giving each of vitest's workers its own databases.
"use strict";

const { Markers, hasDatabases, noteFailure, planWorkers } = require("../workers.js");

/**
 * @typedef {import("../vitest.js").Config} Config
 * @typedef {{ id: string, ok: () => boolean }} TestModule
 */

// The query makes vitest run the file again for each test file, instead of leaving it to Node's module cache.
const FILE_START = `${require.resolve("./file-start.mjs")}?inline`;

/** The workers' databases during one round of tests. */
class WorkerDatabases {
  #markers = new Markers();
  /** @type {Set<number>} */
  #failed = new Set();

  /**
   * Returns undefined if the workers share the run's databases.
   * @param {import("../hold.js").Hold} hold
   * @param {Config[]} configs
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
      hold.overlay.put(config, { setupFiles: [FILE_START, ...config.setupFiles] });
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
