//! Who holds a lock or waits for one: the record, and the verdict on it.

mod expiry;
mod id;
mod record;
mod terms;
pub mod text;
mod verdict;

pub use expiry::{Expiry, Term};
pub use id::Id;
pub use record::{BackendKind, Damage, Event, Grant, Header, MAX_RECORD_BYTES, Record, unix_time};
pub use terms::{Key, Keys, Limit, MAX_SLOTS, Slot, Terms};
pub use verdict::{Judge, Judged, Verdict};
