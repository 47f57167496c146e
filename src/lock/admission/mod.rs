//! Who may hold a lock. All of it is pure: slots, shared runs, scopes, paths, resources, ports, leases, nesting,
//! room and the queue are one question about the same records, and `decide` answers it.

pub mod capacity;
pub mod conflict;
pub mod contender;
pub mod deadlock;
pub mod decide;
pub mod idle;
pub mod order;
pub mod ports;
pub mod resources;
#[cfg(test)]
mod tests;
pub mod vacancy;
