//! The environment variables that tell a run its slots, its ports and its number of workers.

use std::collections::BTreeMap;
use std::ops::Range;

use super::request::{ResourceRequest, Workers};
use super::slot_choice::ChosenSlot;
use super::template::{Piece, Template};
use crate::environment::{CALLERS_PREFIX, Variables, variable, variable_for};
use crate::error::{Error, Result};
use crate::lock::admission::contender::Contender;
use crate::lock::admission::resources;
use crate::lock::store::folder::Folder;
use crate::lock::store::holders::Holders;
use crate::record::{Allocation, Id, Judged, RunValues};
use crate::sys::{machine, user};

pub const WORKERS_VARIABLE: &str = "RUNLOCK_WORKERS";
pub const SLOT_VARIABLE: &str = "RUNLOCK_SLOT";
pub const WARM_VARIABLE: &str = "RUNLOCK_WARM";

/// Variables whose only remaining placeholders are `{env:NAME}`.
pub type Templates = BTreeMap<String, Template>;

/// Returns the name of the variable that holds the slot of `name`.
pub fn slot_variable(name: &str) -> String {
    variable_for("RUNLOCK_SLOT_", name)
}

/// The variables that give a call's ports and slots.
pub fn of_allocation(allocation: &Allocation) -> Variables {
    let mut variables = Variables::new();
    for (name, port) in &allocation.ports {
        variables.insert(name.clone(), port.to_string());
    }
    for (name, slot) in &allocation.slots {
        variables.insert(slot_variable(name), slot.to_string());
        if allocation.slots.len() == 1 {
            variables.insert(SLOT_VARIABLE.into(), slot.to_string());
        }
    }
    variables
}

/// What a claim's variables are made from.
pub struct VariableSource<'a> {
    /// The call, with the slots and the ports that it has chosen.
    pub me: Contender<'a>,
    pub resource_request: &'a ResourceRequest,
    pub holders: &'a Holders,
    pub folder: &'a Folder,
    pub workers: u64,
}

impl VariableSource<'_> {
    /// The variables that anybody may see: slots, ports and workers.
    pub fn on_record(&self, slots: &[ChosenSlot]) -> Variables {
        let me = self.me;
        let mut variables = of_allocation(me.allocation);
        if self.resource_request.workers.is_some() {
            variables.insert(WORKERS_VARIABLE.into(), self.workers.to_string());
        }
        if !me.terms.resources.is_empty() {
            let is_warm = self.is_warm(slots);
            variables.insert(WARM_VARIABLE.into(), u8::from(is_warm).to_string());
        }
        variables
    }

    pub fn values(&self) -> RunValues {
        RunValues {
            id: self.me.id,
            workers: self.workers,
            allocation: self.me.allocation.clone(),
        }
    }

    fn is_warm(&self, slots: &[ChosenSlot]) -> bool {
        let mut outer = self
            .me
            .terms
            .outer
            .iter()
            .filter_map(|&id| self.holders.get(id)?.header());
        // Check the environment as well as the records. If an outer run's `before` failed, that run learned that its
        // slot was cold only after it had written its record.
        let was_told_cold = !self.me.terms.outer.is_empty()
            && variable(WARM_VARIABLE).is_some_and(|warm| warm == "0");
        !was_told_cold
            && slots.iter().all(|slot| slot.not_ready.is_none())
            && outer.all(|outer| outer.env.get(WARM_VARIABLE).is_none_or(|warm| warm == "1"))
    }

    /// Returns the resources' `env`. For a borrowed slot, the values are those of the run that lends it.
    pub fn of_resources(&self) -> Templates {
        let me = self.me;
        let contenders = self.holders.contenders();
        let values = self.values();
        let mut variables = Templates::new();
        for resource in &me.terms.resources {
            let lender = resources::lender(me, resource, &contenders);
            let mut lent = lender
                .map(|lender| self.of_holder(lender.id))
                .unwrap_or_default();
            // A database's URL may contain a password, so it is never stored. Each call works it out for itself.
            let rules = self.resource_request.env_of(&resource.name);
            for rule in rules.filter(|rule| !rule.value.names_database()) {
                let own = || rule.filled(&values);
                variables.insert(
                    rule.name.clone(),
                    lent.remove(&rule.name).unwrap_or_else(own),
                );
            }
        }
        for piece in self
            .resource_request
            .env
            .iter()
            .flat_map(|rule| rule.value.pieces())
        {
            if let Some(name) = piece.variable()
                && (variables.contains_key(name) || me.allocation.ports.contains_key(name))
            {
                let original = Piece::EnvOr(name.into(), String::new());
                variables.insert(format!("{CALLERS_PREFIX}{name}"), original.into());
            }
        }
        variables
    }

    /// Returns the variables that the call inherits. A step gets all the variables of its leases. The variables of
    /// outer runs are normally in the environment already, so they are restored only if a program such as tox has
    /// dropped them.
    pub fn of_outer_runs(&self) -> Templates {
        let outer = || {
            self.me
                .terms
                .outer
                .iter()
                .filter_map(|&id| self.holders.get(id))
        };
        let is_inside_run = outer().any(|outer| outer.terms().holder.is_none());
        let mut variables = Templates::new();
        for outer in outer() {
            let is_first_step = outer.terms().holder.is_some() && !is_inside_run;
            let mut theirs = self.of_holder(outer.id);
            theirs.retain(|name, _| is_first_step || variable(name).is_none());
            variables.extend(theirs);
        }
        variables
    }

    /// Returns a holder's variables, but only if a trusted user owns its record. In a shared folder, another user's
    /// record must not be able to set a variable such as `LD_PRELOAD`.
    fn of_holder(&self, id: Id) -> Templates {
        let holder = self
            .holders
            .get(id)
            .filter(|holder| holder.file_owner.is_some_and(user::is_trusted));
        let Some(header) = holder.and_then(Judged::header) else {
            return Templates::new();
        };
        let on_record = header
            .env
            .iter()
            .map(|(name, value)| (name.clone(), Piece::Text(value.clone()).into()));
        let mut variables: Templates = on_record.collect();
        variables.extend(
            self.folder
                .private_variables::<Templates>(id)
                .unwrap_or_default(),
        );
        variables.retain(|name, value| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.to_string().contains('\0')
        });
        variables
    }
}

