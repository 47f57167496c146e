//! Decides who may hold a lock. Everything here is pure. One function, `decide`, takes the records and accounts for
//! slots, shared runs, scopes, paths, resources, ports, leases, nesting, capacity and the queue.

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
