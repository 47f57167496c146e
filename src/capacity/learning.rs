//! Learns from the history how long a command usually takes, and how much memory and how many cores it needs.

use std::collections::HashMap;

use crate::history;
use crate::history::row::Measures;
use crate::lock::store::folder::Location;
use crate::record::Capacity;

const RUNS_COUNTED: usize = 5;
const MILLICPUS_STEP: u64 = 250;

/// What the recent runs of one command have shown.
#[derive(Clone, Copy)]
pub struct Known {
    pub median_s: f64,
    pub need: Capacity,
}

struct PastMeasure {
    has_passed: bool,
    ran_s: f64,
    need: Capacity,
}

/// Returns what is known of a user's commands, keyed by the hash of the command. `is_wanted` selects runs by the hashes
/// of their project and their command.
pub fn known(
    location: &Location,
    user: u32,
    is_wanted: impl Fn(&str, &str) -> bool,
) -> HashMap<String, Known> {
    let mut runs: HashMap<String, Vec<PastMeasure>> = HashMap::new();
    history::for_each_measured(location, user, |run| {
        if is_wanted(run.project, run.command) {
            let need = need_of(&run);
            runs.entry(run.command.to_owned())
                .or_default()
                .push(PastMeasure {
                    has_passed: run.passed,
                    ran_s: run.ran_s.max(0.0),
                    need,
                });
        }
    });
    runs.into_iter()
        .map(|(command, runs)| (command, summary(runs)))
        .collect()
}

/// Returns the capacity that a run needed. A fifth is added to the memory as a margin. The cores are rounded down, so
/// that a run that mostly waits needs none.
fn need_of(run: &Measures) -> Capacity {
    let millicpus = (run.cpu_s / run.ran_s.max(1e-3) * 1000.0) as u64;
    Capacity {
        memory_bytes: run
            .peak_memory_bytes
            .saturating_add(run.peak_memory_bytes / 5),
        millicpus: millicpus / MILLICPUS_STEP * MILLICPUS_STEP,
    }
}

/// Summarises a command's latest runs. Failed runs count only if none passed, because a failed run may have ended
/// early.
fn summary(mut runs: Vec<PastMeasure>) -> Known {
    runs.drain(..runs.len().saturating_sub(RUNS_COUNTED));
    if runs.iter().any(|run| run.has_passed) {
        runs.retain(|run| run.has_passed);
    }
    runs.sort_by(|a, b| a.ran_s.total_cmp(&b.ran_s));
    let highest = |of: fn(&Capacity) -> u64| {
        runs.iter()
            .map(|run| of(&run.need))
            .max()
            .unwrap_or_default()
    };
    Known {
        median_s: (runs[(runs.len() - 1) / 2].ran_s + runs[runs.len() / 2].ran_s) / 2.0,
        need: Capacity {
            memory_bytes: highest(|need| need.memory_bytes),
            millicpus: highest(|need| need.millicpus),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learned(runs: &[(bool, u64)]) -> (f64, u64) {
        let measure = |&(has_passed, size): &(bool, u64)| PastMeasure {
            has_passed,
            ran_s: size as f64,
            need: Capacity {
                memory_bytes: size,
                millicpus: 0,
            },
        };
        let known = summary(runs.iter().map(measure).collect());
        (known.median_s, known.need.memory_bytes)
    }

    #[test]
    fn only_the_last_five_runs_count_and_failures_only_if_none_of_those_passed() {
        assert_eq!(
            learned(&[
                (true, 99),
                (true, 1),
                (true, 5),
                (false, 50),
                (true, 2),
                (true, 4)
            ]),
            (3.0, 5)
        );
        assert_eq!(
            learned(&[
                (true, 99),
                (false, 1),
                (false, 5),
                (false, 50),
                (false, 2),
                (false, 4)
            ]),
            (4.0, 50)
        );
    }
}
