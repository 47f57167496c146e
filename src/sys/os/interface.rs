//! What runlock needs of an operating system, beyond what Linux and macOS do alike.

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::SockaddrStorage;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::sys::{Result, Signal};

/// Every release knows a nested call's keeper by this name, and would signal any other as a leftover.
pub const KEEPER_NAME: &CStr = c"runlock-keeper";

/// Where a pid and a start time mean something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    /// This is empty where a sandbox hides it.
    pub boot: String,
    pub pid_namespace: u64,
    pub time_namespace: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    #[serde(with = "positive_pid")]
    pub pid: Pid,
    /// The start time is in the system's own unit, and is only ever compared.
    pub start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Running,
    Suspended,
    /// The process is absent, or a zombie.
    Ended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProcessInfo {
    pub process: Process,
    pub name: String,
    pub life: Life,
    /// The parent and the session are 0 if they are outside this pid namespace.
    pub parent: Pid,
    pub session: Pid,
    pub is_keeper: bool,
    pub has_threads: bool,
    /// Whether it has called no exec since it was forked.
    pub is_plain_fork: bool,
    /// The processor time of the process, and of the children that it has collected.
    pub cpu: Duration,
    pub resident_bytes: u64,
}

/// The time that the cores which this process may use have spent since the boot.
#[derive(Clone, Copy)]
pub struct CoreTimes {
    pub busy: Duration,
    pub idle: Duration,
}

pub trait Os {
    const PREFERS_FLOCK: bool;
    const FOLDS_PATH_CASE: bool;
    /// Whether processes can be tagged, and every process of this user shows its environment.
    const SHOWS_EVERY_MARK: bool;
    /// The folder that lists this process's descriptors.
    const OPEN_DESCRIPTORS: &str;
    /// The bit of a folder's mode that gives its group to what is made in it.
    const INHERIT_GROUP: u32;
    /// The bytes in one unit of `ru_maxrss`.
    const MAX_RSS_UNIT: u64;
    /// The signals that do nothing by default on this system only.
    const MORE_HARMLESS_SIGNALS: &[i32];

    /// It turns readable when a process ends.
    type ExitWatch: AsFd;

    fn domain() -> Result<Domain>;
    fn boot_clock() -> Result<Duration>;
    fn memory_bytes() -> Result<u64>;

    fn current_process() -> Result<ProcessInfo>;
    fn process(pid: Pid) -> Result<Option<ProcessInfo>>;
    fn pids() -> Result<Vec<Pid>>;
    /// Gives `None` if the system keeps no such list.
    fn children(parent: &ProcessInfo) -> Result<Option<Vec<Pid>>>;
    fn owner(pid: Pid) -> Option<u32>;
    fn arguments(pid: Pid) -> Option<Vec<OsString>>;
    fn environment(pid: Pid) -> Option<Vec<OsString>>;
    /// The signals that a process ignores, with signal 1 in the lowest bit.
    fn ignored_signals(pid: Pid) -> Option<u64>;
    fn watch_exit(pid: Pid) -> Option<Self::ExitWatch>;

    fn last_signal() -> i32;
    /// The process that sent a signal, or `None` for the kernel. This runs in a signal handler.
    fn sender(info: &libc::siginfo_t) -> Option<Pid>;
    fn is_from_terminal(signal: Signal, is_from_kernel: bool) -> bool;

    /// Whether no other machine can write to this folder. In doubt, the answer is no.
    fn is_local(folder: &File) -> bool;
    fn make_fifo(folder: &File, path: &Path, name: &str) -> nix::Result<()>;

    /// This also runs in a signal handler.
    fn kill(pid: Pid, signal: Signal) -> nix::Result<()> {
        // SAFETY: The call takes two integers. nix's wrapper has no real-time signals.
        Errno::result(unsafe { libc::kill(pid.as_raw(), signal.0) }).map(drop)
    }

    /// The file to start for a new process of this very program.
    #[cfg(feature = "postgres")]
    fn own_program() -> std::io::Result<std::path::PathBuf> {
        std::env::current_exe()
    }

    fn bind(socket: &OwnedFd, address: SocketAddr) -> nix::Result<()> {
        nix::sys::socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address))
    }

    // A system may lack all of the rest.

    /// The memory that could be had now without swapping, whoever is using the rest.
    fn available_memory() -> Option<u64> {
        None
    }

    /// How many processes of this one's cgroup have been killed for want of memory.
    fn memory_kills() -> Option<u64> {
        None
    }

    fn core_times() -> Option<CoreTimes> {
        None
    }

    /// How long each of a process's threads has been ready to run, and had no core.
    fn waits_for_core(_process: &ProcessInfo) -> Vec<Duration> {
        Vec::new()
    }

    /// Marks these bytes of a file for as long as it is open. Marks do not exclude each other.
    fn mark_range(_file: &File, _range: Range<i64>) {}

    /// Whether another opener of the file has marked any of these bytes.
    fn is_range_locked(_file: &File, _range: Range<i64>) -> bool {
        false
    }

    fn unmark_range(_file: &File, _range: Range<i64>) {}

    /// Signals through `handle` where that rules out a reused pid.
    fn signal(pid: Pid, _handle: Option<&Self::ExitWatch>, signal: Signal) -> nix::Result<()> {
        Self::kill(pid, signal)
    }

    /// How a process that is no child has ended, in the form that wait(2) gives.
    fn wait_status(_process: Process, _handle: &Self::ExitWatch) -> Option<i32> {
        None
    }

    /// A number that a process hands down to all that it starts, whatever their environment.
    fn tag(_pid: Pid) -> Option<u64> {
        None
    }

    fn set_tag(_pid: Pid, _tag: u64) {}
    /// The device and the inode of a process's standard error.
    fn standard_error(_pid: Pid) -> Option<(u64, u64)> {
        None
    }

    fn proportional_memory(_pid: Pid) -> Option<u64> {
        None
    }

    /// Whether a child runs in its parent's own memory, as it does between vfork(2) and exec.
    fn borrows_parents_memory(_child: &ProcessInfo) -> bool {
        false
    }

    fn flock_owners(_device_and_inode: (u64, u64)) -> Vec<Pid> {
        Vec::new()
    }

    /// In a user namespace, the user outside who is root here.
    fn user_behind_root() -> Option<u32> {
        None
    }

    fn has_outer_view() -> bool {
        false
    }

    fn adopt_orphans() -> bool {
        false
    }

    fn take_keepers_name() {}
    fn terminate_with_parent() {}
    fn forbid_core() {}
}

/// To kill(2), zero and negative pids mean whole groups, so no record may hold one.
mod positive_pid {
    use nix::unistd::Pid;
    use serde::de::Error;
    use serde::{Deserialize, Serialize};

    pub fn serialize<S: serde::Serializer>(pid: &Pid, to: S) -> Result<S::Ok, S::Error> {
        pid.as_raw().serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Pid, D::Error> {
        let raw = i32::deserialize(from)?;
        if raw > 0 {
            Ok(Pid::from_raw(raw))
        } else {
            Err(D::Error::custom("a pid must be positive"))
        }
    }
}
