//! What a call reports while it makes its slots ready and leaves them.

use std::time::Duration;

use crate::record::Slot;
use crate::resources::readiness::Doubt;
use crate::resources::recipe::ChoreKind;
use crate::supervise::notice::JobObserver;
use crate::sys::capture::Tail;

pub enum SlotEvent<'a> {
    SettingUp {
        resource: &'a str,
        slot: Slot,
        doubt: Doubt,
    },
    /// This comes several times a second. The label reads like "setup of db".
    ChoreRunning {
        kind: ChoreKind,
        label: &'a str,
        elapsed: Duration,
    },
    ChoreEnded {
        label: &'a str,
        elapsed: Duration,
        output: &'a Tail,
    },
    /// The output of the script that has just failed.
    ChoreOutput(&'a Tail),
}

pub trait SlotObserver: JobObserver {
    fn slot_event(&self, event: SlotEvent);
}
