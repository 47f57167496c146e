//! The events that a call reports while it waits for the lock, starts its command and ends.

use std::path::Path;
use std::time::Duration;

use crate::lock::request::Request;
use crate::record::Slot;
use crate::record::listing::{Lapse, WaitStatus};
use crate::resources::slots::event::SlotObserver;
use crate::supervise::exit::Exit;
use crate::supervise::outcome::Outcome;
use crate::sys::{Pid, ProcessInfo};

pub enum CallEvent<'a> {
    /// The report goes to a FIFO that has no reader yet.
    AwaitingReader(&'a Path),
    Asking(&'a Request),
    /// The lease that this step should have run in has lapsed.
    Lapsed(&'a Lapse),
    Waiting {
        status: &'a WaitStatus,
        /// Whether the status was just recomputed, rather than repeated.
        is_news: bool,
    },
    /// These processes outlived an earlier run that was killed, and are being ended.
    EarlierLeftovers(&'a [ProcessInfo]),
    Acquired {
        waited: Duration,
        slot: Option<Slot>,
    },
    Started {
        command: Pid,
        keeper: Pid,
    },
    Ended {
        outcome: &'a Outcome,
        exit: Exit,
    },
}

pub trait Observer: SlotObserver {
    fn call_event(&self, event: CallEvent);

    /// How often the observer wants the status of a wait to be recomputed.
    fn refresh_interval(&self) -> Option<Duration>;
}
