//! What a call reports while it makes its slots ready and leaves them.

use std::time::Duration;

use crate::record::Slot;
use crate::resources::postgres::developer::DeveloperDatabase;
use crate::resources::readiness::NotReady;
use crate::resources::recipe::ScriptKind;
use crate::supervise::event::JobObserver;
use crate::sys::capture::Tail;

pub enum SlotEvent<'a> {
    SettingUp {
        resource: &'a str,
        slot: Slot,
        not_ready: NotReady,
    },
    /// Sent several times a second while a script runs. An example of a label is "setup of db".
    ScriptRunning {
        kind: ScriptKind,
        label: &'a str,
        elapsed: Duration,
    },
    ScriptEnded {
        label: &'a str,
        elapsed: Duration,
        output: &'a Tail,
    },
    /// The output of the script that has just failed.
    ScriptOutput(&'a Tail),
    Database(&'a DeveloperDatabase, DatabaseEvent<'a>),
}

/// What a call reports about a resource that has the `postgres` key.
pub enum DatabaseEvent<'a> {
    /// Nothing answers, for this reason, so the command runs without a database.
    Unreachable(&'a str),
    Building,
    /// Another call is building the template.
    AwaitingBuild,
    /// Another call is building a different template, and one of the two builds must run alone.
    AwaitingOtherBuild,
    /// `setup` failed while another build was under way.
    RetryingAlone,
    /// This input was written while `setup` ran.
    InputWritten(&'a str),
    /// The run has failed, and this database is kept, together with some others.
    Kept {
        name: &'a str,
        others: usize,
    },
    /// The suite seems to have used the developer's database `name`, because it does not read `variable`.
    Strayed {
        name: &'a str,
        variable: &'a str,
    },
}

pub trait SlotObserver: JobObserver {
    fn slot_event(&self, event: SlotEvent);
}
