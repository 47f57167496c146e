//! Turns what a user asks for (a project, names, paths or a lock file) into keys.

pub mod kinds;
mod paths;
pub mod target;
