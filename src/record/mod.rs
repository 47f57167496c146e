//! The record of a call that holds or waits for a lock, and the verdict on whether that call is alive.

mod allocation;
mod capacity;
mod format;
mod id;
mod judge;
mod lease;
pub mod listing;
mod membership;
mod slot_note;
mod spec;
mod stop_rules;
mod verdict;

pub use allocation::{Allocation, MAX_SLOTS, PortRange, Resource, Slot, WantedPorts};
pub use capacity::Capacity;
pub use format::{BackendKind, Damage, Event, Grant, Header, MAX_RECORD_BYTES, Record, Signature};
pub use id::Id;
pub use judge::{Judge, LaterState};
pub use lease::{Expiry, LeaseState};
pub use membership::{Member, Membership, RUN_VARIABLE, Reach, RunIdentity};
pub use slot_note::{Fingerprint, Fingerprints, RunValues, SlotNote, Spoiled};
pub use spec::{Key, Keys, Limit, LockSpec};
pub use stop_rules::{Leftovers, StopRules};
pub use verdict::{Activity, Judged, Verdict};
