//! The one way in which a run speaks to the layer above.

use std::path::Path;
use std::time::Duration;

use super::exit::Exit;
use super::hindrance::Hindrances;
use super::outcome::{Outcome, StopReason};
use crate::error::Error;
use crate::lock::request::Request;
use crate::record::listing::{Lapse, WaitStatus};
use crate::record::{Header, Slot};
use crate::resources::readiness::Doubt;
use crate::resources::recipe::ChoreKind;
use crate::resources::variables::Variables;
use crate::sys::capture::Tail;
use crate::sys::{Pid, ProcessInfo};

pub enum Notice<'a> {
    /// The report goes to a FIFO that has no reader yet.
    AwaitingReader(&'a Path),
    Asking(&'a Request),
    Lapsed(&'a Lapse),
    /// The status is news if it has just been worked out.
    Waiting {
        status: &'a WaitStatus,
        is_news: bool,
    },
    /// These outlived an earlier run that was killed, and are being ended.
    EarlierLeftovers(&'a [ProcessInfo]),
    Acquired {
        waited: Duration,
        slot: Option<Slot>,
    },
    SettingUp {
        resource: &'a str,
        slot: Slot,
        doubt: Doubt,
    },
    /// This comes several times a second.
    ChoreRunning {
        kind: ChoreKind,
        header: &'a Header,
        elapsed: Duration,
    },
    ChoreEnded {
        label: &'a str,
        elapsed: Duration,
        output: &'a Tail,
    },
    /// The output of the chore that has just ended, which has failed.
    ChoreOutput(&'a Tail),
    Started {
        header: &'a Header,
        variables: &'a Variables,
        command: Pid,
        keeper: Pid,
        /// Whether an `after` will run when the command has ended.
        has_after: bool,
    },
    Stopping(StopReason),
    /// The run has failed, and there is evidence against the machine.
    Hindered(&'a Hindrances),
    /// All has been said about the status that the parent of a hold has told.
    HeardStatus,
    Leftovers(&'a [ProcessInfo]),
    /// These outlived a run that was killed or stopped.
    Daemons(&'a [ProcessInfo]),
    Unkillable(&'a [ProcessInfo]),
    /// The command has ended, but nested calls keep the lock.
    Lingering,
    Trouble(&'a Error),
    /// This has failed, and the run is safe without it.
    PassedOver(&'a dyn std::error::Error),
    Ended {
        outcome: &'a Outcome,
        exit: Exit,
        waited: Duration,
    },
}

/// It is told by the wrapper or by the keeper, whichever knows.
pub trait Observer {
    fn notice(&mut self, notice: Notice);

    /// How often it wants to hear afresh how a wait stands.
    fn refresh_interval(&self) -> Option<Duration> {
        None
    }
}
