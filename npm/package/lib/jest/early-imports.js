// Finds the project's modules that jest's config loaded before the adapter. Nothing watched which variables they read,
// and the global set-up gets the same modules, so it could work on the developer's own database.
"use strict";

const { existsSync } = require("node:fs");
const path = require("node:path");
const { parseArgs } = require("node:util");

const { splitAtAdapter } = require("../early-reads.js");

const RELATIVE_IMPORT = /\bimport\s*(?!\s|type\b)(?:[^"';]*from\s*)?["'](\.[^"']*)["']/g;
const CONFIG_NAMES = ["js", "mjs", "ts", "mts"].map((extension) => `jest.config.${extension}`);

/**
 * What was loaded, and what the variables were, when the adapter was loaded.
 * @type {{ files: string[], variables: NodeJS.ProcessEnv } | undefined}
 */
let atStart;

/** Records the loaded modules, except the config, which is still loading, and any script that started jest. */
function noteLoadedModules() {
  const files = Object.entries(require.cache).filter(([, module]) => module?.loaded && module !== require.main);
  atStart = { files: files.map(([file]) => file), variables: { ...process.env } };
}

/**
 * Ends the process if a module that was loaded before the adapter may have read a variable that `hold` has changed.
 * Only the first round is checked.
 * @param {import("../hold.js").Hold} hold
 * @param {string} rootDir
 */
async function refuseEarlyImports(hold, rootDir) {
  if (!atStart) {
    return;
  }
  const { files, variables } = atStart;
  atStart = undefined;
  const changed = hold.guarded.filter((name) => variables[name] !== process.env[name]);
  if (changed.length === 0) {
    return;
  }
  const top = topOfWorktree(rootDir) ?? rootDir;
  const early = [...files, ...importsBeforeAdapter(rootDir)].find((file) => isOwnCode(file, top));
  if (early) {
    await hold.refuse(`jest loaded ${early} before the adapter could set ${changed.join(", ")}`);
  }
}

/**
 * Finds the relative imports that precede the adapter in the config's text, because Node keeps no list of loaded ES
 * modules.
 * @param {string} rootDir
 */
function importsBeforeAdapter(rootDir) {
  const { config } = parseArgs({ options: { config: { type: "string", short: "c" } }, strict: false }).values;
  const configs = typeof config === "string" ? [config] : CONFIG_NAMES.map((name) => path.join(rootDir, name));
  return configs.flatMap((file) => {
    const [beforeAdapter, rest] = splitAtAdapter(file);
    const imports = rest === undefined ? [] : [...beforeAdapter.matchAll(RELATIVE_IMPORT)];
    return imports.map(([, name]) => path.resolve(path.dirname(file), name));
  });
}

/**
 * @param {string} folder
 * @returns {string | undefined}
 */
function topOfWorktree(folder) {
  if (existsSync(path.join(folder, ".git"))) {
    return folder;
  }
  return folder === path.dirname(folder) ? undefined : topOfWorktree(path.dirname(folder));
}

/**
 * Whether a file is the project's own code. A path component that starts with a dot rules that out, because it is
 * either `..` or belongs to a tool, as Yarn's `.pnp.cjs` does.
 * @param {string} file
 * @param {string} top
 */
function isOwnCode(file, top) {
  const names = path.relative(top, file).split(path.sep);
  const isAdapter = file.startsWith(path.dirname(__dirname) + path.sep);
  return !isAdapter && !file.endsWith(".json") && !names.some((name) => name === "node_modules" || name.startsWith("."));
}

module.exports = { noteLoadedModules, refuseEarlyImports };
