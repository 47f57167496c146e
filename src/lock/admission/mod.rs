//! Who may hold a lock. All of it is pure: slots, shared runs, scopes, paths, resources, ports, leases, nesting,
//! room and the queue are one question about the same records, and `decide` answers it.

mod conflict;
mod contender;
mod deadlock;
mod decide;
mod idle;
mod order;
pub mod ports;
pub mod resources;
mod room;
#[cfg(test)]
mod tests;
mod vacancy;

pub use conflict::lender;
pub use contender::{Contender, Place};
pub use deadlock::held_up_by;
pub use decide::{Decision, Pool, Refusal, decide, is_admitted};
pub use idle::must_give_way;
pub use order::ahead;
pub use room::in_use;
pub use vacancy::rivals;
