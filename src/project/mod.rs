//! Finds out which project and which worktree a call is made in. This reads git's files, and writes nothing.

mod forges;
mod git_config;
mod head;
pub mod identity;
pub mod repository;
pub mod resolve;
pub mod workplace;
