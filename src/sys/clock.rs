//! The clocks that callers compare. They are read past libc, so that faketime(1) cannot move them for one caller.

use std::time::{Duration, SystemTime};

use super::Result;
use super::os::{self, ClockId, read_clock};

pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + read_clock(ClockId::Realtime)
}

/// The time in seconds since 1970, in whole milliseconds, which survive a trip through JSON exactly.
pub fn unix_time() -> f64 {
    read_clock(ClockId::Realtime).as_millis() as f64 / 1000.0
}

/// The time since boot. It counts sleep, never steps, and is the same in every time namespace.
pub fn since_boot() -> Result<Duration> {
    os::boot_clock()
}

pub fn booted_at() -> Result<SystemTime> {
    Ok(now()
        .checked_sub(since_boot()?)
        .unwrap_or(SystemTime::UNIX_EPOCH))
}