/// Fills in each `{env:NAME}` from the caller's environment, which gives the final values.
pub fn finish(variables: &Templates) -> Result<Variables> {
    let finished = variables
        .iter()
        .map(|(name, value)| match value.with_callers_variables() {
            Ok(value) => Ok((name.clone(), value.to_string())),
            Err(why) => Err(Error::invalid(format!("cannot set {name}: {why}"))),
        });
    finished.collect()
}

fn most_at_once(runs: &[Range<f64>]) -> usize {
    let mut changes: Vec<(f64, isize)> = runs
        .iter()
        .flat_map(|run| [(run.start, 1), (run.end, -1)])
        .collect();
    changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let counts = changes.iter().scan(0, |count, (_, change)| {
        *count += change;
        Some(*count)
    });
    counts.max().unwrap_or(0) as usize
}

/// The number of workers that the call's suite is told to use, or 0 if no variable contains it.
pub fn workers(
    me: Contender,
    resource_request: &ResourceRequest,
    holders: &Holders,
    recent_runs: &[Range<f64>],
) -> u64 {
    if !resource_request.gives_workers() {
        return 0;
    }
    if let Some(Workers::Count(count)) = resource_request.workers {
        return count.into();
    }
    if let Some(millicpus) = resource_request.own_millicpus {
        return millicpus.div_ceil(1000).max(1);
    }
    let is_run = |holder: &Judged| holder.terms().holder.is_none();
    let is_outermost = |outer: &[Id]| !outer.iter().filter_map(|&id| holders.get(id)).any(is_run);
    let others = holders
        .living
        .iter()
        .filter(|holder| is_run(holder) && is_outermost(&holder.terms().outer));
    let mut going: Vec<Range<f64>> = others
        .filter_map(|run| Some(run.header()?.since..f64::MAX))
        .collect();
    let now = going.len() + usize::from(is_outermost(&me.terms.outer));
    // Count recent runs too, because their callers are likely to start another run before this one ends.
    going.extend(recent_runs.iter().cloned());
    let runs = now.max(most_at_once(&going));
    let cores = resource_request
        .machine_millicpus
        .map_or_else(|| machine::cores() as u64, |millicpus| millicpus / 1000);
    (cores / runs.max(1) as u64).max(1)
}
