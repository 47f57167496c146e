import type { Options } from "./options.js";

export type { Options };

/** A plugin with which vitest waits for the project's lock, and has it while tests run. */
export function runlock(options?: Options): { name: string };
