// One `runlock hold` for this process, from its wait to its release.
//
// `hold` exits as soon as it has the lock. Its keeper stays, reads orders from a file descriptor, and closes its output
// once it has released the lock.
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { readSync } = require("node:fs");
const { constants } = require("node:os");

const { RUNLOCK_FAILED, binaryPath } = require("./binary.js");
const { earlyReads } = require("./early-reads.js");
const keepFromEnvFiles = require("./env-files.js");
const { Overlay } = require("./overlay.js");

/**
 * @typedef {import("node:net").Socket} Socket
 */

/**
 * @typedef {object} Grant
 * @property {Record<string, string>} env
 * @property {string[]} [unset]
 * @property {string[]} guarded
 * @property {boolean} has_after
 * @property {string} markers
 */

// Node closes a child's input when the child exits, so the orders need a descriptor of their own.
const ORDERS_FD = 3;
const POLL_MILLISECONDS = 2;

class Hold {
  /** Changes made through this overlay are undone when the lock is released. */
  overlay = new Overlay();
  /**
   * The run's variables. Those that must be unset are `undefined`.
   * @type {Record<string, string | undefined>}
   */
  variables = {};
  /**
   * The names of the variables that resources set.
   * @type {string[]}
   */
  guarded = [];
  /** The folder for the workers' markers. It does not exist at first, and runlock removes it with the lock. */
  markerFolder = "";
  beforeRelease = () => {};
  #hasAfter = false;
  /** The status of the tests, once they have ended. jest sets the exit code only as it exits. */
  #status = 0;
  #orders;
  #output;
  /** Sends the exit code to the keeper if the runner exits before its tests have ended. */
  #tellExitCode = (/** @type {number} */ code) => this.#order({ status: code });
  /**
   * Asks the keeper to run `after` now and waits for it, because a container or a CI job may end as soon as this
   * process does.
   */
  #waitForAfter = (/** @type {number} */ code) => {
    this.#order({ end: code || this.#status });
    blockUntilEnd(this.#output);
  };

