// Finds and calls the binary that was installed with this package. Run as a program, this prints the binary's path.
"use strict";

const { spawnSync } = require("node:child_process");

const RUNLOCK_FAILED = 125;
const PLATFORMS = ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64"];

/** Returns the binary's path. If there is no binary, it prints advice and ends the process. */
function binaryPath() {
  const platform = `${process.platform}-${process.arch}`;
  const name = `@runlock/${platform}`;
  try {
    return require.resolve(`${name}/runlock`);
  } catch {
    const problem = PLATFORMS.includes(platform)
        ? `the package ${name} is missing; install again on this machine, without --omit=optional or --no-optional`
        : `there is no binary for ${platform}; runlock runs on Linux and macOS, and can be built with Cargo`;
    console.error(`runlock: ${problem}`);
    return process.exit(RUNLOCK_FAILED);
  }
}

/**
 * Runs the binary and returns the JSON that it prints. If it fails, this throws its message.
 * @param {string[]} words
 * @param {Record<string, string>} [variables] Added to the call's environment.
 */
function callBinary(words, variables) {
  const env = { ...process.env, ...variables };
  const { status, stdout, stderr, error } = spawnSync(binaryPath(), words, { env, encoding: "utf8" });
  if (status !== 0) {
    throw error ?? new Error(stderr.trim() || `runlock: \`runlock ${words[0]}\` was killed`);
  }
  return JSON.parse(stdout);
}

if (require.main === module) {
  console.log(binaryPath());
}

module.exports = { RUNLOCK_FAILED, binaryPath, callBinary };
