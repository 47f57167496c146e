//! Defines the numbers of the advisory locks. This is a stored format: different releases exclude each other only
//! while it stays the same.
//!
//! The upper 48 bits are the *subject*: a hash of a key, a hash of a run's id, or a place in the queue. The lower 16
//! bits are the *role*.

use crate::lock::admission::contender::Place;
use crate::record::{Id, Key, Limit, MAX_SLOTS, Slot};
use crate::text;

/// The upper 48 bits of a lock's number, with the lower bits set to zero.
pub type Subject = i64;

const FIRST_SLOT: u16 = 0x1000;
pub const FIRST_AWAITED: u16 = 0x2000;
const AWAITED_EXCLUSIVELY: u16 = FIRST_AWAITED + MAX_SLOTS + 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The lock itself: taken exclusively by an exclusive run, and shared by all others.
    Gate,
    /// The waiting calls inside a run hold this in shared mode, so that others can see which run they hold up.
    Inside,
    /// A call holds this on its own id for as long as it is connected, so that others can wait for its end.
    Presence,
    /// A waiter holds this on its place in the queue, so that the next can wait for it to leave.
    Place,
    Slot(Slot),
    /// The calls that wait for a key hold this in shared mode, so that others can see them.
    Awaited(Limit),
}

pub fn of_key(key: &Key) -> Subject {
    (text::digest(&key.path) as i64) << 16
}

pub fn of_run(id: Id) -> Subject {
    (text::digest(id.to_string()) as i64) << 16
}

pub fn of_place(place: Place) -> Subject {
    (place << 16) as i64
}

pub fn place_of(subject: Subject) -> Place {
    subject as u64 >> 16
}

pub fn number(subject: Subject, role: Role) -> i64 {
    let role_bits = match role {
        Role::Gate => 0,
        Role::Inside => 2,
        Role::Presence => 3,
        Role::Place => 4,
        Role::Slot(slot) => FIRST_SLOT + slot,
        Role::Awaited(Limit::Shared) => FIRST_AWAITED,
        Role::Awaited(Limit::Slots(count)) => FIRST_AWAITED + count,
        Role::Awaited(Limit::Exclusive) => AWAITED_EXCLUSIVELY,
    };
    subject | i64::from(role_bits)
}

pub fn meaning(number: i64) -> Option<(Subject, Role)> {
    let role = match number as u16 {
        0 => Role::Gate,
        2 => Role::Inside,
        3 => Role::Presence,
        4 => Role::Place,
        bits @ FIRST_SLOT..FIRST_AWAITED => Role::Slot(bits - FIRST_SLOT),
        FIRST_AWAITED => Role::Awaited(Limit::Shared),
        bits @ FIRST_AWAITED..AWAITED_EXCLUSIVELY => {
            Role::Awaited(Limit::Slots(bits - FIRST_AWAITED))
        }
        AWAITED_EXCLUSIVELY => Role::Awaited(Limit::Exclusive),
        _ => return None,
    };
    Some((number & !0xffff, role))
}
