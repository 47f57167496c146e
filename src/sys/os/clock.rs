//! Reading a clock past libc, which faketime(1) would answer for.

use std::time::Duration;

pub use rustix::time::ClockId;

pub fn read_clock(clock: ClockId) -> Duration {
    // rustix panics if the call is denied, and in a static binary it always makes the call. libc seldom does.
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
