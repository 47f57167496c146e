//! Those who have a lock: seeing them, being one, and ending one.

pub mod admin;
pub mod census;
pub mod escalation;
pub mod holding;
pub mod lease;
