//! The one place where an outcome becomes an exit status.

use super::command::CannotRun;
use super::outcome::{CancelReason, Ending, Outcome, StopReason};
use crate::sys::Signal;
use crate::sys::fork::Status;

const BUSY: u8 = 75;

#[derive(Clone, Copy)]
pub enum Exit {
    Code(i32),
    /// A shell tells this from exit code 128 + N. A loop stops only if its command died by SIGINT.
    Signal(Signal),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
    pub const FAILURE: Self = Self::Code(125);

    pub fn of(outcome: &Outcome, conflict_code: Option<u8>) -> Self {
        match outcome {
            Outcome::Ran(Ending {
                late_signal: Some(signal),
                ..
            }) => Self::Signal(*signal),
            Outcome::Ran(Ending {
                stopped: Some(StopReason::WrapperKilled),
                ..
            }) => Self::Signal(Signal::KILL),
            Outcome::Ran(Ending {
                stopped: None,
                status: Some(Status::Exited(code)),
                ..
            }) => Self::Code(*code),
            Outcome::Ran(Ending {
                stopped: None,
                status: Some(Status::Signaled(signal)),
                ..
            }) => Self::Signal(*signal),
            Outcome::Ran(_) => Self::Code(124),
            Outcome::Left(CancelReason::Signal(signal)) => Self::Signal(*signal),
            Outcome::Left(CancelReason::ReaderGone) => Self::Signal(Signal::PIPE),
            Outcome::Left(_) | Outcome::GaveUp(_) => {
                Self::Code(conflict_code.unwrap_or(BUSY).into())
            }
            Outcome::Failed(_) => Self::FAILURE,
            Outcome::CannotRun(CannotRun::NotExecutable(_)) => Self::Code(126),
            Outcome::CannotRun(CannotRun::NotFound) => Self::Code(127),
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
