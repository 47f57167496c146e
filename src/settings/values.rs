//! Parses the values of settings as people type them. A flag and its environment variable use the same parser.

use std::time::Duration;

use crate::capacity::Priority;
use crate::environment::OWN_PREFIX;
use crate::lock::keys::kinds::Scope;
use crate::record::{Id, Leftovers, MAX_SLOTS, PortRange, Slot};
use crate::resources::request::Workers;
use crate::shell::words::is_variable_name;
use crate::text::chosen;

/// The longest duration that is accepted, a century. A longer one could overflow when it is added to a clock's time.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

const MOST_MEMORY: u64 = 1 << 50;
const MOST_CORES: f64 = 65_536.0;

pub type Parse<T> = fn(&str) -> Result<T, String>;

/// A duration, or `None` for no limit. With `None`, a flag or a variable can undo a limit that the file sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Option<Duration>);

pub type Choices<T> = &'static [(&'static str, T)];

pub const SCOPES: Choices<Scope> = &[
    ("project", Scope::Project),
    ("clone", Scope::Clone),
    ("worktree", Scope::Worktree),
];
pub const LEFTOVERS: Choices<Leftovers> = &[
    ("stop", Leftovers::Stop),
    ("keep", Leftovers::Keep),
    ("all", Leftovers::All),
];

pub const PRIORITIES: Choices<Priority> = &[
    ("high", Priority::High),
    ("normal", Priority::Normal),
    ("low", Priority::Low),
    ("auto", Priority::Auto),
];

/// Accepts any text that is not empty. It is for paths and URLs, which are validated where they are used.
pub fn anything_but_nothing(text: &str) -> Result<(), String> {
    if text.is_empty() {
        Err("it is empty".into())
    } else {
        Ok(())
    }
}

/// Parses a duration such as `1m30s`. A number without a unit means seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let is_bare = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    let parsed = if is_bare {
        text.parse()
            .ok()
            .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    } else if text.starts_with('.') {
        sum_of_parts(&format!("0{text}"))
    } else {
        sum_of_parts(&text)
    };
    match parsed {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err("that is longer than 100 years".into()),
        None => Err("write a duration such as 90, 1.5, 500ms, 2m or 1h30m".into()),
    }
}

/// Parses each part of a duration separately and adds them, because humantime panics if its own sum overflows in the
/// nanoseconds.
fn sum_of_parts(text: &str) -> Option<Duration> {
    let mut rest = text;
    let mut sum = Duration::ZERO;
    while !rest.is_empty() {
        let unit = rest.find(char::is_alphabetic)?;
        let next_number = rest[unit..].find(|c: char| c.is_ascii_digit());
        let end = next_number.map_or(rest.len(), |offset| unit + offset);
        let part = humantime::parse_duration(&rest[..end]).ok()?;
        sum = sum.saturating_add(part);
        rest = &rest[end..];
    }
    Some(sum)
}

fn unless_unlimited<T>(text: &str, parse: Parse<T>) -> Result<Option<T>, String> {
    let is_unlimited = ["forever", "none"]
        .iter()
        .any(|word| text.trim().eq_ignore_ascii_case(word));
    if is_unlimited {
        Ok(None)
    } else {
        parse(text).map(Some)
    }
}

pub fn wait(text: &str) -> Result<Span, String> {
    unless_unlimited(text, duration).map(Span)
}

pub fn limit(text: &str) -> Result<Span, String> {
    unless_unlimited(text, positive_duration).map(Span)
}

pub fn switch(text: &str) -> Result<bool, String> {
    chosen(
        &[("true", true), ("false", false), ("1", true), ("0", false)],
        text,
    )
}

/// Parses a size into bytes. Every unit is a power of 1,024. A number without a unit is refused, because people mean
/// different things by it.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let has_unit = text.ends_with(char::is_alphabetic);
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes @ 1..=MOST_MEMORY) if has_unit => Ok(bytes),
        _ => Err("write a size with a unit, such as 512M or 1.5G, up to 1024T".into()),
    }
}

/// Parses a size, or `none`, which undoes a limit from the file.
pub fn size_limit(text: &str) -> Result<Option<u64>, String> {
    unless_unlimited(text, size)
}

/// Parses a number of cores into thousandths of a core.
pub fn millicpus(text: &str) -> Result<u64, String> {
    match text.trim().parse::<f64>() {
        Ok(cores @ 0.0..=MOST_CORES) => Ok((cores * 1000.0).round() as u64),
        _ => Err("write a number of cores, such as 2 or 0.5, up to 65,536".into()),
    }
}

