//! Formats times, sizes and numbers of cores for people to read.

use crate::sys::clock;

pub fn duration(seconds: f64) -> String {
    let whole = seconds.max(0.0) as u64;
    let pair = |large: u64, unit, small: u64, small_unit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    match whole {
        0..100 => format!("{whole}s"),
        100..3600 => pair(whole / 60, "m", whole % 60, "s"),
        3600..86_400 => pair(whole / 3600, "h", whole / 60 % 60, "m"),
        _ => pair(whole / 86_400, "d", whole / 3600 % 24, "h"),
    }
}

/// Formats a duration, with tenths of a second if it is under ten seconds.
pub fn exact_duration(seconds: f64) -> String {
    if seconds < 9.95 {
        format!("{:.1}s", seconds.max(0.0)).replace(".0", "")
    } else {
        duration(seconds.round())
    }
}

pub fn time_since(moment: f64) -> String {
    duration(clock::unix_time() - moment)
}

pub fn time_until(moment: f64) -> String {
    duration((moment - clock::unix_time()).ceil())
}

pub fn size(bytes: u64) -> String {
    let power = (1..5).rfind(|power| bytes >> (10 * power) > 0).unwrap_or(1);
    let number = bytes as f64 / (1u64 << (10 * power)) as f64;
    let unit = ["K", "M", "G", "T"][power - 1];
    if number < 9.95 {
        format!("{number:.1}{unit}").replace(".0", "")
    } else {
        format!("{number:.0}{unit}")
    }
}

/// Formats a number with its noun, as in `1 slot` or `3 slots`.
pub fn counted(count: f64, noun: &str) -> String {
    let plural = if count == 1.0 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

pub fn cores(count: f64) -> String {
    counted(count, "core")
}
