//! What a call is given beside its lock: a slot of each resource, ports, a number of workers, and their variables.
//!
//! All of it is chosen before the claim, is on record with it, and is checked by the claim's second look.

pub mod allocator;
pub mod fingerprint;
pub mod inputs;
pub mod pass_through;
pub mod ports;
pub mod readiness;
pub mod recipe;
pub mod request;
pub mod slot_choice;
mod slot_files;
pub mod slots;
pub mod template;
pub mod values_digest;
pub mod variables;
mod watchers;
