//! Finds the runs around a call that hold part of the same project's lock.

use super::nesting::Ancestry;
use super::options::Options;
use crate::error::Result;
use crate::lock::store::holders::Holders;
use crate::project::workplace::Workplace;
use crate::record::{Keys, Limit, Record, Resource};

pub struct OuterRuns {
    pub innermost: Record,
    /// The innermost run's keys, restricted to the project's lock.
    pub keys: Keys,
    /// The resources that any of them has.
    pub resources: Vec<Resource>,
    /// Whether any of the runs holds a scope of the project, and not only resources.
    pub has_scope: bool,
    /// Whether the innermost one has the whole project to itself.
    pub has_project_alone: bool,
}

/// The runs and leases around this process that have the project's lock in any scope, or a lock that it names.
pub fn runs_around(options: &Options, workplace: &Workplace) -> Result<Option<OuterRuns>> {
    look(options, workplace).map_err(|error| options.location.with_advice(error))
}

fn look(options: &Options, workplace: &Workplace) -> Result<Option<OuterRuns>> {
    let Some(store) = options.open_store()? else {
        return Ok(None);
    };
    let holders = Holders::look(&store, None)?;
    let outer = Ancestry::new(options.holder.clone()).outer(&holders)?;
    if outer.is_empty() {
        return Ok(None);
    }
    let whole = options.target.widest_keys(workplace)?;
    let mut found: Option<OuterRuns> = None;
    for entry in outer.iter().rev().filter_map(|&id| holders.get(id)) {
        let (Ok(record), Some(keys)) = (&entry.record, entry.terms().keys.within(&whole)) else {
            continue;
        };
        let terms = entry.terms();
        let has_scope = keys.iter().any(|key| !key.is_resource());
        let runs = found.get_or_insert_with(|| OuterRuns {
            innermost: record.clone(),
            has_project_alone: terms.limit == Limit::Exclusive
                && whole.iter().all(|key| keys.cover(key)),
            keys,
            resources: Vec::new(),
            has_scope,
        });
        runs.has_scope |= has_scope;
        for resource in &terms.resources {
            if runs.resources.iter().all(|known| known.key != resource.key) {
                runs.resources.push(resource.clone());
            }
        }
    }
    Ok(found)
}
