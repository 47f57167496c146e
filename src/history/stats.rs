//! Adds up how long each command ran, waited, and made others wait.

use std::collections::BTreeMap;

use serde::Serialize;

use super::report::in_microseconds;
use super::row::PastRun;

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
