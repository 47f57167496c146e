import type { Options } from "./options.js";

export type { Options };

/**
 * Makes jest wait for the project's lock, and hold it while tests run. `config` may be a function that returns the
 * config.
 */
export function withRunlock<Config extends object>(config?: Config, options?: Options): Config;
