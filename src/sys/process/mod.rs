//! Inspects and signals processes. A process is identified by its pid and its start time, so that a later process with
//! the same pid is never mistaken for it.

mod tree;

use std::ffi::OsString;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::fork::Status;
use super::{
    Context, Domain, ExitWatch, Life, Process, ProcessInfo, Result, Signal, Stat, os, user,
};

pub use self::tree::{ancestors, lineage, started_since, with_descendants};

impl Domain {
    pub fn current() -> Result<Self> {
        os::domain()
    }

    /// Whether this is the pid namespace that the machine booted with.
    pub fn is_outermost(&self) -> bool {
        const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
        [0, FIRST_PID_NAMESPACE].contains(&self.pid_namespace)
    }
}

impl ProcessInfo {
    pub fn current() -> Result<Self> {
        os::current_process()
    }

    /// Returns, for each of the process's threads, how long it has been ready to run but waiting for a core.
    pub fn waits_for_core(&self) -> Vec<Duration> {
        os::waits_for_core(self)
    }

    /// Whether the process runs in its parent's own memory, as a child does between vfork(2) and exec.
    pub fn borrows_parents_memory(&self) -> bool {
        os::borrows_parents_memory(self)
    }

    /// Builds a placeholder for a living process whose details the system hides.
    pub fn hidden(process: Process, name: &str) -> Self {
        Self {
            process,
            name: name.into(),
            life: Life::Running,
            parent: Pid::from_raw(0),
            session: Pid::from_raw(0),
            is_keeper: false,
            has_threads: false,
            is_plain_fork: false,
            cpu: Duration::ZERO,
            resident_bytes: 0,
        }
    }

    /// Describes the process with this pid. Returns `None` if there is no such process, or if the system hides it.
    pub fn of(pid: Pid) -> Result<Option<Self>> {
        match os::process(pid) {
            Err(error) if error.is_denied() => Ok(None),
            other => other,
        }
    }
}

/// Whether a process has this pid, according to kill(2). The `hidepid` mount option hides other users' processes from
/// `/proc`, but not from kill(2).
///
/// A refusal normally proves that the process exists. It proves nothing if a sandbox denies kill(2) even for this
/// process itself.
fn exists(pid: Pid) -> bool {
    let probe = |pid| os::kill(pid, Signal(0));
    match probe(pid) {
        Err(Errno::ESRCH) => false,
        Ok(()) => true,
        Err(_) => probe(Pid::this()).is_ok(),
    }
}

impl Process {
    /// Returns the living process that has this pid now. If the system hides the process, its start time is 0.
    pub fn find(pid: Pid) -> Result<Option<Self>> {
        Ok(match ProcessInfo::of(pid)? {
            Some(info) => (info.life != Life::Ended).then_some(info.process),
            None => exists(pid).then_some(Self { pid, start: 0 }),
        })
    }

    /// Looks up a process that must be visible, such as a child, and fails if it is not.
    pub fn identify(pid: Pid) -> Result<Self> {
        os::process(pid)?
            .map(|info| info.process)
            .ok_or(Errno::ESRCH)
            .doing("read a process's start time")
    }

    /// Describes the process. Returns `None` if it is gone or hidden.
    pub fn info(self) -> Result<Option<ProcessInfo>> {
        Ok(ProcessInfo::of(self.pid)?.filter(|info| info.process == self))
    }

    /// Returns the process's state. A hidden process with this pid counts as running, because its start time cannot be
    /// checked.
    pub fn life(self) -> Result<Life> {
        Ok(match ProcessInfo::of(self.pid)? {
            Some(info) if info.process == self => info.life,
            None if exists(self.pid) => Life::Running,
            _ => Life::Ended,
        })
    }

    /// Whether the process has certainly ended. If the lookup fails, the answer is no.
    pub fn has_ended(self) -> bool {
        self.life().is_ok_and(|life| life == Life::Ended)
    }

