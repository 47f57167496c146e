//! How a call ends, and what is worth telling on the way.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::CannotRun;
use crate::lock::{self, Standing};
use crate::sys::spawn::Status;
use crate::sys::{Details, Fault, Pid, Signal};

pub enum Outcome {
    Ran(Ending),
    GaveUp(Standing),
    Left(Departure),
    CannotRun(CannotRun),
    Failed(lock::Error),
}

impl From<lock::Error> for Outcome {
    fn from(error: lock::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.into())
    }
}

/// The end of a command that was started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// Unknown if the keeper was killed, or the command could not be.
    pub status: Option<Status>,
    pub stopped: Option<StopReason>,
    pub ran_s: f64,
    pub is_lock_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StopReason {
    TimeLimit,
    TiedProcessEnded,
    Requested,
    ServerLost,
    WrapperKilled,
    KeeperKilled,
}

/// Why a call left before its command started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departure {
    Signal(Signal),
    ReaderGone,
    ParentGone,
    TiedProcessEnded,
    Requested,
}

pub enum Notice<'a> {
    Started {
        command: Pid,
        keeper: Pid,
    },
    Stopping(StopReason),
    Leftovers(&'a [Details]),
    /// They outlived a run that was killed or stopped.
    Daemons(&'a [Details]),
    Unkillable(&'a [Details]),
    /// The command has ended, but nested calls keep the lock.
    Lingering,
    Trouble(&'a lock::Error),
}

/// Told by the wrapper or the keeper, whichever knows.
pub trait Observer {
    fn notice(&mut self, notice: Notice);

    /// In a keeper whose wrapper was killed, so that nobody else will record the end.
    fn ended_alone(&mut self, ending: Ending, started: Instant);
}
