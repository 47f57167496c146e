//! vitest and jest, with the npm package installed in a sandbox.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::{RUNLOCK, Sandbox, lacks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeRunner {
    Vitest,
    Jest,
}

/// Folders that each have a version of vitest, jest and dotenv. `.ci/run` makes them.
pub fn node_installations() -> Vec<PathBuf> {
    let folders = std::env::var("TEST_NODE_MODULES").unwrap_or_default();
    if lacks(
        "TEST_NODE_MODULES, with vitest and jest",
        !folders.is_empty(),
    ) {
        return Vec::new();
    }
    folders.split(':').map(PathBuf::from).collect()
}

impl NodeRunner {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vitest => "vitest",
            Self::Jest => "jest",
        }
    }

    /// The runner's path from the top of the sandbox.
    pub fn program(self) -> String {
        format!("node_modules/.bin/{}", self.name())
    }

    pub fn install(self, s: &Sandbox, installation: &Path) {
        install_package(s);
        // jest's watcher crashes if a folder vanishes just as it starts to watch it, as those in a lock folder may. It
        // skips the lock folder only if that is ignored, and exists when the watcher starts.
        fs::create_dir_all(s.path("locks")).unwrap();
        let own_node = installation.join(".bin/node");
        if own_node.exists() {
            fs::create_dir_all(s.path("tools")).unwrap();
            symlink(own_node, s.path("tools/node")).unwrap();
        }
        for part in [self.name(), &format!(".bin/{}", self.name()), "dotenv"] {
            symlink(installation.join(part), s.path("node_modules").join(part)).unwrap();
        }
    }

    /// `options` are the adapter's, and `settings` are the runner's own, as the fields of an object.
    pub fn configure(self, s: &Sandbox, options: &str, settings: &str) {
        self.configure_in(s, ".", options, settings);
    }

    pub fn configure_in(self, s: &Sandbox, folder: &str, options: &str, settings: &str) {
        match self {
            Self::Vitest => s.write(
                &format!("{folder}/vitest.config.mjs"),
                format!(
                    "import {{ runlock }} from 'runlock/vitest';
                     export default {{ plugins: [runlock({options})], test: {{ globals: true, {settings} }} }};"
                ),
            ),
            Self::Jest => s.write(
                &format!("{folder}/jest.config.js"),
                format!(
                    "const {{ withRunlock }} = require('runlock/jest');
                     const config = {{ watchman: false, cacheDirectory: '<rootDir>/node_modules/.cache',
                                       modulePathIgnorePatterns: ['<rootDir>/locks'], {settings} }};
                     module.exports = withRunlock(config, {options});"
                ),
            ),
        }
    }
}

/// The layout that npm leaves.
pub fn install_package(s: &Sandbox) {
    let platform = duct::cmd!("node", "-p", "process.platform + '-' + process.arch")
        .read()
        .unwrap();
    let binary = s.path(format!("node_modules/@runlock/{platform}/runlock"));
    fs::create_dir_all(binary.parent().unwrap()).unwrap();
    fs::create_dir_all(s.path("node_modules/.bin")).unwrap();
    symlink(RUNLOCK, binary).unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("npm/package");
    duct::cmd!("cp", "-R", source, s.path("node_modules/runlock"))
        .run()
        .unwrap();
    symlink(
        "../runlock/bin/runlock.bin",
        s.path("node_modules/.bin/runlock"),
    )
    .unwrap();
    s.write("package.json", "{}");
}
