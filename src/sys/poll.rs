//! Sleeping on descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Context;

fn timeout(limit: Duration) -> PollTimeout {
    // Rounded up, or the last millisecond before a deadline would spin.
    PollTimeout::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
}

/// Sleeps until a descriptor has data or is closed, and says which. A signal or `limit` ends it with none.
pub fn readable(descriptors: &[BorrowedFd], limit: Duration) -> Vec<bool> {
    let mut polled: Vec<_> = descriptors
        .iter()
        .map(|&fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    if poll(&mut polled, timeout(limit)).is_err_and(|errno| errno != Errno::EINTR) {
        std::thread::sleep(limit.min(Duration::from_millis(10)));
    }
    polled.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}

/// Fails if a sandbox denies the call, because then no descriptor would ever turn readable.
pub fn check_allowed() -> super::Result<()> {
    super::retry(|| poll(&mut [], PollTimeout::ZERO))
        .map(drop)
        .doing("wait for events with poll(2)")
}

/// Whether nothing could be written for all of `limit`, as to a full pipe that nobody drains.
pub fn is_clogged(descriptor: BorrowedFd, limit: Duration) -> bool {
    poll(
        &mut [PollFd::new(descriptor, PollFlags::POLLOUT)],
        timeout(limit),
    ) == Ok(0)
}

/// Whether the other end of a pipe, socket or terminal is closed.
pub fn has_lost_its_reader(descriptor: BorrowedFd) -> bool {
    let mut polled = [PollFd::new(descriptor, PollFlags::POLLOUT)];
    let closed = PollFlags::POLLERR | PollFlags::POLLHUP;
    poll(&mut polled, PollTimeout::ZERO).is_ok()
        && polled[0]
            .revents()
            .is_some_and(|seen| seen.intersects(closed))
}

pub fn pause(time: Duration) {
    readable(&[], time);
}
