//! The values that both operating systems return in the same form.

use std::ffi::CStr;
use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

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
