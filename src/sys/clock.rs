//! The clocks whose readings are compared between processes. They bypass libc, so that faketime(1) cannot shift them
//! for just one process.

use std::time::{Duration, SystemTime};

use super::Result;
use super::os::{self, ClockId, read_clock};

pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + read_clock(ClockId::Realtime)
}

/// Returns the seconds since 1970, rounded down to a millisecond so that the value survives a round trip through JSON.
pub fn unix_time() -> f64 {
    read_clock(ClockId::Realtime).as_millis() as f64 / 1000.0
}

/// Returns the time since boot. This clock includes sleep, never jumps, and is the same in every time namespace.
pub fn since_boot() -> Result<Duration> {
    os::boot_clock()
}

pub fn booted_at() -> Result<SystemTime> {
    Ok(now()
        .checked_sub(since_boot()?)
        .unwrap_or(SystemTime::UNIX_EPOCH))
}