    /// Signals this process, and not a later one with the same pid. It is not an error if the process has ended.
    pub fn signal(self, signal: Signal) -> Result<()> {
        // Open the handle before checking the start time. If the check passes, the handle cannot refer to a later
        // process.
        let handle = os::watch_exit(self.pid);
        let sent = match ProcessInfo::of(self.pid)? {
            Some(info) if info.process == self => os::signal(self.pid, handle.as_ref(), signal),
            None if exists(self.pid) => Err(Errno::EPERM),
            _ => Ok(()),
        };
        match sent {
            Err(Errno::ESRCH) => Ok(()),
            other => other.doing("send a signal"),
        }
    }

    /// Signals the process group that this process leads.
    pub fn signal_group(self, signal: Signal) -> Result<()> {
        match self.info()? {
            Some(_) => os::kill(Pid::from_raw(-self.pid.as_raw()), signal).doing("send a signal"),
            None => Ok(()),
        }
    }

    /// Returns a file descriptor that becomes readable when the process ends. If the result is `None`, the caller must
    /// check the process periodically.
    pub fn watch(self) -> Option<ExitWatch> {
        let watch = os::watch_exit(self.pid)?;
        // If this process has ended, the watch may be on a later one with its pid.
        if self.has_ended() { None } else { Some(watch) }
    }

    /// Whether the process has the same effective user as this one.
    pub fn is_mine(self) -> bool {
        os::owner(self.pid) == Some(user::effective())
    }

    pub fn arguments(self) -> Vec<OsString> {
        os::arguments(self.pid).unwrap_or_default()
    }

    /// Returns the environment variables that the process was started with, each as `NAME=VALUE`. The list is empty if
    /// they are hidden.
    pub fn environment(self) -> Vec<OsString> {
        os::environment(self.pid).unwrap_or_default()
    }

    /// Whether the process was started with `setting`, which has the form `NAME=VALUE`.
    pub fn has_variable(self, setting: &str) -> bool {
        self.environment()
            .iter()
            .any(|variable| variable == setting)
    }

    /// Returns the process's tag, a number that all of its descendants inherit. Only Linux has tags.
    pub fn tag(self) -> Option<u64> {
        os::tag(self.pid)
    }

    /// Sets the tag that the process's future descendants inherit, unless the process has ended.
    pub fn set_tag(self, tag: u64) {
        if self.life().is_ok_and(|life| life != Life::Ended) {
            os::set_tag(self.pid, tag);
        }
    }

    pub fn ignores(self, signal: Signal) -> bool {
        os::ignored_signals(self.pid).is_some_and(|mask| mask & signal.bit() != 0)
    }

    /// Returns the id of the process's group, which is the pid of the group's leader.
    pub fn group(self) -> Option<Pid> {
        getpgid(Some(self.pid)).ok()
    }

    /// Returns how the process ended, if the system reveals that to a process other than its parent.
    pub fn status(self, watch: &ExitWatch) -> Option<Status> {
        os::wait_status(self, watch).map(Status::from_raw)
    }

    /// Returns the process's memory in bytes, with each shared page divided among the processes that share it. This is
    /// much slower than `info`.
    pub fn proportional_memory(self) -> Option<u64> {
        os::proportional_memory(self.pid)
    }
}

/// Whether `pid` is in this process's group, and so gets the same signals from the terminal.
pub fn is_in_my_group(pid: Pid) -> bool {
    getpgid(Some(pid)) == Ok(getpgrp())
}

pub fn leads_a_group(pid: Pid) -> bool {
    getpgid(Some(pid)) == Ok(pid)
}

/// Lists the processes that hold a flock on this file. The list is empty if the system does not report them.
pub fn flock_owners(file: &Stat) -> Vec<Pid> {
    os::flock_owners(file.identity)
}

/// Whether `/proc` shows the pids of an outer namespace.
pub fn has_outer_view() -> bool {
    os::has_outer_view()
}
