//! What this machine is like.

use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use super::Result;
use super::os::{self, CoreTimes};

/// Whether `auto` means the flock backend.
pub const PREFERS_FLOCK: bool = os::PREFERS_FLOCK;
/// Whether two paths that differ in letter case usually name one file.
pub const FOLDS_PATH_CASE: bool = os::FOLDS_PATH_CASE;

/// Whether every process of this user shows the variable or the tag by which its run is known.
pub const SHOWS_EVERY_MARK: bool = os::SHOWS_EVERY_TAG;

/// The cores that this process may use, by its affinity and its cgroup's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The machine's memory, or the limit of this process's cgroup if that is less.
pub fn memory_bytes() -> Result<u64> {
    os::memory_bytes()
}

/// The memory that could be had now, whoever is using the rest.
pub fn available_memory() -> Option<u64> {
    os::available_memory()
}

/// How many processes of this one's cgroup have been killed for want of memory so far.
pub fn memory_kills() -> Option<u64> {
    os::memory_kills()
}

pub fn core_times() -> Option<CoreTimes> {
    os::core_times()
}

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    /// What this user may still write.
    pub free_bytes: u64,
}

/// Gives `None` for a file system that is read-only.
pub fn disk_space(folder: &Path) -> Option<DiskSpace> {
    let found = statvfs(folder)
        .ok()
        .filter(|found| !found.flags().contains(FsFlags::ST_RDONLY))?;
    let free = if geteuid().is_root() {
        found.blocks_free()
    } else {
        found.blocks_available()
    };
    let bytes = |blocks: u128| u64::try_from(blocks * u128::from(found.fragment_size())).ok();
    Some(DiskSpace {
        total_bytes: bytes(found.blocks().into())?,
        free_bytes: bytes(free.into())?,
    })
}

#[cfg(feature = "postgres")]
pub fn host_name() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