pub fn count(text: &str) -> Result<usize, String> {
    text.trim()
        .parse()
        .map_err(|_| "write a whole number, such as 10".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let length = duration(text)?;
    if length.is_zero() {
        return Err("it must be longer than 0".into());
    }
    Ok(length)
}

pub fn slots(text: &str) -> Result<Slot, String> {
    match text.trim().parse() {
        Ok(count @ 1..=MAX_SLOTS) => Ok(count),
        _ => Err("there can be 1 to 1,024 slots".into()),
    }
}

pub fn workers(text: &str) -> Result<Workers, String> {
    match text.trim().parse() {
        Ok(count) if (1..=MOST_CORES as u32).contains(&count) => Ok(Workers::Count(count)),
        _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Workers::Auto),
        _ => Err("write auto, or a number from 1 to 65,536".into()),
    }
}

pub fn port_range(text: &str) -> Result<PortRange, String> {
    let (low, high) = text.split_once(['-', '\u{2013}']).unwrap_or_default();
    match (low.trim().parse(), high.trim().parse()) {
        (Ok(low @ 1..), Ok(high)) if low <= high => Ok(PortRange { low, high }),
        _ => Err("write LOW-HIGH, such as 20000-29999, with ports from 1 to 65535".into()),
    }
}

/// Checks the name of an environment variable that runlock is asked to set.
pub fn variable_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if !is_variable_name(name) || name.len() > 200 {
        Err(format!(
            "'{name:.40}' is not a valid variable name; use only letters, digits and _, as in PORT"
        ))
    } else if name.starts_with(OWN_PREFIX) {
        Err("names that begin with RUNLOCK_ are reserved for runlock".into())
    } else {
        Ok(name.into())
    }
}

pub fn pid(text: &str) -> Result<i32, String> {
    match text.trim().parse() {
        Ok(pid @ 1..) => Ok(pid),
        _ => Err("a pid is a number above 0".into()),
    }
}

pub fn exit_code(text: &str) -> Result<u8, String> {
    text.trim()
        .parse()
        .map_err(|_| "an exit code is a number from 0 to 255".into())
}

pub fn id(text: &str) -> Result<Id, String> {
    text.trim()
        .to_ascii_lowercase()
        .parse()
        .map_err(|error| format!("{error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    #[test]
    fn durations_read_as_people_type_them() {
        let typed = [
            ("90", 90_000),
            ("1.5", 1500),
            (".007", 7),
            ("500ms", 500),
            ("2m", 120_000),
            ("2M", 120_000),
            ("1h30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("10 min", 600_000),
            (" 30S ", 30_000),
            ("1.5h", 5_400_000),
            (".5s", 500),
            ("2 Hours\r\n", 7_200_000),
            ("0", 0),
        ];
        for (text, milliseconds) in typed {
            assert_eq!(
                duration(text),
                Ok(Duration::from_millis(milliseconds)),
                "{text:?}"
            );
        }
    }

    #[test]
    fn sizes_read_as_people_type_them() {
        for (text, mebibytes) in [
            ("512M", 512),
            ("1.5 GB", 1536),
            ("2gib", 2048),
            (" 1024k\r", 1),
            ("1T", 1 << 20),
        ] {
            assert_eq!(size(text), Ok(mebibytes << 20), "{text:?}");
        }
        for text in [
            "512", "", "G", "-1G", "0M", "lots", "1e30G", "9999999P", "1.2.3G",
        ] {
            assert!(size(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_fuzzed_size_has_a_unit_and_can_be_summed() {
        for mut random in cases() {
            let text = String::from_utf8_lossy(&mutated(&mut random, b"1023.5 TiB")).into_owned();
            assert!(
                size(&text)
                    .ok()
                    .is_none_or(|bytes| bytes <= 1 << 50 && text.trim().parse::<f64>().is_err()),
                "{text:?}"
            );
        }
    }

    #[test]
    fn nonsense_is_no_duration() {
        for text in [
            "",
            ".",
            "soon",
            "-1",
            "nan",
            "inf",
            "1e3",
            "5x",
            "1.2.3",
            "1,5",
            "m",
            "200years",
            "18446744073709551615s 1000000000ns",
            &"9".repeat(400),
        ] {
            assert!(duration(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts() {
        for mut random in cases() {
            let hours = random.u64(..1000);
            let minutes = random.u64(..1000);
            let seconds = random.u64(..1000);
            let gap = random.choice(["", " "]).unwrap();
            let text = format!("{hours}{gap}H{gap}{minutes}{gap}min{gap}{seconds}s");
            assert_eq!(
                duration(&text),
                Ok(Duration::from_secs(hours * 3600 + minutes * 60 + seconds)),
                "{text}"
            );
        }
    }

    #[test]
    fn a_fuzzed_duration_can_be_added_to_the_clock() {
        for mut random in cases() {
            let seed = random
                .choice([
                    "1h30m",
                    ".007",
                    "18446744073709551615s 999999999ns",
                    "1.5 days",
                ])
                .unwrap();
            if let Ok(found) = duration(&String::from_utf8_lossy(&mutated(
                &mut random,
                seed.as_bytes(),
            ))) {
                assert!(std::time::Instant::now().checked_add(found).is_some());
            }
        }
    }
}
