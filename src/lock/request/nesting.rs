//! Which runs and leases a call is inside.

use std::cell::OnceCell;

use crate::environment::variable;
use crate::lock::store::holders::Holders;
use crate::record::{Grant, Id, Judged, RUN_VARIABLE, RunIdentity, Verdict};
use crate::sys;
use crate::sys::{Process, process};

/// The holder in whose leases a call runs. Such a call is a *step* of that holder.
#[derive(Clone, Debug)]
pub struct LeaseHolder {
    pub name: String,
    /// Whether having no lease is an error.
    pub is_required: bool,
}

/// What shows which runs and leases a call is inside: its environment, its holder name and its ancestors.
#[cfg_attr(test, derive(Default))]
pub struct Ancestry {
    pub(in crate::lock) named_run: Option<Id>,
    pub(in crate::lock) holder: Option<LeaseHolder>,
    /// This process and its ancestors. They are looked up only if there is a run that the call could be inside.
    pub(in crate::lock) lineage: OnceCell<Vec<Process>>,
}

impl Ancestry {
    pub fn new(holder: Option<LeaseHolder>) -> Self {
        let named_run = variable(RUN_VARIABLE).and_then(|id| id.to_str()?.trim().parse().ok());
        Self {
            named_run,
            holder,
            lineage: OnceCell::new(),
        }
    }

    /// The runs and leases around this call, outermost first.
    pub fn outer(&self, holders: &Holders) -> sys::Result<Vec<Id>> {
        let mut runs = Vec::new();
        for entry in &holders.living {
            if self.is_in_open_run(entry)? {
                runs.push(entry);
            }
        }
        runs.sort_by_key(|run| (run.terms().outer.len(), run.id));
        // Include the runs around each open run even if they are closing, because they wait for the open run.
        let runs = runs
            .iter()
            .flat_map(|run| run.terms().outer.iter().copied().chain([run.id]));
        let mut outer = Vec::new();
        for id in runs.chain(self.leases(holders)) {
            if !outer.contains(&id) {
                outer.push(id);
            }
        }
        Ok(outer)
    }

    /// Whether `lease` belongs to the holder of which this call is a step.
    pub fn is_step_of(&self, lease: &Judged) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|holder| lease.is_my_lease() && lease.terms().is_lease_of(&holder.name))
    }

    fn leases(&self, holders: &Holders) -> Vec<Id> {
        let mut leases: Vec<Id> = holders
            .living
            .iter()
            .filter(|holder| self.is_step_of(holder))
            .map(|lease| lease.id)
            .collect();
        leases.sort();
        leases
    }

    fn is_in_open_run(&self, entry: &Judged) -> sys::Result<bool> {
        let Ok(record) = &entry.record else {
            return Ok(false);
        };
        let is_open = !record.is_closing
            && matches!(entry.verdict, Verdict::Alive { .. } | Verdict::Unknown(_));
        if !is_open || !matches!(record.grant, Some(Grant::Run { .. } | Grant::Guard)) {
            return Ok(false);
        }
        if self.named_run == Some(record.header.script_of.unwrap_or(entry.id)) {
            return Ok(true);
        }
        if !entry.is_in_my_domain {
            return Ok(false);
        }
        let lineage = self.lineage()?;
        if let Some(run) = RunIdentity::of(record) {
            return Ok(run.includes(lineage));
        }
        // Only the descendants of a program with a guard are inside the guard. The program itself is not, so that its
        // threads exclude each other.
        Ok(lineage[1..].contains(&record.header.process))
    }

    fn lineage(&self) -> sys::Result<&[Process]> {
        if let Some(known) = self.lineage.get() {
            return Ok(known);
        }
        let found = process::lineage()?;
        Ok(self.lineage.get_or_init(|| found))
    }
}
