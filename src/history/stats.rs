//! Adds up how long each command ran, waited, and made others wait.

use std::collections::BTreeMap;

use serde::Serialize;

use super::report::in_microseconds;
use super::row::PastRun;

/// A run that uses less than this share of one core counts as idle.
const IDLE_SHARE: f64 = 0.01;
pub const ADVISED_IDLE_LIMIT_S: f64 = 300.0;
/// Advice must save this much, and this share of all the waiting.
const LEAST_SAVING_S: f64 = 1.0;
const LEAST_SAVED_SHARE: f64 = 0.1;

/// The totals of one command on one lock. Its JSON form is a stable interface: fields may be added, but never changed.
#[derive(Default, Serialize)]
pub struct CommandTotals {
    pub command: Vec<String>,
    pub lock: String,
    pub runs: u64,
    pub ran_s: f64,
    pub setup_s: f64,
    pub waited_s: f64,
    pub caused_s: f64,
    /// How many runs failed under resource pressure.
    pub hindered: u64,
}

pub enum Remedy<'a> {
    /// This run's lock, with so many slots.
    Slots(&'a PastRun, usize),
    IdleLimit,
}

pub struct Saving<'a> {
    pub remedy: Remedy<'a>,
    pub seconds: f64,
}

/// Outermost runs, oldest first, each with the waiting that it caused.
pub struct Ledger<'a> {
    runs: &'a [PastRun],
    caused_s: Vec<f64>,
}

impl<'a> Ledger<'a> {
    pub fn of(runs: &'a [PastRun]) -> Self {
        let mut caused_s = vec![0.0; runs.len()];
        for waiter in runs.iter().filter(|run| run.report.waited_s > 0.0) {
            let obstacles = in_the_way(waiter, runs);
            let total_s: f64 = obstacles.iter().map(|(_, seconds)| seconds).sum();
            // Runs that blocked the waiter at the same time share the blame for its wait.
            let share = (waiter.report.waited_s / total_s).min(1.0);
            for (index, seconds) in obstacles {
                caused_s[index] += seconds * share;
            }
        }
        Self { runs, caused_s }
    }

    /// Returns each command's totals, starting with the command that caused the most waiting. Runs count as one command
    /// if `name` gives them the same name.
    pub fn totals(&self, name: impl Fn(&[String]) -> String) -> Vec<CommandTotals> {
        let mut by_command: BTreeMap<_, CommandTotals> = BTreeMap::new();
        for (run, caused_s) in self.runs.iter().zip(&self.caused_s) {
            let totals = by_command
                .entry((name(&run.command), run.lock_identity()))
                .or_default();
            totals.command.clone_from(&run.command);
            totals.lock.clone_from(&run.lock);
            totals.runs += u64::from(run.report.ran);
            totals.hindered += u64::from(!run.report.hindered_by.is_empty());
            totals.ran_s = in_microseconds(totals.ran_s + run.report.ran_s);
            totals.setup_s = in_microseconds(totals.setup_s + run.report.setup_s);
            totals.waited_s = in_microseconds(totals.waited_s + run.report.waited_s);
            totals.caused_s = in_microseconds(totals.caused_s + caused_s);
        }
        let mut totals: Vec<CommandTotals> = by_command.into_values().collect();
        totals.sort_by(|a, b| {
            b.caused_s
                .total_cmp(&a.caused_s)
                .then(b.ran_s.total_cmp(&a.ran_s))
        });
        totals
    }

    /// The one setting that would have saved most, if any is worth naming.
    pub fn best_saving(&self) -> Option<Saving<'a>> {
        let mut by_lock: BTreeMap<_, Vec<&PastRun>> = BTreeMap::new();
        for run in self.runs.iter().filter(|run| run.report.ran) {
            by_lock.entry(run.lock_identity()).or_default().push(run);
        }
        let waited_s: f64 = self.runs.iter().map(|run| run.report.waited_s).sum();
        let least_s = LEAST_SAVING_S.max(waited_s * LEAST_SAVED_SHARE);
        let idle = self.saving_of_idle_limit();
        let savings = by_lock.values().map(|runs| saving_of_one_more_slot(runs));
        // A slot that only stands beside an idle run does not remove the cause.
        let best = savings.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let best = if idle.seconds * 2.0 >= best.seconds {
            idle
        } else {
            best
        };
        (best.seconds >= least_s).then_some(best)
    }

    fn saving_of_idle_limit(&self) -> Saving<'a> {
        let mut seconds = 0.0;
        for (run, caused_s) in self.runs.iter().zip(&self.caused_s) {
            let ran_s = run.report.ran_s;
            if run
                .report
                .cpu_s
                .is_some_and(|cpu_s| cpu_s < ran_s * IDLE_SHARE)
            {
                seconds += caused_s * (1.0 - ADVISED_IDLE_LIMIT_S / ran_s).max(0.0);
            }
        }
        Saving {
            remedy: Remedy::IdleLimit,
            seconds,
        }
    }
}

/// Returns the index of each run that `waiter` waited for, with the seconds for which that run blocked it.
fn in_the_way(waiter: &PastRun, runs: &[PastRun]) -> Vec<(usize, f64)> {
    let mut meanwhile = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let seconds = run.ended().min(waiter.started()) - run.started().max(waiter.since);
        if seconds > 0.0 {
            meanwhile.push((index, seconds));
        }
    }
    // Blame every run on the waiter's lock or on the lock of a holder that it saw. A row names only the holders that
    // its waiter saw, and rows from version 0.1 name none.
    let was_seen = |run: &&PastRun| {
        run.report
            .id
            .is_some_and(|id| waiter.waited_for.contains(&id))
    };
    let seen = meanwhile
        .iter()
        .map(|&(index, _)| &runs[index])
        .filter(was_seen);
    let mut locks: Vec<_> = seen.map(PastRun::lock_identity).collect();
    locks.push(waiter.lock_identity());
    locks.dedup();
    meanwhile.retain(|&(index, _)| locks.contains(&runs[index].lock_identity()));
    meanwhile
}

/// Replays the calls on one lock, as they came, with the slots that it had and with one more.
fn saving_of_one_more_slot<'a>(runs: &[&'a PastRun]) -> Saving<'a> {
    let slots = most_at_once(runs);
    let waited_s: f64 = runs.iter().map(|run| run.report.waited_s).sum();
    let seconds = replayed_wait(runs, slots).min(waited_s) - replayed_wait(runs, slots + 1);
    Saving {
        remedy: Remedy::Slots(runs[0], slots + 1),
        seconds,
    }
}

fn most_at_once(runs: &[&PastRun]) -> usize {
    // The times of a hand-off overlap a little, so each run is looked at in its middle.
    let beside = |run: &&PastRun| {
        let middle = run.started().midpoint(run.ended());
        runs.iter()
            .filter(|other| (other.started()..other.ended()).contains(&middle))
            .count()
    };
    runs.iter().map(beside).max().unwrap_or(1).max(1)
}

fn replayed_wait(runs: &[&PastRun], slots: usize) -> f64 {
    let mut free_from = vec![f64::MIN; slots];
    let mut waited_s = 0.0;
    for run in runs {
        let Some(slot) = free_from.iter_mut().min_by(|a, b| a.total_cmp(b)) else {
            break;
        };
        let start = slot.max(run.since);
        waited_s += start - run.since;
        *slot = start + run.report.setup_s + run.report.ran_s;
    }
    waited_s
}
