//! A child that does nothing but die of the signals that are sent to this process's whole group.
//!
//! It is `cat`. A fork of runlock would be hit by `killall runlock`, and bash, which is macOS's `sh`, ignores SIGQUIT.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::resource::{Resource, setrlimit};

use super::os::{Host, Os};
use super::{Pid, Signal, fork};

pub struct Sentinel(Child);

fn killer(status: ExitStatus) -> Option<Signal> {
    status.signal().map(Signal)
}

impl Sentinel {
    /// It ends with its input, and so with this process.
    pub fn start() -> Option<Self> {
        // NixOS has no `/bin/cat`.
        ["/bin/cat", "/run/current-system/sw/bin/cat"]
            .into_iter()
            .find_map(Self::start_as)
    }

    fn start_as(program: &str) -> Option<Self> {
        let mut cat = Command::new(program);
        cat.env_clear().current_dir("/");
        cat.stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let dump_no_core = || Ok(setrlimit(Resource::RLIMIT_CORE, 0, 0)?);
        // SAFETY: `setrlimit` is one system call, which is safe between a fork and an exec.
        unsafe { cat.pre_exec(dump_no_core) };
        fork::spawn(&mut cat).ok().map(Self)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Ends it, and gives the signal that had been sent to it by then, however slow it was to die.
    pub fn dismiss(mut self) -> Option<Signal> {
        if !self.has_ended() {
            // One that is suspended would never read the end of its input. Its pid is its own until it is collected.
            let _ = Host::kill(Pid::from_raw(self.0.id() as i32), Signal::CONT);
        }
        self.0.wait().ok().and_then(killer)
    }
}
