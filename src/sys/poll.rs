//! Waits for file descriptors to become ready.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::select::{FD_SETSIZE, FdSet, select};
use nix::sys::time::TimeVal;

use super::{Context, signal_pipe};

/// How often `is_clogged` checks for a fatal signal while it waits.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

fn timeout(limit: Duration) -> PollTimeout {
    // Round up, because otherwise the caller would spin during the last millisecond before a deadline.
    PollTimeout::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
}

/// Sleeps until a descriptor has data or its other end is closed, and returns one flag for each descriptor. All flags
/// are false if a signal arrives or `limit` passes first.
pub fn readable(descriptors: &[BorrowedFd], limit: Duration) -> Vec<bool> {
    #[cfg(darwin_shim)]
    let _writers: Vec<_> = descriptors
        .iter()
        .filter_map(super::os::hide_end_of_fifo)
        .collect();
    let mut polled: Vec<_> = descriptors
        .iter()
        .map(|&fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    if poll(&mut polled, timeout(limit)).is_err_and(|errno| errno != Errno::EINTR) {
        std::thread::sleep(limit.min(Duration::from_millis(10)));
    }
    polled.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}

/// Returns whether `descriptor` gets data, or its other end is closed, within `limit`. Unlike `readable`, this goes on
/// waiting if a signal arrives, such as the SIGCHLD of an unrelated child.
pub fn becomes_readable(descriptor: BorrowedFd, limit: Duration) -> bool {
    let began = Instant::now();
    while !readable(&[descriptor], limit.saturating_sub(began.elapsed()))[0] {
        if began.elapsed() >= limit {
            return false;
        }
    }
    true
}

/// Fails if a sandbox denies poll(2), because no descriptor would then ever appear to be readable.
pub fn check_allowed() -> super::Result<()> {
    super::retry(|| poll(&mut [], PollTimeout::ZERO))
        .map(drop)
        .doing("wait for events with poll(2)")
}

/// Whether a read would return at once. This uses select(2), because poll(2) on macOS does not report the end of a
/// named FIFO.
pub fn would_not_block(descriptor: BorrowedFd) -> bool {
    // select(2) cannot take a higher descriptor number. runlock gets such numbers if it inherits many open files.
    if (descriptor.as_raw_fd() as usize) < FD_SETSIZE {
        let mut set = FdSet::new();
        set.insert(descriptor);
        if let Ok(count) = select(None, &mut set, None, None, &mut TimeVal::new(0, 0)) {
            return count > 0;
        }
    }
    readable(&[descriptor], Duration::ZERO)[0]
}

/// Waits until `descriptor` can be written to, and returns true if `limit` passes or a fatal signal arrives first. That
/// happens, for example, with a full pipe that nobody reads.
pub fn is_clogged(descriptor: BorrowedFd, limit: Duration) -> bool {
    let began = Instant::now();
    loop {
        let patience = limit
            .saturating_sub(began.elapsed())
            .min(SIGNAL_CHECK_INTERVAL);
        let polled = poll(
            &mut [PollFd::new(descriptor, PollFlags::POLLOUT)],
            timeout(patience),
        );
        if !matches!(polled, Ok(0) | Err(Errno::EINTR)) {
            return false;
        } else if began.elapsed() >= limit || signal_pipe::pending_fatal().is_some() {
            return true;
        }
    }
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

/// Sleeps for `time`, or until a signal arrives.
pub fn pause(time: Duration) {
    readable(&[], time);
}

/// Yields the core to any other process that is waiting for it.
pub fn let_others_run() {
    std::thread::yield_now();
}