  /**
   * Waits for the lock, and puts the run's variables into the environment. `words` are options for the binary. Returns
   * undefined if the binary decides that no lock is needed. If runlock cannot get the lock, this process exits with
   * runlock's exit code.
   * @param {string} folder
   * @param {string[]} words
   */
  static async take(folder, words) {
    const link = [`--for=${process.pid}`, `--orders-fd=${ORDERS_FD}`, `--tests-in=${folder}`];
    // Pass the command line, because a runner that sets its process title overwrites the one that the system shows.
    const command = process.argv.map((word) => `--word=${word}`);
    const child = spawn(binaryPath(), ["hold", ...link, ...command, ...words], {
      stdio: ["ignore", "pipe", "inherit", "pipe"],
    });
    const hold = new Hold(/** @type {Socket} */ (child.stdio[ORDERS_FD]), /** @type {Socket} */ (child.stdout));
    const [line, status] = await Promise.all([firstLine(hold.#output), statusOf(child)]);
    if (!line) {
      process.exit(status || RUNLOCK_FAILED);
    }
    /** @type {Grant | null} */
    const grant = JSON.parse(line);
    if (grant === null) {
      hold.#orders.destroy();
      return undefined;
    }
    const reads = earlyReads.finish();
    hold.#begin(grant);
    const stale = grant.guarded.filter((name) => reads.has(name) && reads.get(name) !== process.env[name]);
    if (stale.length > 0) {
      await hold.refuse(`the test configuration read ${stale.join(", ")} before runlock could set it`);
    }
    return hold;
  }

  /**
   * Ends the process, because the project's code ran before it had the resources' variables.
   * @param {string} cause
   */
  refuse(cause) {
    return this.abort(
      `runlock: ${cause}, so no tests ran; put \`runlock --\` before the command, ` +
        "for example in the test script of package.json",
    );
  }

  /**
   * Prints the message, releases the lock and ends the process.
   * @param {string} message
   * @returns {Promise<never>}
   */
  async abort(message) {
    console.error(message);
    await this.release(RUNLOCK_FAILED);
    process.exit(RUNLOCK_FAILED);
  }

  /**
   * @param {Socket} orders
   * @param {Socket} output
   */
  constructor(orders, output) {
    this.#orders = orders;
    this.#output = output;
    // Ignore errors. If the keeper has been killed, the lock lasts as long as this process.
    orders.on("error", () => {});
  }

  /** @param {Grant} grant */
  #begin(grant) {
    this.variables = { ...grant.env, ...Object.fromEntries((grant.unset ?? []).map((name) => [name, undefined])) };
    this.guarded = grant.guarded;
    if (this.guarded.length > 0) {
      this.variables.RUNLOCK_GUARDED = this.guarded.join(" ");
    }
    this.markerFolder = grant.markers;
    this.#hasAfter = grant.has_after;
    for (const environment of earlyReads.environments()) {
      this.overlay.put(environment, this.variables);
    }
    keepFromEnvFiles();
    this.#orders.unref();
    this.#output.unref();
    process.once("exit", this.#hasAfter ? this.#waitForAfter : this.#tellExitCode);
  }

  /** @param {{ status: number } | { release: number } | { end: number }} order */
  #order(order) {
    process.off("exit", this.#tellExitCode).off("exit", this.#waitForAfter);
    this.#orders.write(`${JSON.stringify(order)}\n`);
  }

  /**
   * Tells the keeper that the tests were interrupted. They may have left the run's slots in any state, and the exit
   * code does not show that.
   */
  noteInterruption() {
    this.#orders.write('"interrupted"\n');
  }

  /**
   * Sends the exit code for the history, and keeps the lock until this process has ended.
   * @param {number} status
   */
  async keepToTheEnd(status) {
    this.#order({ status });
    this.#status = status;
    if (this.#hasAfter) {
      // Adding the listener again puts it behind those that the tests and their set-up have added.
      process.once("exit", this.#waitForAfter);
    }
    // Wait for the keeper's reply, so that any message from it precedes the shell's prompt.
    if (!this.#output.closed) {
      await firstLine(this.#output.ref());
      this.#output.unref();
    }
  }

  /** @param {number} status */
  async release(status) {
    this.beforeRelease();
    this.overlay.lift();
    this.#order({ release: status });
    if (!this.#output.closed) {
      await once(this.#output.ref(), "close");
    }
    this.#orders.destroy();
  }
}

/**
 * Resolves to the stream's next line, or to an empty string if the stream ends first.
 * @param {Socket} stream
 * @returns {Promise<string>}
 */
function firstLine(stream) {
  return new Promise((resolve) => {
    let text = "";
    stream.setEncoding("utf8");
    stream.on("close", () => resolve(""));
    stream.on("data", (chunk) => {
      text += chunk;
      if (text.endsWith("\n")) {
        resolve(text);
      }
    });
  });
}

/**
 * Reads to the end of the stream without the event loop, which no longer runs during the `exit` event.
 * @param {Socket & { _handle?: { fd: number } }} stream
 */
function blockUntilEnd(stream) {
  const buffer = Buffer.alloc(256);
  while (stream._handle) {
    try {
      if (readSync(stream._handle.fd, buffer) === 0) {
        return;
      }
    } catch (error) {
      // Node has made the descriptor non-blocking. Any other error means that the keeper has gone.
      if (!["EAGAIN", "EINTR"].includes(String(/** @type {NodeJS.ErrnoException} */ (error).code))) {
        return;
      }
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, POLL_MILLISECONDS);
    }
  }
}

/**
 * Resolves to the child's exit code as a shell would report it, which is 128 + N for signal N.
 * @param {import("node:child_process").ChildProcess} child
 * @returns {Promise<number>}
 */
function statusOf(child) {
  return new Promise((resolve) => {
    child.on("exit", (code, signal) => resolve(signal ? 128 + constants.signals[signal] : Number(code)));
    child.on("error", (error) => {
      console.error(`runlock: ${error.message}; install the runlock package again`);
      process.exit(RUNLOCK_FAILED);
    });
  });
}

module.exports = { Hold };
