//! What a call gets in addition to its lock: a slot of each resource, ports, a number of workers, and the environment
//! variables that describe them.
//!
//! All of these are chosen before the call claims the lock, and are written to its record. The claim then looks at the
//! other records again, to check that no other call chose the same slots or ports at the same moment.

pub mod allocator;
pub mod fingerprint;
pub mod inputs;
pub mod pass_through;
pub mod ports;
pub mod postgres;
pub mod readiness;
pub mod recipe;
pub mod request;
pub mod slot_choice;
mod slot_files;
pub mod slots;
pub mod template;
mod tox;
pub mod values_digest;
pub mod variables;
pub mod watchers;
