//! `runlock hold`: a lock for a process that is running already, such as a script or a test runner.

pub mod parent;
pub mod protocol;
mod tags;
