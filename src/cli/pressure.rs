//! The message after a run that failed under resource pressure. It reports what was measured, and never claims that the
//! tested code is correct.

use super::units;
use crate::supervise::monitor::pressure::ResourcePressure;

pub fn line(program: &str, seen: &ResourcePressure) -> String {
    let mut parts = Vec::new();
    if let Some(kills) = seen.memory_kills {
        let killed = if kills == 1 {
            "1 process".into()
        } else {
            format!("{kills} processes")
        };
        parts.push(format!(
            "the kernel killed {killed} because memory ran out (--fit waits until enough is free)"
        ));
    }
    if let Some(share) = seen.starved_share {
        parts.push(format!(
            "it waited {:.0}% of the time for cores that other programs were using (--fit makes runs share them)",
            share * 100.0
        ));
    }
    if let Some(left) = seen.left_in_folder {
        parts.push(format!(
            "the disk that holds its folder had only {} left (free some space)",
            units::size(left)
        ));
    }
    if let Some(left) = seen
        .left_in_tmp
        .filter(|_| seen.left_in_tmp != seen.left_in_folder)
    {
        parts.push(format!(
            "the disk that holds its TMPDIR had only {} left (free some space, or set TMPDIR)",
            units::size(left)
        ));
    }
    format!("while {program} ran, {}", parts.join(", and "))
}
