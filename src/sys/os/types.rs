//! The values that both operating systems return in the same form.

use std::ffi::CStr;
use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// The keeper's process name, which must never change. Every release recognises a nested call's keeper by this name,
/// and would stop a process with another name as a leftover.
pub const KEEPER_NAME: &CStr = c"runlock-keeper";

/// A boot and a set of namespaces. Pids and start times can be compared only within one domain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    /// The boot's id. It is empty if a sandbox hides it.
    pub boot: String,
    pub pid_namespace: u64,
    pub time_namespace: u64,
}

/// Identifies a process within a domain, even after its pid has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    #[serde(with = "positive_pid")]
    pub pid: Pid,
    /// The start time, in the system's own unit. It is only ever compared with other start times.
    pub start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Running,
    Suspended,
    /// The process is absent, or a zombie.
    Ended,
}

/// A snapshot of a process.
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
    /// Whether the process has not called exec since it was forked.
    pub is_plain_fork: bool,
    /// The processor time of the process, and of the children that it has reaped.
    pub cpu: Duration,
    pub resident_bytes: u64,
}

/// How long the cores that this process may use have been busy and idle since boot.
#[derive(Clone, Copy)]
pub struct CoreTimes {
    pub busy: Duration,
    pub idle: Duration,
}

/// Rejects a stored pid that is not positive, because kill(2) treats such a number as a whole group of processes.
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
