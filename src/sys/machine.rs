//! Facts about this machine: its cores, memory, disk space and conventions.

use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use super::Result;
use super::os::{self, CoreTimes};

/// Whether `auto` means the flock backend.
pub const PREFERS_FLOCK: bool = os::PREFERS_FLOCK;
/// Whether two paths that differ in letter case usually name one file.
pub const FOLDS_PATH_CASE: bool = os::FOLDS_PATH_CASE;

/// Whether runlock can read, for every process of this user, the environment variable or the tag that names its run.
pub const SHOWS_EVERY_TAG: bool = os::SHOWS_EVERY_TAG;

/// Returns how many cores this process may use, given its affinity and its cgroup's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Returns the size of the machine's memory, or the limit of this process's cgroup if that is less.
pub fn memory_bytes() -> Result<u64> {
    os::memory_bytes()
}

/// Returns how much memory could be allocated now without swapping, if the system reports that.
pub fn available_memory() -> Option<u64> {
    os::available_memory()
}

/// Returns how many processes in this process's cgroup have been killed so far because memory ran out.
pub fn memory_kills() -> Option<u64> {
    os::memory_kills()
}

/// Returns how long the cores that this process may use have been busy and idle, if the system reports that.
pub fn core_times() -> Option<CoreTimes> {
    os::core_times()
}

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    /// The space that this user may still fill. For root, that includes the reserved blocks.
    pub free_bytes: u64,
}

/// Measures the file system that holds `folder`. Returns `None` if it is read-only or cannot be measured.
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
