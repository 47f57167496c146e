//! A machine with a `/tmp` and a network of its own, where a test may use the default lock folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Call, RUNLOCK, Running, Sandbox};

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
             mount --move {name}.tmp /tmp; exec {}",
            sandbox.stand_in(name, &format!("hold alone={name} gate={name}"))
        );
        let call =
            Call::new(sandbox, "unshare").args(["--mount", "--net", "sh", "-ec", &script, "-"]);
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
        let words = [
            "--target",
            &self.anchor.pid().to_string(),
            "--mount",
            "--net",
            "sh",
            "-c",
            &script,
        ];
        Call::new(self.sandbox, "nsenter")
            .args(words)
            .env("RUNLOCK_DIR", "")
    }

    pub fn suite(&self, name: &str, options: &str, steps: &str) -> Call<'a> {
        self.shell(&format!(
            "exec runlock {options} -- {}",
            self.sandbox.stand_in(name, steps)
        ))
    }
}
