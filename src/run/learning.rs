//! What the history says of a command, and so the room and the place in the queue that a call asks for.

use std::collections::HashMap;
use std::ffi::OsString;

use super::history;
use super::history::row::Measures;
use super::options::{Call, Priority, Sharing};
use crate::error::Result;
use crate::lock::request::Intent;
use crate::lock::wait::place::MAX_PLACE_OFFSET;
use crate::record::Room;
use crate::store::folder::Location;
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

/// The memory gets a fifth more, to be safe. The cores are rounded down, so that a run that mostly waits needs none.
fn need_of(run: &Measures) -> Room {
    let millicpus = (run.cpu_s / run.ran_s.max(1e-3) * 1000.0) as u64;
    Room {
        memory_bytes: run
            .peak_memory_bytes
            .saturating_add(run.peak_memory_bytes / 5),
        millicpus: millicpus / MILLICPUS_STEP * MILLICPUS_STEP,
    }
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

const CROWD_REMEMBERED: std::time::Duration = std::time::Duration::from_secs(600);

/// All of the machine that runs may have together. A fifth of the memory is left for everything else.
pub fn budget(sharing: &Sharing) -> Result<Room> {
    let memory_bytes = match sharing.machine_memory_bytes {
        Some(given) => given,
        None => machine::memory_bytes()? / 5 * 4,
    };
    let millicpus = sharing
        .machine_millicpus
        .unwrap_or_else(|| machine::cores() as u64 * 1000);
    Ok(Room {
        memory_bytes,
        millicpus,
    })
}

/// The history is read only if the call's options need it.
pub fn intent(call: &Call, command: &[OsString]) -> Result<Intent<'static>> {
    let sharing = &call.sharing;
    let signature = call.workplace.signature(command);
    let is_need_given = sharing.memory_bytes.is_some() && sharing.millicpus.is_some();
    let learns_need = sharing.waits_for_room && !is_need_given;
    let mut in_project = HashMap::new();
    if learns_need || sharing.priority == Priority::Auto {
        in_project = known(&call.lock.location, user::real(), |project, _| {
            project == signature.project
        });
    }
    let own = in_project.get(&signature.command);

    let mut intent = Intent {
        delay_s: delay_s(sharing.priority, own),
        signature: Some(signature),
        ..Intent::default()
    };
    if sharing.waits_for_room {
        let budget = budget(sharing)?;
        let learned = own.map_or_else(|| guess_need(&in_project, budget), |known| known.need);
        intent.need = Some(Room {
            memory_bytes: sharing.memory_bytes.unwrap_or(learned.memory_bytes),
            millicpus: sharing.millicpus.unwrap_or(learned.millicpus),
        });
        intent.budget = Some(budget);
        intent.heeds_real_memory = sharing.machine_memory_bytes.is_none();
    }
    Ok(intent)
}

/// When each of the runs that ended lately was going, if the call needs that to share out the cores.
pub fn recent_runs(call: &Call) -> Vec<std::ops::Range<f64>> {
    if !call.provisions.shares_cores() {
        return Vec::new();
    }
    history::recent_runs(&call.lock.location, CROWD_REMEMBERED)
}

/// A new command is taken to be like the largest of its project, or else to need half the machine.
fn guess_need(in_project: &HashMap<String, Known>, budget: Room) -> Room {
    let needs = in_project.values().map(|known| known.need);
    let largest = needs.max_by_key(|need| (need.memory_bytes, need.millicpus));
    largest.unwrap_or(Room {
        memory_bytes: budget.memory_bytes / 2,
        millicpus: budget.millicpus / 2,
    })
}

fn delay_s(priority: Priority, own: Option<&Known>) -> f64 {
    let longest_s = MAX_PLACE_OFFSET.as_secs_f64();
    match (priority, own) {
        (Priority::High, _) => -longest_s,
        (Priority::Low, _) => longest_s,
        (Priority::Auto, Some(known)) => (known.median_s * DELAY_FACTOR).min(longest_s),
        (Priority::Auto, None) | (Priority::Normal, _) => 0.0,
    }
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
