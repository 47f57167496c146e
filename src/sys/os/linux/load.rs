//! Measures how busy the cores are, and how long processes have waited for a core.

use std::time::Duration;

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;

use super::procfs;
use crate::sys::os::types::{CoreTimes, ProcessInfo};

pub fn core_times() -> Option<CoreTimes> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    parse_core_times(&stat, |core| allowed.is_set(core) == Ok(true))
}

/// Adds up the times of the allowed cores. See proc_stat(5). The guest columns are skipped, because the user columns
/// already include them.
fn parse_core_times(stat: &str, is_allowed: impl Fn(usize) -> bool) -> Option<CoreTimes> {
    let (mut busy, mut idle) = (0u64, 0u64);
    for line in stat.lines() {
        let (name, rest) = line.split_once(' ')?;
        let core = name
            .strip_prefix("cpu")
            .and_then(|number| number.parse().ok());
        if core.is_some_and(&is_allowed) {
            let ticks: Vec<u64> = rest
                .split(' ')
                .map_while(|count| count.parse().ok())
                .collect();
            let [user, nice, system, no_work, io_wait, irq, soft_irq] = *ticks.first_chunk()?;
            busy += user + nice + system + irq + soft_irq;
            idle += no_work + io_wait;
        }
    }
    (busy + idle > 0).then(|| CoreTimes {
        busy: procfs::duration_of_ticks(busy),
        idle: procfs::duration_of_ticks(idle),
    })
}

/// Reads the second number in each thread's `schedstat`, which is its time on a run queue in nanoseconds.
pub fn waits_for_core(process: &ProcessInfo) -> Vec<Duration> {
    let wait = |folder: String| {
        let figures = procfs::read_short(&format!("{folder}/schedstat")).ok()?;
        Some(Duration::from_nanos(
            figures.split(' ').nth(1)?.parse().ok()?,
        ))
    };
    procfs::thread_folders(process)
        .unwrap_or_default()
        .into_iter()
        .filter_map(wait)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_that_has_been_up_for_years_is_measured() {
        let times = parse_core_times("cpu0 100 0 0 5000000000 0 0 0 0\n", |_| true).unwrap();
        assert_eq!(times.idle.as_secs(), 50_000_000);
    }

    #[test]
    fn only_the_allowed_cores_count_and_odd_figures_give_nothing() {
        let stat = "cpu  9 9 9 9 9 9 9 9\ncpu0 100 0 0 0 0 0 0 0\ncpu1 100 50 30 400 100 10 10 77 5\nintr 1 2\n";
        let times = parse_core_times(stat, |core| core == 1).unwrap();
        assert_eq!([times.busy.as_secs(), times.idle.as_secs()], [2, 5]);
        for odd in ["", "cpu0 1 2\n", "cpu0 0 0 0 0 0 0 0 0\n", "cpu0 -1 x\n"] {
            assert!(parse_core_times(odd, |_| true).is_none());
        }
    }
}
