//! A child that does nothing but die of the signals that are sent to this process's whole group.
//!
//! It is a shell, and no fork of runlock, so that `killall runlock` misses it.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::os::{Host, Os};
use super::{Pid, Signal, fork};

pub struct Sentinel(Child);

fn killer(status: ExitStatus) -> Option<Signal> {
    status.signal().map(Signal)
}

impl Sentinel {
    /// It ends with its input, and so with this process.
    pub fn start() -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", "ulimit -c 0; read sentinel"])
            .env_clear()
            .current_dir("/");
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        fork::spawn(&mut shell).ok().map(Self)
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
