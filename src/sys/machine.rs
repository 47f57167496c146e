//! What this machine is like.

use super::Result;
use super::os::{Host, Os};

/// Whether `auto` means the flock backend.
pub const PREFERS_FLOCK: bool = Host::PREFERS_FLOCK;
/// Whether two paths that differ in letter case usually name one file.
pub const FOLDS_PATH_CASE: bool = Host::FOLDS_PATH_CASE;

/// Whether every process of this user shows the variable or the tag by which its run is known.
pub const SHOWS_EVERY_MARK: bool = Host::SHOWS_EVERY_MARK;

/// The cores that this process may use, by its affinity and its cgroup's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The machine's memory, or the limit of this process's cgroup if that is less.
pub fn memory_bytes() -> Result<u64> {
    Host::memory_bytes()
}

#[cfg(feature = "postgres")]
pub fn host_name() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
