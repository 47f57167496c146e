import type { Options } from "./options.js";

export type { Options };

/** A plugin that makes vitest wait for the project's lock, and hold it while tests run. */
export function runlock(options?: Options): { name: string };
