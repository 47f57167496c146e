//! A child that does nothing but die of the signals that are sent to this process's whole group.
//!
//! It is `cat`. A fork of runlock would be hit by `killall runlock`, and bash, which is macOS's `sh`, ignores SIGQUIT.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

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
        cat.env_clear();
        cat.stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // It must leave no core after SIGQUIT, so it inherits a limit. With `pre_exec`, or with `current_dir` in a
        // static build, std would fork, and wait for it for ever where a sandbox denies `recvfrom`.
        let (soft, hard) = getrlimit(Resource::RLIMIT_CORE).ok()?;
        setrlimit(Resource::RLIMIT_CORE, 0, hard).ok()?;
        let child = fork::spawn(&mut cat);
        let _ = setrlimit(Resource::RLIMIT_CORE, soft, hard);
        child.ok().map(Self)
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
