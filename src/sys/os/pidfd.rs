//! Wraps Linux's pidfds, which are file descriptors that refer to a process. nix lacks them. The macOS shim uses them
//! too.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::Pid;
use rustix::process::{self, PidfdFlags};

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

fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

pub fn open(pid: Pid) -> nix::Result<OwnedFd> {
    let pid = process::Pid::from_raw(pid.as_raw()).ok_or(Errno::ESRCH)?;
    process::pidfd_open(pid, PidfdFlags::empty()).map_err(errno)
}

#[cfg(not(darwin_shim))]
pub fn signal(pidfd: &OwnedFd, signal: i32) -> nix::Result<()> {
    let named = process::Signal::from_named_raw(signal).ok_or(Errno::EINVAL)?;
    process::pidfd_send_signal(pidfd, named).map_err(errno)
}

/// Returns the wait status of a process that need not be a child. `of_zombie` must read the status from `/proc`. Before
/// Linux 6.15, the status is lost once the parent has reaped the process.
pub fn wait_status(pidfd: &OwnedFd, of_zombie: impl FnOnce() -> Option<i32>) -> Option<i32> {
    // Ask the pidfd again at the end, because the parent may reap the process between the first two attempts.
    reaped_status(pidfd)
        .or_else(of_zombie)
        .or_else(|| reaped_status(pidfd))
}

fn reaped_status(pidfd: &OwnedFd) -> Option<i32> {
    let mut info = PidfdInfo {
        mask: PIDFD_INFO_EXIT,
        ..PidfdInfo::default()
    };
    // SAFETY: The request names the size of the struct, and the call writes no more than that.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, &mut info) };
    (result == 0 && info.mask & PIDFD_INFO_EXIT != 0).then_some(info.exit_code)
}

#[cfg(test)]
mod tests {
    #[test]
    fn where_the_kernel_lacks_the_request_a_zombie_still_tells() {
        let no_pidfd = std::fs::File::open("/dev/null").unwrap().into();
        assert_eq!(super::wait_status(&no_pidfd, || Some(256)), Some(256));
    }
}
