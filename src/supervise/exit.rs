//! The one place where an outcome becomes an exit status.

use super::command::CannotRun;
use super::outcome::{CancelReason, Ending, NotRun, Outcome, StopReason};
use crate::sys::Signal;
use crate::sys::fork::Status;

const BUSY: u8 = 75;

#[derive(Clone, Copy)]
pub enum Exit {
    Code(i32),
    /// Die by this signal. A shell distinguishes that from exit code 128 + N: for example, a loop stops only if its
    /// command died by SIGINT.
    Signal(Signal),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
    const STOPPED: Self = Self::Code(124);
    pub const FAILURE: Self = Self::Code(125);

    pub fn of(outcome: &Outcome, conflict_code: Option<u8>) -> Self {
        match outcome {
            Outcome::Ran(ending) => Self::of_run(ending),
            Outcome::NotRun(NotRun::Left(CancelReason::Signal(signal))) => Self::Signal(*signal),
            Outcome::NotRun(NotRun::Left(CancelReason::ReaderGone)) => Self::Signal(Signal::PIPE),
            Outcome::NotRun(NotRun::Left(_)) | Outcome::NotRun(NotRun::GaveUp(_)) => {
                Self::Code(conflict_code.unwrap_or(BUSY).into())
            }
            Outcome::NotRun(NotRun::Stopped(_)) => Self::STOPPED,
            Outcome::NotRun(NotRun::Failed(_)) => Self::FAILURE,
            Outcome::NotRun(NotRun::CannotRun(CannotRun::NotExecutable(_))) => Self::Code(126),
            Outcome::NotRun(NotRun::CannotRun(CannotRun::NotFound)) => Self::Code(127),
        }
    }

    fn of_run(ending: &Ending) -> Self {
        if let Some(signal) = ending.late_signal {
            return Self::Signal(signal);
        }
        match (ending.stopped, ending.status) {
            (None, Some(Status::Exited(code))) => Self::Code(code),
            (None, Some(Status::Signaled(signal))) => Self::Signal(signal),
            (Some(StopReason::WrapperKilled), _) => Self::Signal(Signal::KILL),
            _ => Self::STOPPED,
        }
    }

    /// The number that a shell would show.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal.0,
        }
    }
}
