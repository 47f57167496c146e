//! Lists every kind of *mark*, which is a small file in `marks/`, with its name and how long it is needed.

use std::fmt::Display;
use std::time::Duration;

use super::holders::LAPSED_LEASE_KEPT;
use crate::record::{Id, Slot};
use crate::text;

/// A ticket keeps its place for this long after its wait has ended.
pub const TICKET_KEPT: Duration = Duration::from_secs(60);
/// After this time, a slot counts as one that nobody has used.
pub const SLOT_KEPT: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    /// A request to stop a call.
    Stop,
    /// When a run's stop began, and when each signal is due.
    StopSchedule,
    /// Since when a run has been idle.
    Idle,
    /// A call inside this run is waiting.
    WaiterInside,
    /// This waiter lacks only capacity or ports.
    LacksShare,
    /// A run's variables, for the calls inside it.
    Variables,
    /// A test runner lives on although its tests are over.
    TestsEnded,
    /// A folder in which a Node adapter notes which test file each worker is running.
    Workers,
    /// A lease's expiry, after `renew` or `release`.
    LeaseTerm,
    /// The FIFO that wakes those who wait for a call.
    Bell,
    /// A place in the queue that `--ticket` keeps.
    Ticket,
    /// One holder's leases that lapsed and were taken.
    LostLeases,
    /// What is known of a resource's slot.
    Slot,
    /// The output of a slot's last `setup`.
    SetupLog,
    /// The project that last used a slot which several projects may name.
    SlotProject,
    /// The id of a resource's last `--fresh`.
    Generation,
    /// A user's key for fingerprints that may cover a password.
    Key,
}

/// What follows a mark's prefix, and so how long the mark is needed.
#[derive(Clone, Copy)]
enum Suffix {
    /// The id of a call. The mark is needed for as long as that call holds or waits.
    Call,
    Digest {
        kept: Duration,
    },
    DigestAndSlot {
        kept: Duration,
    },
    /// The mark is never removed by tidying.
    Permanent,
}

#[rustfmt::skip]
const MARKS: [(Mark, &str, Suffix); 17] = [
    (Mark::Stop,         "stop.",          Suffix::Call),
    (Mark::StopSchedule, "ending.",        Suffix::Call),
    (Mark::Idle,         "idle.",          Suffix::Call),
    (Mark::WaiterInside, "waiter-inside.", Suffix::Call),
    (Mark::LacksShare,   "lacks-share.",   Suffix::Call),
    (Mark::Variables,    "env.",           Suffix::Call),
    (Mark::TestsEnded,   "tests-ended.",   Suffix::Call),
    (Mark::Workers,      "workers.",       Suffix::Call),
    (Mark::LeaseTerm,    "term.",          Suffix::Call),
    (Mark::Bell,         "bell.",          Suffix::Call),
    (Mark::Ticket,       "ticket.",        Suffix::Digest { kept: TICKET_KEPT }),
    (Mark::LostLeases,   "lost.",          Suffix::Digest { kept: LAPSED_LEASE_KEPT }),
    (Mark::Slot,         "slot.",          Suffix::DigestAndSlot { kept: SLOT_KEPT }),
    (Mark::SetupLog,     "setup-log.",     Suffix::DigestAndSlot { kept: SLOT_KEPT }),
    (Mark::SlotProject,  "slot-project.",  Suffix::Digest { kept: SLOT_KEPT }),
    (Mark::Generation,   "fresh.",         Suffix::Permanent),
    (Mark::Key,          "key.",           Suffix::Permanent),
];

/// How long a file in `marks/` is needed.
pub enum Lifetime {
    OfCall(Mark, Id),
    Until { age: Duration },
}

impl Mark {
    pub fn name(self, suffix: impl Display) -> String {
        let (_, prefix, _) = MARKS[self as usize];
        format!("{prefix}{suffix}")
    }

    /// Returns the name of this kind of mark for `subject`, which is hashed.
    pub fn name_by_digest(self, subject: impl AsRef<[u8]>) -> String {
        self.name(format_args!("{:032x}", text::digest(subject)))
    }
}

/// Returns how long the file `name` is needed. Returns `None` if the file must never be removed, which includes any
/// name that runlock does not use.
pub fn lifetime(name: &str) -> Option<Lifetime> {
    MARKS.iter().find_map(|&(mark, prefix, suffix)| {
        let rest = name.strip_prefix(prefix)?;
        match suffix {
            Suffix::Call => Some(Lifetime::OfCall(mark, rest.parse().ok()?)),
            Suffix::Digest { kept } => {
                text::is_digest(rest).then_some(Lifetime::Until { age: kept })
            }
            Suffix::DigestAndSlot { kept } => {
                let (digest, slot) = rest.split_once('.')?;
                let is_own = text::is_digest(digest) && slot.parse::<Slot>().is_ok();
                is_own.then_some(Lifetime::Until { age: kept })
            }
            Suffix::Permanent => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        for (index, (mark, prefix, _)) in MARKS.into_iter().enumerate() {
            assert_eq!(mark as usize, index, "{prefix}");
        }
    }
}
