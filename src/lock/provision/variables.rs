//! The variables of resources, ports and workers.

use std::collections::BTreeMap;

use super::asked::{EnvRule, Provisions, Workers};
use super::choice::Chosen;
use super::template::Piece;
use crate::lock::admission::{Contender, resources};
use crate::lock::environment::variable;
use crate::lock::holder::census::Holders;
use crate::lock::keys::Worktree;
use crate::record::{Id, Judged, text};
use crate::sys::{machine, user};

pub const WORKERS_VARIABLE: &str = "RUNLOCK_WORKERS";
const WARM_VARIABLE: &str = "RUNLOCK_WARM";

type Variables = BTreeMap<String, String>;

/// A shell can read a variable only if its name has nothing but ASCII letters, digits and `_`.
pub fn slot_variable(name: &str) -> String {
    let letter = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_uppercase()
        } else {
            '_'
        }
    };
    let name: String = text::fold(name).chars().map(letter).collect();
    format!("RUNLOCK_SLOT_{name}")
}

/// The variables that go on record with a claim.
pub fn of_claim(
    me: Contender,
    provisions: &Provisions,
    chosen: &Chosen,
    worktree: &Worktree,
    holders: &Holders,
) -> Variables {
    let mut variables = Variables::new();
    let workers = || workers(me, provisions, holders).to_string();
    if provisions.workers.is_some() {
        variables.insert(WORKERS_VARIABLE.into(), workers());
    }
    for (name, port) in &chosen.allotment.ports {
        variables.insert(name.clone(), port.to_string());
    }
    if me.terms.resources.is_empty() {
        return variables;
    }

    let contenders = holders.contenders();

    let mut is_warm = worktree.is_certain;
    for resource in &me.terms.resources {
        let slot = chosen.allotment.slots[&resource.name].to_string();
        let lender = resources::lender(me, resource, &contenders);
        let lent = lender.map(|lender| trusted_variables(holders, lender.id));
        is_warm &= chosen.warm.contains(resource);
        if let Some(lent) = &lent {
            // The lender has made the slot this worktree's just now, so only it knows whether the slot was warm.
            is_warm &= lent.get(WARM_VARIABLE).is_some_and(|warm| warm == "1");
        }
        let fill = |rule: &EnvRule| -> String {
            let filled = rule.value.pieces().iter().map(|piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Slot => slot.clone(),
                Piece::Run => me.id.to_string(),
                Piece::Workers => workers(),
                Piece::Port(name) => chosen.allotment.ports[name].to_string(),
            });
            filled.collect()
        };
        for rule in provisions
            .env
            .iter()
            .filter(|rule| rule.resource == resource.name)
        {
            let lenders_value = lent.as_ref().and_then(|lent| lent.get(&rule.name).cloned());
            variables.insert(
                rule.name.clone(),
                lenders_value.unwrap_or_else(|| fill(rule)),
            );
        }
        if me.terms.resources.len() == 1 {
            variables.insert("RUNLOCK_SLOT".into(), slot.clone());
        }
        variables.insert(slot_variable(&resource.name), slot);
    }
    variables.insert(WARM_VARIABLE.into(), u8::from(is_warm).to_string());
    variables
}

/// A step gets the variables of its leases. Those of the runs around a call are in its environment already, and
/// are put back only where a program such as tox has dropped them.
pub fn of_outer_runs(me: Contender, holders: &Holders) -> Variables {
    let outer = || me.terms.outer.iter().filter_map(|&id| holders.get(id));
    let is_inside_run = outer().any(|outer| outer.terms().holder.is_none());
    let mut variables = Variables::new();
    for outer in outer() {
        let is_first_step = outer.terms().holder.is_some() && !is_inside_run;
        let mut theirs = trusted_variables(holders, outer.id);
        theirs.retain(|name, _| is_first_step || variable(name).is_none());
        variables.extend(theirs);
    }
    variables
}

/// In a shared folder, another user's record must not be able to set a variable such as `LD_PRELOAD`.
fn trusted_variables(holders: &Holders, id: Id) -> Variables {
    let holder = holders
        .get(id)
        .filter(|holder| holder.file_owner.is_some_and(user::is_trusted));
    let Some(header) = holder.and_then(Judged::header) else {
        return Variables::new();
    };
    let mut variables = header.env.clone();
    variables.retain(|name, value| {
        !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
    });
    variables
}

fn workers(me: Contender, provisions: &Provisions, holders: &Holders) -> u64 {
    if let Some(Workers::Count(count)) = provisions.workers {
        return count.into();
    }
    if let Some(millicpus) = provisions.own_millicpus {
        return millicpus.div_ceil(1000).max(1);
    }
    let is_run = |holder: &Judged| holder.terms().holder.is_none();
    let is_outermost = |outer: &[Id]| !outer.iter().filter_map(|&id| holders.get(id)).any(is_run);
    let others = holders
        .holding
        .iter()
        .filter(|holder| is_run(holder) && is_outermost(&holder.terms().outer));
    let runs = others.count() + usize::from(is_outermost(&me.terms.outer));
    let cores = provisions
        .machine_millicpus
        .map_or_else(|| machine::cores() as u64, |millicpus| millicpus / 1000);
    (cores / runs.max(1) as u64).max(1)
}
