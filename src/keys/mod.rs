//! From what people ask for (a project, names, paths, a lock file) to keys.

mod forges;
mod git_config;
mod head;
pub mod kinds;
mod paths;
mod project;
mod repository;
pub mod resolve;
pub mod target;
pub mod workplace;
