//! What a call reports while it makes its slots ready and leaves them.

use std::time::Duration;

use crate::record::Slot;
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
}

pub trait SlotObserver: JobObserver {
    fn slot_event(&self, event: SlotEvent);
}
