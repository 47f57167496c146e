//! Which runs and leases a call is inside.

use std::cell::OnceCell;

use super::environment::variable;
use super::holders::Holders;
use crate::record::{Grant, Id, Judged, RUN_VARIABLE, Verdict};
use crate::sys::{self, Process, process};

/// Whose leases a run is to be nested in.
#[derive(Clone, Debug)]
pub struct Holder {
    pub name: String,
    /// Whether having no lease is an error.
    pub is_required: bool,
}

#[derive(Default)]
pub struct Ancestry {
    pub(super) named_run: Option<Id>,
    pub(super) holder: Option<Holder>,
    /// Looked up only if there is a run that it could matter for.
    pub(super) ancestors: OnceCell<Vec<Process>>,
}

impl Ancestry {
    pub fn new(holder: Option<Holder>) -> Self {
        let named_run = variable(RUN_VARIABLE).and_then(|id| id.to_str()?.trim().parse().ok());
        Self {
            named_run,
            holder,
            ancestors: OnceCell::new(),
        }
    }

    /// The runs and leases around this call, outermost first.
    pub fn outer(&self, holders: &Holders) -> sys::Result<Vec<Id>> {
        let mut runs = Vec::new();
        for entry in &holders.holding {
            if self.is_in_open_run(entry)? {
                runs.push(entry);
            }
        }
        runs.sort_by_key(|run| (run.terms().outer.len(), run.id));
        // Those around an open run count even if they are closing: they wait for it.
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

    /// Whether `lease` is one of the holder's that this call is a step of.
    pub fn is_step_of(&self, lease: &Judged) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|holder| lease.is_my_lease() && lease.terms().is_lease_of(&holder.name))
    }

    fn leases(&self, holders: &Holders) -> Vec<Id> {
        let mut leases: Vec<Id> = holders
            .holding
            .iter()
            .filter(|it| self.is_step_of(it))
            .map(|it| it.id)
            .collect();
        leases.sort();
        leases
    }

    fn is_in_open_run(&self, entry: &Judged) -> sys::Result<bool> {
        let Ok(record) = &entry.record else {
            return Ok(false);
        };
        // Not the wrapper: a shell's other children become its children when the shell execs runlock.
        let roots = match record.grant {
            _ if record.is_closing
                || entry.verdict.is_over()
                || matches!(entry.verdict, Verdict::Abandoned(_)) =>
            {
                return Ok(false);
            }
            Some(Grant::Run {
                keeper, command, ..
            }) => vec![keeper, command],
            Some(Grant::Guard) => vec![record.header.process],
            Some(Grant::Lease { .. }) | None => return Ok(false),
        };
        Ok(self.named_run == Some(entry.id)
            || entry.is_in_my_domain && self.ancestors()?.iter().any(|it| roots.contains(it)))
    }

    fn ancestors(&self) -> sys::Result<&[Process]> {
        if let Some(known) = self.ancestors.get() {
            return Ok(known);
        }
        process::ancestors().map(|found| self.ancestors.get_or_init(|| found).as_slice())
    }
}
