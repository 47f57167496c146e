// Finds the binary that was installed with this package. Run as a program, it prints its path.
"use strict";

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

if (require.main === module) {
  console.log(binaryPath());
}

module.exports = { RUNLOCK_FAILED, binaryPath };
