//! Reads a clock without going through libc, where faketime(1) would intercept the call.

use std::time::Duration;

pub use rustix::time::ClockId;

pub fn read_clock(clock: ClockId) -> Duration {
    // Use the fallible function on Linux. The plain one panics if a sandbox denies the system call, which rustix always
    // makes in a static binary. libc is the fallback, because it seldom needs the system call.
    #[cfg(target_os = "linux")]
    let time = rustix::time::clock_gettime_dynamic(rustix::time::DynamicClockId::Known(clock));
    #[cfg(not(target_os = "linux"))]
    let time = rustix::io::Result::Ok(rustix::time::clock_gettime(clock));
    let from_libc = || {
        nix::time::ClockId::from_raw(clock as _)
            .now()
            .ok()
            .map(Duration::from)
    };
    time.ok()
        .and_then(|time| time.try_into().ok())
        .or_else(from_libc)
        .unwrap_or_default()
}
