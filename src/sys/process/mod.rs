//! Processes, known by pid and start time so that a reused pid is never mistaken for one.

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

    /// How long each of its threads has been ready to run, and had no core.
    pub fn waits_for_core(&self) -> Vec<Duration> {
        os::waits_for_core(self)
    }

    /// Whether it runs in its parent's own memory, as a child does between vfork(2) and exec.
    pub fn borrows_parents_memory(&self) -> bool {
        os::borrows_parents_memory(self)
    }

    /// Stands in for a living process that the system does not show.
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

    /// Gives `None` if there is no such process, or if the system hides it.
    pub fn of(pid: Pid) -> Result<Option<Self>> {
        match os::process(pid) {
            Err(error) if error.is_denied() => Ok(None),
            other => other,
        }
    }
}

/// `hidepid` hides other users' processes from `/proc`, but not from kill(2). Where kill(2) is denied even for
/// this process itself, its answer tells nothing.
fn exists(pid: Pid) -> bool {
    let probe = |pid| os::kill(pid, Signal(0));
    match probe(pid) {
        Err(Errno::ESRCH) => false,
        Ok(()) => true,
        Err(_) => probe(Pid::this()).is_ok(),
    }
}

impl Process {
    /// The living process that has this pid now.
    pub fn find(pid: Pid) -> Result<Option<Self>> {
        Ok(match ProcessInfo::of(pid)? {
            Some(info) => (info.life != Life::Ended).then_some(info.process),
            None => exists(pid).then_some(Self { pid, start: 0 }),
        })
    }

    /// A process that must be visible, such as a child.
    pub fn identify(pid: Pid) -> Result<Self> {
        os::process(pid)?
            .map(|info| info.process)
            .ok_or(Errno::ESRCH)
            .doing("read a process's start time")
    }

    pub fn info(self) -> Result<Option<ProcessInfo>> {
        Ok(ProcessInfo::of(self.pid)?.filter(|info| info.process == self))
    }

    pub fn life(self) -> Result<Life> {
        Ok(match ProcessInfo::of(self.pid)? {
            Some(info) if info.process == self => info.life,
            None if exists(self.pid) => Life::Running,
            _ => Life::Ended,
        })
    }

    /// This is true only on proof.
    pub fn has_ended(self) -> bool {
        self.life().is_ok_and(|life| life == Life::Ended)
    }

    /// Signals this very process. One that has ended is no error.
    pub fn signal(self, signal: Signal) -> Result<()> {
        // The handle comes first. If the check then passes, the handle cannot be of a later process.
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

    /// A descriptor that turns readable when the process ends. Without one, look from time to time.
    pub fn watch(self) -> Option<ExitWatch> {
        let watch = os::watch_exit(self.pid)?;
        // If this process has ended, the watch may be on a later one with its pid.
        if self.has_ended() { None } else { Some(watch) }
    }

    pub fn is_mine(self) -> bool {
        os::owner(self.pid) == Some(user::effective())
    }

    pub fn arguments(self) -> Vec<OsString> {
        os::arguments(self.pid).unwrap_or_default()
    }

    /// The variables that the process was started with, each as `NAME=VALUE`. It is empty if they are hidden.
    pub fn environment(self) -> Vec<OsString> {
        os::environment(self.pid).unwrap_or_default()
    }

    pub fn has_variable(self, setting: &str) -> bool {
        self.environment()
            .iter()
            .any(|variable| variable == setting)
    }

    /// A number that the process hands down to all that it starts, where the system has such a thing.
    pub fn tag(self) -> Option<u64> {
        os::tag(self.pid)
    }

    pub fn set_tag(self, tag: u64) {
        if self.life().is_ok_and(|life| life != Life::Ended) {
            os::set_tag(self.pid, tag);
        }
    }

    pub fn ignores(self, signal: Signal) -> bool {
        os::ignored_signals(self.pid).is_some_and(|mask| mask & signal.bit() != 0)
    }

    /// The leader of its process group.
    pub fn group(self) -> Option<Pid> {
        getpgid(Some(self.pid)).ok()
    }

    /// How the process has ended, where the system tells others than its parent.
    pub fn status(self, watch: &ExitWatch) -> Option<Status> {
        os::wait_status(self, watch).map(Status::from_raw)
    }

    /// Its memory, with each shared page divided among those who share it. This takes far longer than `info`.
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

/// The processes that have a flock on this file, if the system tells.
pub fn flock_owners(file: &Stat) -> Vec<Pid> {
    os::flock_owners(file.identity)
}

/// Whether `/proc` shows the pids of an outer namespace.
pub fn has_outer_view() -> bool {
    os::has_outer_view()
}
