//! Who holds a lock or waits for one: the record, and the verdict on it.

mod allotment;
mod ending;
mod format;
mod id;
mod judge;
mod lease;
pub mod listing;
mod membership;
mod room;
mod slot_note;
mod spec;
mod verdict;

pub use allotment::{Allotment, MAX_SLOTS, PortRange, Resource, Slot, WantedPorts};
pub use ending::{EndingRules, Leftovers};
pub use format::{BackendKind, Damage, Event, Grant, Header, MAX_RECORD_BYTES, Record, Signature};
pub use id::Id;
pub use judge::{Judge, LaterState};
pub use lease::{Expiry, LeaseState};
pub use membership::{Member, Membership, RUN_VARIABLE, Reach, RunIdentity};
pub use room::Room;
pub use slot_note::{RunValues, SlotNote, Spoiled, Stamp, Stamps};
pub use spec::{Key, Keys, Limit, LockSpec};
pub use verdict::{Activity, Judged, Verdict};
