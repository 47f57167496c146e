//! A machine with a `/tmp` and a network of its own, where a test may use the default lock folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Call, RUNLOCK, Running, Sandbox, lacks, lacks_program};

/// Returns the options of `unshare` and of `nsenter` that choose an island's namespaces. An ordinary user needs a user
/// namespace too, and is root inside it.
fn namespaces() -> [&'static [&'static str]; 2] {
    if nix::unistd::geteuid().is_root() {
        [&["--mount", "--net"]; 2]
    } else {
        [
            &["--mount", "--net", "--map-root-user"],
            &["--mount", "--net", "--user", "--preserve-credentials"],
        ]
    }
}

/// Returns whether the test must be skipped because no island can be made. For example, Ubuntu 24.04 does not let
/// ordinary users mount anything in a user namespace.
pub fn lacks_islands() -> bool {
    let [unshare, _] = namespaces();
    let probe = [unshare, &["mount", "-n", "-t", "tmpfs", "none", "/tmp"]].concat();
    let is_allowed = duct::cmd("unshare", probe).stderr_null().run().is_ok();
    lacks("namespaces, as root or through `unshare -r`", is_allowed) || lacks_program("ip")
}

pub struct Island<'a> {
    sandbox: &'a Sandbox,
    /// A stand-in that keeps the namespaces.
    anchor: Running,
}

impl<'a> Island<'a> {
    /// The sandbox and the programs that a test needs are there too, even if they are below `/tmp`.
    pub fn new(sandbox: &'a Sandbox, name: &str) -> Self {
        let programs =
            std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
        let needed = programs
            .into_iter()
            .filter(|path| path.exists())
            .chain([sandbox.path("."), RUNLOCK.into()]);
        let top = |path: PathBuf| {
            Some(Path::new(path.strip_prefix("/tmp").ok()?.iter().next()?).to_owned())
        };
        let script = format!(
            "mkdir {name}.tmp; mount -t tmpfs none {name}.tmp; ip link set lo up
             for top; do mkdir \"{name}.tmp/$top\"; mount --bind \"/tmp/$top\" \"{name}.tmp/$top\"; done
             mount -n --move {name}.tmp /tmp; exec {}",
            sandbox.stand_in(name, &format!("hold alone={name} gate={name}"))
        );
        let [unshare, _] = namespaces();
        let call = Call::new(sandbox, "unshare")
            .args(unshare)
            .args(["sh", "-ec", &script, "-"]);
        Self {
            sandbox,
            anchor: call
                .args(needed.filter_map(top).collect::<BTreeSet<_>>())
                .until_up(name),
        }
    }

    pub fn shell(&self, script: &str) -> Call<'a> {
        let script = format!(
            "cd '{}' || exit; {script}",
            self.sandbox.path(".").display()
        );
        let [_, nsenter] = namespaces();
        Call::new(self.sandbox, "nsenter")
            .args(["--target", &self.anchor.pid().to_string()])
            .args(nsenter)
            .args(["sh", "-c", &script])
            .env("RUNLOCK_DIR", "")
    }

    pub fn suite(&self, name: &str, options: &str, steps: &str) -> Call<'a> {
        self.shell(&format!(
            "exec runlock {options} -- {}",
            self.sandbox.stand_in(name, steps)
        ))
    }
}
