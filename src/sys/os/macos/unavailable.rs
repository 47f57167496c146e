//! The optional functions that runlock does not provide on macOS. Each one does nothing or returns an empty answer, and
//! its callers work without it.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;

use nix::unistd::Pid;

use crate::sys::{CoreTimes, ProcessInfo};

pub fn available_memory() -> Option<u64> {
    None
}

pub fn memory_kills() -> Option<u64> {
    None
}

pub fn core_times() -> Option<CoreTimes> {
    None
}

pub fn waits_for_core(_process: &ProcessInfo) -> Vec<Duration> {
    Vec::new()
}

pub fn lock_range(_file: &File, _range: Range<i64>) {}

pub fn is_range_locked(_file: &File, _range: Range<i64>) -> bool {
    false
}

pub fn unlock_range(_file: &File, _range: Range<i64>) {}

pub fn tag(_pid: Pid) -> Option<u64> {
    None
}

pub fn set_tag(_pid: Pid, _tag: u64) {}

pub fn standard_error(_pid: Pid) -> Option<(u64, u64)> {
    None
}

pub fn proportional_memory(_pid: Pid) -> Option<u64> {
    None
}

pub fn borrows_parents_memory(_child: &ProcessInfo) -> bool {
    false
}

pub fn flock_owners(_device_and_inode: (u64, u64)) -> Vec<Pid> {
    Vec::new()
}

pub fn user_behind_root() -> Option<u32> {
    None
}

pub fn has_outer_view() -> bool {
    false
}

pub fn adopt_orphans() -> bool {
    false
}

pub fn take_keepers_name() {}

pub fn signal_when_parent_dies(_: nix::sys::signal::Signal) {}

pub fn forbid_core() {}
