//! What the history says of a command, and so the room and the place in the queue that a call asks for.

use std::collections::HashMap;
use std::ffi::OsString;

use super::history;
use super::options::{Call, Priority, Sharing};
use crate::lock::store::Location;
use crate::lock::{Intent, MAX_PLACE_OFFSET, Result};
use crate::record::Room;
use crate::sys::{machine, user};

const RUNS_COUNTED: usize = 5;
/// With `--priority auto`, a call counts as later by this many times its duration.
const DELAY_FACTOR: f64 = 10.0;
const MILLICPUS_STEP: u64 = 250;

#[derive(Clone, Copy)]
pub struct Known {
    pub median_s: f64,
    pub need: Room,
}

struct PastMeasure {
    has_passed: bool,
    ran_s: f64,
    need: Room,
}

/// The known commands that `is_wanted` picks, by the digests of their project and of themselves.
pub(super) fn known(
    location: &Location,
    user: u32,
    is_wanted: impl Fn(&str, &str) -> bool,
) -> HashMap<String, Known> {
    let mut runs: HashMap<String, Vec<PastMeasure>> = HashMap::new();
    history::for_each_measured(location, user, |run| {
        if is_wanted(run.project, run.command) {
            let need = Room {
                memory_bytes: run
                    .peak_memory_bytes
                    .saturating_add(run.peak_memory_bytes / 5),
                millicpus: (run.cpu_s / run.ran_s.max(1e-3) * 1000.0) as u64 / MILLICPUS_STEP
                    * MILLICPUS_STEP,
            };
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

/// A run that failed may have ended early, so failures count only if there is nothing else.
fn summary(mut runs: Vec<PastMeasure>) -> Known {
    runs.drain(..runs.len().saturating_sub(RUNS_COUNTED));
    if runs.iter().any(|run| run.has_passed) {
        runs.retain(|run| run.has_passed);
    }
    runs.sort_by(|a, b| a.ran_s.total_cmp(&b.ran_s));
    let highest = |of: fn(&Room) -> u64| {
        runs.iter()
            .map(|run| of(&run.need))
            .max()
            .unwrap_or_default()
    };
    Known {
        median_s: (runs[(runs.len() - 1) / 2].ran_s + runs[runs.len() / 2].ran_s) / 2.0,
        need: Room {
            memory_bytes: highest(|need| need.memory_bytes),
            millicpus: highest(|need| need.millicpus),
        },
    }
}

/// All of the machine that runs may have together. A fifth of the memory is left for everything else.
pub fn budget(sharing: &Sharing) -> Result<Room> {
    Ok(Room {
        memory_bytes: sharing
            .machine_memory_bytes
            .map_or_else(|| machine::memory_bytes().map(|all| all / 5 * 4), Ok)?,
        millicpus: sharing
            .machine_millicpus
            .unwrap_or_else(|| machine::cores() as u64 * 1000),
    })
}

/// The history is read only if the call's options need it.
pub fn intent(call: &Call, command: &[OsString]) -> Result<Intent<'static>> {
    let Call {
        lock,
        workplace,
        sharing,
        ..
    } = call;
    let signature = workplace.signature(command);
    let learns_need =
        sharing.waits_for_room && (sharing.memory_bytes.is_none() || sharing.millicpus.is_none());
    let in_project = match learns_need || sharing.priority == Priority::Auto {
        true => known(&lock.location, user::real(), |project, _| {
            project == signature.project
        }),
        false => HashMap::new(),
    };
    let own = in_project.get(&signature.command);
    let room = sharing
        .waits_for_room
        .then(|| budget(sharing))
        .transpose()?
        .map(|budget| {
            let largest = || {
                in_project
                    .values()
                    .max_by_key(|known| (known.need.memory_bytes, known.need.millicpus))
            };
            let half = Room {
                memory_bytes: budget.memory_bytes / 2,
                millicpus: budget.millicpus / 2,
            };
            let learned = own.or_else(largest).map_or(half, |known| known.need);
            let memory_bytes = sharing.memory_bytes.unwrap_or(learned.memory_bytes);
            (
                Room {
                    memory_bytes,
                    millicpus: sharing.millicpus.unwrap_or(learned.millicpus),
                },
                budget,
            )
        });
    let delay_s = match sharing.priority {
        Priority::High => -MAX_PLACE_OFFSET.as_secs_f64(),
        Priority::Normal => 0.0,
        Priority::Low => MAX_PLACE_OFFSET.as_secs_f64(),
        Priority::Auto => own.map_or(0.0, |known| {
            (known.median_s * DELAY_FACTOR).min(MAX_PLACE_OFFSET.as_secs_f64())
        }),
    };
    Ok(Intent {
        signature: Some(signature),
        room,
        delay_s,
        ..Intent::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learned(runs: &[(bool, u64)]) -> (f64, u64) {
        let measure = |&(has_passed, size): &(bool, u64)| PastMeasure {
            has_passed,
            ran_s: size as f64,
            need: Room {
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
