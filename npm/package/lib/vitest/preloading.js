// Has Node load `preload.js` in each of vitest's workers.
"use strict";

const PRELOAD = `--require=${require.resolve("./preload.js")}`;
const POOLS = ["forks", "threads", "vmForks", "vmThreads"];

/**
 * @param {import("../overlay.js").Overlay} overlay
 * @param {import("../vitest.js").Config[]} configs The root config comes first.
 */
function preloadInWorkers(overlay, configs) {
  for (const config of configs.filter((config) => !config.browser?.enabled)) {
    overlay.put(config, { execArgv: [PRELOAD, ...(config.execArgv ?? [])] });
  }
  // vitest 3 takes Node's arguments from the root's `poolOptions` instead.
  const { poolOptions } = configs[0];
  if (poolOptions) {
    POOLS.forEach((pool, index) => {
      const own = /** @type {string[]} */ (poolOptions[pool]?.execArgv ?? []);
      const execArgv = [PRELOAD, `--conditions=runlock-pool-${index}`, ...own];
      overlay.put(poolOptions, { [pool]: { ...poolOptions[pool], execArgv } });
    });
  }
}

module.exports = { preloadInWorkers };
