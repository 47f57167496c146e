// Records which environment variables the test runner's config reads. The config is loaded before the lock is taken, so
// it would miss the values that a resource sets.
"use strict";

const { existsSync, readFileSync } = require("node:fs");

// Matches a stack frame in the project's own code. That includes `.vite-temp`, the folder in node_modules from which
// Vite runs the config.
const OWN_CODE = /^(?!.*(node:|node_modules)).*[/\\]|\.vite-temp/;
const WRITTEN_READ = /process\.env(?:\.(\w+)\b|\[["'](\w+)["']\])(?!\s*(?:\?\?|\|\|)?=[^=])/g;
const COMMENT = /\/\*.*?\*\/|(?<!\S)\/\/[^\n]*/gs;

class EarlyReads {
  /** @type {Map<string, string | undefined>} */
  #values = new Map();
  /** @type {NodeJS.ProcessEnv | undefined} */
  #realEnvironment;
  /** The object behind the proxy in `process.env`. A config may assign another object to `process.env`. */
  #environment = process.env;
  /** @type {WeakMap<NodeJS.ProcessEnv, NodeJS.ProcessEnv>} */
  #behindProxy = new WeakMap();
  #isWatching = false;
  /**
   * The names that have just been listed. Copying the whole environment reads each of them once, starting with the
   * first, without using any. Those reads are ignored.
   */
  #enumerated = new Set();
  #isCopying = false;
  /** @type {string | undefined} */
  #lastRead;

  /** Starts to record reads, until the first lock is taken. */
  begin() {
    if (this.#realEnvironment) {
      return;
    }
    this.#realEnvironment = process.env;
    this.#isWatching = true;
    let proxy = this.#watch(process.env);
    Object.defineProperty(process, "env", {
      get: () => proxy,
      set: (environment) => {
        proxy = this.#watch(environment);
      },
    });
  }

  /** @param {NodeJS.ProcessEnv} assigned */
  #watch(assigned) {
    this.#environment = this.#behindProxy.get(assigned) ?? assigned;
    const proxy = new Proxy(this.#environment, {
      get: (environment, name) => {
        if (typeof name === "string" && !this.#isPartOfCopy(name) && !this.#values.has(name)) {
          this.#noteIfByProject(name, environment[name]);
        }
        return Reflect.get(environment, name);
      },
      set: (environment, name, value) => {
        // A read that is followed by a write, as in `process.env.NAME ??= value`, does not count as a read.
        if (name === this.#lastRead) {
          this.#values.delete(name);
        }
        return Reflect.set(environment, name, value);
      },
      ownKeys: (environment) => {
        this.#enumerated = new Set(Object.keys(environment));
        this.#isCopying = false;
        queueMicrotask(() => this.#enumerated.clear());
        return Reflect.ownKeys(environment);
      },
    });
    this.#behindProxy.set(proxy, this.#environment);
    return proxy;
  }

  /** @param {string} name */
  #isPartOfCopy(name) {
    this.#isCopying ||= name === this.#enumerated.values().next().value;
    return this.#isCopying && this.#enumerated.delete(name);
  }

  /** The objects that need the run's variables: the process's own environment, and any that has replaced it. */
  environments() {
    return new Set([this.#realEnvironment ?? process.env, process.env]);
  }

  /**
   * @param {string} name
   * @param {string | undefined} value
   */
  #noteIfByProject(name, value) {
    if (callers().some((frame) => !frame.includes(__dirname) && OWN_CODE.test(frame))) {
      this.#values.set(name, value);
      this.#lastRead = name;
    }
  }

  /**
   * Adds the reads in the part of a file that ran before recording began. It searches the file's text, so it finds only
   * literal reads such as `process.env.NAME`.
   * @param {string | undefined} file
   */
  addWrittenIn(file) {
    const [beforeAdapter] = splitAtAdapter(file);
    const isHoisted = /from\s*$/.test(beforeAdapter);
    for (const [, name, quoted] of isHoisted ? [] : beforeAdapter.matchAll(WRITTEN_READ)) {
      this.#values.set(name ?? quoted, this.#realEnvironment?.[name ?? quoted]);
    }
  }

  /** Stops recording, and returns each variable that was read since the last call, with the value that it had. */
  finish() {
    if (this.#isWatching) {
      this.#isWatching = false;
      Object.defineProperty(process, "env", { value: this.#environment, writable: true });
    }
    const values = this.#values;
    this.#values = new Map();
    return values;
  }
}

/**
 * The code of a file without its comments, split where it names the adapter.
 * @param {string | undefined} file
 */
function splitAtAdapter(file) {
  const text = file && existsSync(file) ? readFileSync(file, "utf8").replace(COMMENT, "") : "";
  return text.split(/["']runlock\/(?:jest|vitest)["']/);
}

/** Returns the frames of the call stack, including the async functions that are awaiting this call. */
function callers() {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 30;
  const { stack = "" } = new Error();
  Error.stackTraceLimit = limit;
  return stack.split("\n").slice(1);
}

module.exports = { callers, earlyReads: new EarlyReads(), splitAtAdapter };
