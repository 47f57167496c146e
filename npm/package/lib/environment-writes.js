// Lets the adapters decide what an assignment to an environment variable does.
"use strict";

/**
 * Replaces `process.env` with a proxy that calls `assign` for each assignment. Only what `assign` stores is kept.
 * @param {(name: string, value: unknown, store: (value: unknown) => void) => void} assign
 */
function interceptWrites(assign) {
  const environment = process.env;
  const proxy = new Proxy(environment, {
    set(_, name, value) {
      assign(String(name), value, (stored) => Reflect.set(environment, name, stored));
      return true;
    },
  });
  process.env = proxy;

  // Under vitest, a test may save the environment with `structuredClone(process.env)`, which would refuse a proxy.
  // jsdom does not have this function.
  const clone = globalThis.structuredClone;
  globalThis.structuredClone &&= (value, options) => clone(value === proxy ? environment : value, options);
}

module.exports = { interceptWrites };
