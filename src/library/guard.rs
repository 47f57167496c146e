//! A lock that a program holds through the library.

use std::time::Duration;

use crate::error::Error;
use crate::lock::claim::Claim;
use crate::lock::held_lock::HeldLock;
use crate::lock::wait::sleep::CHECK_INTERVAL;
use crate::record::Grant;
use crate::sys::{Pid, poll};

/// How far ahead the record is dated, so that cleaners of `/tmp` leave it alone. A program that uses the library does
/// not refresh its record.
const KEPT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Holds a lock until it is dropped or [released](Self::release), or this process ends.
///
/// A `runlock` command that this process starts meanwhile is a nested call: it does not wait for the guard.
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard(Option<HeldLock>);

impl Guard {
    pub(super) fn new(claim: Claim) -> Result<Self, Error> {
        claim.held_lock().grant(Grant::Guard)?;
        claim.held_lock().keep_for(KEPT);
        Ok(Self(Some(claim.hand_over())))
    }

    /// This holder's slot, from 0, if the lock has [slots](crate::Lock::slots).
    pub fn slot(&self) -> Option<u16> {
        self.0.as_ref()?.header().slot
    }

    /// Waits for nested calls to end, and gives the lock back, as dropping does. It fails if the lock was
    /// taken away meanwhile, or its files cannot be removed.
    pub fn release(mut self) -> Result<(), Error> {
        self.0.take().map_or(Ok(()), close_and_give_back)
    }
}

fn close_and_give_back(mut held_lock: HeldLock) -> Result<(), Error> {
    // A forked child has a copy of the guard, but does not hold the lock.
    if held_lock.header().process.pid != Pid::this() {
        return Ok(());
    }
    let closed = held_lock.close();
    // If the holders cannot be listed, a call may still run inside, so the lock stays until this process ends.
    while let Some(call) = held_lock.nested_call()? {
        poll::readable(call.fifo.alarm().as_slice(), CHECK_INTERVAL);
    }
    let trouble = held_lock.give_back().into_iter().next();
    trouble.map_or_else(|| Ok(closed?), Err)
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(held_lock) = self.0.take() {
            let _ = close_and_give_back(held_lock);
        }
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let id = self.0.as_ref().map(|held_lock| held_lock.header().id);
        out.debug_struct("Guard")
            .field("id", &id)
            .field("slot", &self.slot())
            .finish_non_exhaustive()
    }
}
