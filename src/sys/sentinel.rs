//! The sentinel is an idle process in runlock's process group. If a signal kills it, that signal was sent to the whole
//! group and not only to runlock.
//!
//! The sentinel is `cat`. A fork of runlock would also be hit by `killall runlock`, and bash, which is macOS's `sh`,
//! ignores SIGQUIT.
//!
//! It must get the same signals as the command, so it is a grandchild of runlock, as the command is. `pkill -P` then
//! misses both, and a tool that signals a whole tree reaches both. Its parent is a new process of this program,
//! which blocks all signals and reports how `cat` ended.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SIGCONT, SigSet};

use super::{Pid, Signal, fork, os, poll};

/// NixOS has no `/bin/cat`.
const CAT_PATHS: [&str; 2] = ["/bin/cat", "/run/current-system/sw/bin/cat"];
/// A limit of one byte is too small for a core file. Linux ignores every other limit, including 0, if its
/// `core_pattern` pipes to a program such as systemd-coredump.
const CORE_LIMIT: libc::rlim_t = 1;
/// The whole command line of the sentinel's parent.
const PARENT_NAME: &str = "runlock-sentinel";
/// The parent reports a sentinel that a signal has killed with this code plus the signal's number.
const SIGNAL_BASE: i32 = 128;

pub struct Sentinel {
    parent: Child,
}

/// If this process was started as a sentinel's parent, runs the sentinel and exits with its result.
pub fn serve_if_parent(words: &[OsString]) {
    if words != [PARENT_NAME] {
        return;
    }
    let run = || {
        let cat = CAT_PATHS.into_iter().find(|cat| Path::new(cat).exists())?;
        // If the process group is suspended when runlock is killed, nobody else would resume this process.
        os::signal_when_parent_dies(SIGCONT);
        // Block the signals only after the start, because the sentinel would inherit the mask.
        let mut sentinel = fork::spawn(Command::new(cat).stdout(Stdio::piped())).ok()?;
        let _ = SigSet::all().thread_block();
        // Nothing is written to either pipe. The input ends when runlock is done, and the output when the sentinel is.
        let output = sentinel.stdout.take()?;
        let input = std::io::stdin();
        while !poll::readable(&[input.as_fd(), output.as_fd()], Duration::MAX).contains(&true) {}
        // A suspended sentinel would never read the end of its input.
        resume(&sentinel);
        sentinel.wait().ok()
    };
    fork::exit_now(run().map_or(1, exit_code))
}

/// Resumes a child that has not been reaped, and whose pid therefore cannot have been reused.
fn resume(child: &Child) {
    let _ = os::kill(Pid::from_raw(child.id() as i32), Signal::CONT);
}

/// A process's result as a shell would report it.
fn exit_code(status: ExitStatus) -> i32 {
    let of_signal = status.signal().map(|signal| SIGNAL_BASE + signal);
    status.code().or(of_signal).unwrap_or_default()
}

impl Sentinel {
    /// Starts a sentinel. It exits when its input is closed, so it never outlives this process.
    pub fn start() -> Option<Self> {
        let mut parent = Command::new(os::own_program().ok()?);
        parent
            .arg0(PARENT_NAME)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Lower this process's own core limit while the parent starts, so that `cat` leaves no core dump after SIGQUIT.
        // `pre_exec` is not an option: with it, or with `current_dir` in a static build, std forks and then waits
        // forever if a sandbox denies `recvfrom`.
        let (soft, hard) = getrlimit(Resource::RLIMIT_CORE).ok()?;
        setrlimit(Resource::RLIMIT_CORE, CORE_LIMIT.min(hard), hard).ok()?;
        let parent = fork::spawn(&mut parent);
        let _ = setrlimit(Resource::RLIMIT_CORE, soft, hard);
        Some(Self {
            parent: parent.ok()?,
        })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.parent.try_wait(), Ok(None))
    }

    /// Whether the sentinel has ended without a signal, for example because the parent could not start `cat`.
    pub fn has_failed(&mut self) -> bool {
        let status = self.parent.try_wait().ok().flatten();
        status.is_some_and(|status| exit_code(status) <= SIGNAL_BASE)
    }

    /// Closes the sentinel's input and waits for it to end. Returns the signal that was sent to it before then, if any,
    /// however slowly it reacted.
    pub fn dismiss(mut self) -> Option<Signal> {
        if !self.has_ended() {
            resume(&self.parent);
        }
        let code = exit_code(self.parent.wait().ok()?);
        (code > SIGNAL_BASE).then_some(Signal(code - SIGNAL_BASE))
    }
}
