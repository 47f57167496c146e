//! The JSON object that `--report` writes, which says how a call ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{Allocation, Header, Id};
use crate::supervise::exit::Exit;
use crate::supervise::monitor::pressure::Pressure;
use crate::supervise::outcome::{Ending, NotRun, Outcome};
use crate::text::secrets;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Exited,
    Signaled,
    Stopped,
    Busy,
    Error,
}

/// The report of one call. Its JSON form is a stable interface: fields may be added, but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Kind,
    pub reason: Option<String>,
    pub ran: bool,
    pub exit_code: i32,
    pub waited_s: f64,
    pub ran_s: f64,
    /// The seconds that the resources' `setup`, `before` and `after` took.
    #[serde(default)]
    pub setup_s: f64,
    pub lock_lost: bool,
    pub id: Option<Id>,
    pub cpu_s: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    #[serde(default)]
    pub hindered_by: Vec<Pressure>,
    #[serde(flatten)]
    pub allocation: Allocation,
}

/// Rounds a number of seconds to whole microseconds.
pub fn in_microseconds(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}

impl Kind {
    fn of(outcome: &Outcome, exit: Exit) -> Self {
        match (outcome, exit) {
            (Outcome::Ran(ending), _) if ending.stopped.is_some() => Self::Stopped,
            (Outcome::NotRun(NotRun::Stopped(_)), _) => Self::Stopped,
            (Outcome::Ran(ending), _) if ending.is_status_assumed => Self::Exited,
            (Outcome::Ran(_), Exit::Code(_)) => Self::Exited,
            (Outcome::Ran(_) | Outcome::NotRun(NotRun::Left(_)), Exit::Signal(_)) => Self::Signaled,
            (Outcome::NotRun(NotRun::Left(_)) | Outcome::NotRun(NotRun::GaveUp(_)), _) => {
                Self::Busy
            }
            (Outcome::NotRun(NotRun::CannotRun(_)) | Outcome::NotRun(NotRun::Failed(_)), _) => {
                Self::Error
            }
        }
    }
}

fn reason(outcome: &Outcome, exit: Exit) -> Option<String> {
    match outcome {
        Outcome::Ran(ending) => match (ending.stopped, exit) {
            (Some(why), _) => Some(why.to_string()),
            _ if ending.is_status_assumed => Some("status unknown".into()),
            (None, Exit::Signal(signal)) => Some(signal.to_string()),
            (None, Exit::Code(_)) => None,
        },
        Outcome::NotRun(NotRun::Left(why)) => Some(why.to_string()),
        Outcome::NotRun(NotRun::Stopped(why)) => Some(why.to_string()),
        Outcome::NotRun(NotRun::GaveUp(status)) => Some(format!("{} is busy", status.lock)),
        Outcome::NotRun(NotRun::CannotRun(why)) => Some(why.to_string()),
        Outcome::NotRun(NotRun::Failed(error)) => Some(secrets::mask_passwords(&error.to_string())),
    }
}

impl Report {
    pub fn of(outcome: &Outcome, exit: Exit, waited: Duration, header: Option<&Header>) -> Self {
        let ending = match outcome {
            Outcome::Ran(ending) => *ending,
            _ => Ending::default(),
        };
        Self {
            outcome: Kind::of(outcome, exit),
            reason: reason(outcome, exit),
            ran: matches!(outcome, Outcome::Ran(_)),
            exit_code: exit.code(),
            waited_s: in_microseconds(waited.as_secs_f64()),
            ran_s: in_microseconds(ending.ran.unwrap_or_default().as_secs_f64()),
            setup_s: in_microseconds(ending.after.as_secs_f64()),
            lock_lost: ending.is_lock_lost,
            id: header.map(|header| header.id),
            allocation: header
                .map(|header| header.allocation.clone())
                .unwrap_or_default(),
            hindered_by: ending.pressure.causes(),
            cpu_s: ending.usage.map(|usage| in_microseconds(usage.cpu_s)),
            peak_memory_bytes: ending.usage.map(|usage| usage.peak_memory_bytes),
        }
    }
}
