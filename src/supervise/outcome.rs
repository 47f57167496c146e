//! How a call ends. The text of each reason appears in the report.

use std::time::Duration;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

use super::command::CannotRun;
use super::monitor::pressure::ResourcePressure;
use crate::error::Cause;
use crate::error::Error;
use crate::record::listing::WaitStatus;
use crate::sys::fork::Status;
use crate::sys::launch::ExecError;
use crate::sys::{Signal, SysError};

#[expect(
    clippy::large_enum_variant,
    reason = "a call makes only a few of these"
)]
pub enum Outcome {
    Ran(Ending),
    NotRun(NotRun),
}

/// Why a call ended before its command started.
pub enum NotRun {
    GaveUp(Box<WaitStatus>),
    Left(CancelReason),
    /// It had the lock, and was stopped while its slots were being made ready.
    Stopped(StopReason),
    CannotRun(CannotRun),
    Failed(Error),
}

impl From<Error> for NotRun {
    fn from(error: Error) -> Self {
        match error.into_cause() {
            Cause::Busy(status) => Self::GaveUp(Box::new(status)),
            other => Self::Failed(other.into()),
        }
    }
}

impl From<SysError> for NotRun {
    fn from(error: SysError) -> Self {
        Self::Failed(error.into())
    }
}

/// How a command ended, once it had been allowed to start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// The exit status. It is `None` if the keeper was killed, or if the command could not be killed.
    pub status: Option<Status>,
    /// Whether `status` is a guess, because the operating system did not report the real one.
    pub is_status_assumed: bool,
    pub exec_error: Option<ExecError>,
    pub stopped: Option<StopReason>,
    /// A signal that came when there was no command left to pass it on to.
    pub late_signal: Option<Signal>,
    /// Whether a signal was sent to end the run. The command may have caught the signal and exited normally.
    pub is_interrupted: bool,
    pub ran: Option<Duration>,
    /// How long the resources' `after` took.
    pub after: Duration,
    pub usage: Option<Usage>,
    pub pressure: ResourcePressure,
    pub is_lock_lost: bool,
    /// The database that was kept because the run failed. PostgreSQL's names have at most 63 bytes.
    pub kept_database: Option<ArrayString<63>>,
}

impl Ending {
    /// Whether the command was stopped, or died by a signal.
    pub fn was_cut_short(&self) -> bool {
        self.stopped.is_some() || matches!(self.status, Some(Status::Signaled(_)))
    }

    pub fn into_outcome(self) -> Outcome {
        match self.exec_error {
            Some(error) => Outcome::NotRun(NotRun::CannotRun(error.into())),
            None => Outcome::Ran(self),
        }
    }
}

/// The processor time and memory that all the processes of a run used together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_s: f64,
    pub peak_memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum StopReason {
    #[error("the time limit was reached")]
    TimeLimit,
    #[error("it was idle for longer than its --idle-limit, and another call is waiting")]
    Idle,
    #[error("its processes used {} MiB of memory, which is more than its --memory-limit", .used_bytes.div_ceil(1 << 20))]
    MemoryLimit { used_bytes: u64 },
    #[error("the process given with --pid ended")]
    TiedProcessEnded,
    #[error("`runlock stop` asked for it")]
    Requested,
    #[error("lost the server, and the lock with it")]
    ServerLost,
    #[error("runlock was killed")]
    WrapperKilled,
    #[error("runlock's keeper process was killed")]
    KeeperKilled,
    #[error("it was killed, or ended without reporting its exit code")]
    NoStatus,
}

impl StopReason {
    /// Whether the job was stopped for exceeding one of its own limits.
    pub fn is_limit(self) -> bool {
        matches!(
            self,
            Self::TimeLimit | Self::Idle | Self::MemoryLimit { .. }
        )
    }
}

/// Why a call was cancelled before its command started.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum CancelReason {
    #[error("{0}")]
    Signal(Signal),
    #[error("nothing reads its output any more")]
    ReaderGone,
    #[error("its parent process ended")]
    ParentGone,
    #[error("{}", StopReason::TiedProcessEnded)]
    TiedProcessEnded,
    #[error("{}", StopReason::Requested)]
    Requested,
}
