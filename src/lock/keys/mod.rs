//! From what people ask for (a project, names, paths, a lock file) to keys.

mod forges;
mod git_config;
mod kinds;
mod paths;
mod project;
mod repository;
mod resolve;
mod target;
mod workplace;

pub use kinds::Scope;
pub(super) use kinds::{is_same_project, lock_file_of, name_of};
pub use resolve::resolve;
pub use target::{Target, checked_name};
pub use workplace::{Workplace, Worktree};
