//! From what people ask for (a project, names, paths, a lock file) to keys.

pub mod kinds;
mod paths;
pub mod target;
