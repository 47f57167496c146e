//! Inspects the namespaces that this process is in.

use std::fs;

use super::procfs;
use crate::sys::{Context, Result, unless_missing};

/// Returns the number of the namespace that `link` names, or 0 if the kernel lacks that kind of namespace.
pub fn number(link: &str) -> Result<u64> {
    let Some(target) = unless_missing(fs::read_link(link).at("read", link))? else {
        return Ok(0);
    };
    let target = target.to_string_lossy();
    let digits = target.trim_matches(|c: char| !c.is_ascii_digit());
    digits.parse().map_err(|_| procfs::malformed(link))
}

/// Returns how many nanoseconds the time namespace adds to the boot clock.
pub fn boot_clock_offset() -> Result<i128> {
    let path = "/proc/self/timens_offsets";
    let Some(offsets) = unless_missing(procfs::read_short(path))? else {
        return Ok(0);
    };
    match procfs::numbers(&offsets, "boottime")[..] {
        [seconds, nanoseconds] => Ok(i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds)),
        _ => Err(procfs::malformed(path)),
    }
}

pub fn user_behind_root() -> Option<u32> {
    let map = procfs::read_short("/proc/self/uid_map").ok()?;
    for line in map.lines() {
        // Skip the line of the initial namespace, which maps every user to itself.
        if let [0, outside, count] = procfs::numbers(line, "")[..]
            && count != i64::from(u32::MAX)
        {
            return outside.try_into().ok();
        }
    }
    None
}
