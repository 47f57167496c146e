//! Tags a running process with a number, which every process that it starts from then on inherits.
//!
//! An environment variable cannot do this. It cannot be put into another process, and a fork shows only the variables
//! that its parent was started with. A resource limit can be set from outside, and survives both fork and exec. So the
//! tag is the soft limit on file locks, which Linux has not enforced since 2.4.25.

use std::ptr::{null, null_mut};

use nix::unistd::Pid;

fn limits(pid: Pid) -> Option<libc::rlimit> {
    let mut limits = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: The call writes one `rlimit`, and reads none.
    let result = unsafe { libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, null(), &mut limits) };
    (result == 0).then_some(limits)
}

pub fn tag(pid: Pid) -> Option<u64> {
    limits(pid).map(|limits| limits.rlim_cur)
}

/// Does nothing if the hard limit is lower than `tag`, or if a sandbox denies the call.
pub fn set_tag(pid: Pid, tag: u64) {
    if let Some(mut limits) = limits(pid) {
        limits.rlim_cur = tag;
        // SAFETY: The call reads one `rlimit`, and writes none.
        unsafe { libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, &limits, null_mut()) };
    }
}
