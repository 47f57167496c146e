//! A blocking call to the server, on a thread of its own, so that the waiter can still hear signals.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::lock::wait::CHECK_INTERVAL;
use crate::lock::{Caller, Cause, Error, Result};
use crate::sys::{Context, poll};

pub struct Job<T> {
    thread: JoinHandle<T>,
    /// Reaches its end when the work is done.
    done: PipeReader,
}

impl<T: Send + 'static> Job<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (done, working) = io::pipe().doing("open a pipe")?;
        let thread = thread::Builder::new().spawn(move || {
            let _closed_at_the_end = working;
            work()
        });
        Ok(Self { thread: thread.doing("start a thread")?, done })
    }

    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.done.as_fd()
    }

    pub fn is_done(&self) -> bool {
        poll::is_readable(self.alarm())
    }

    pub fn result(self) -> T {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// `None` if it takes longer than `limit`.
    pub fn finish(self, limit: Duration, caller: &mut dyn Caller) -> Result<Option<T>> {
        let began = Instant::now();
        while !self.is_done() {
            let Some(left) = limit.checked_sub(began.elapsed()) else { return Ok(None) };
            poll::readable(&[&[self.alarm()], &caller.alarms()[..]].concat(), left.min(CHECK_INTERVAL));
            if caller.has_left() {
                return Err(Error::from(Cause::Interrupted));
            }
        }
        Ok(Some(self.result()))
    }
}
