//! How a process that is no child has ended.

use std::os::fd::{AsRawFd, OwnedFd};

use super::procfs;
use crate::sys::Process;

// These are from <linux/pidfd.h>.
const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
const PIDFD_INFO_EXIT: u64 = 1 << 3;

/// The first version of `struct pidfd_info`.
#[repr(C)]
#[derive(Default)]
struct PidfdInfo {
    mask: u64,
    _unread: [u32; 13],
    exit_code: i32,
}

/// Before Linux 6.15, the status is lost once the parent has collected it.
pub fn of(process: Process, pidfd: &OwnedFd) -> Option<i32> {
    if let Some(status) = ask(pidfd)?.collected_status() {
        return Some(status);
    }
    if let Some(status) = procfs::status_of_zombie(process) {
        return Some(status);
    }
    // The parent may have collected it between the two looks.
    ask(pidfd)?.collected_status()
}

fn ask(pidfd: &OwnedFd) -> Option<PidfdInfo> {
    let mut info = PidfdInfo {
        mask: PIDFD_INFO_EXIT,
        ..PidfdInfo::default()
    };
    // SAFETY: The request names the size of the struct, and the call writes no more than that.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, &mut info) };
    (result == 0).then_some(info)
}

impl PidfdInfo {
    fn collected_status(&self) -> Option<i32> {
        (self.mask & PIDFD_INFO_EXIT != 0).then_some(self.exit_code)
    }
}
