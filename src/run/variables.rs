//! The variables that a run gets. A command is started with them, and the grant of a hold or a lease lists them.

use std::path::Path;

use crate::environment::Variables;
use crate::environment::variable;
use crate::lock::claim::Claim;
use crate::record::RUN_VARIABLE;
use crate::resources::pass_through;
use crate::resources::variables::{SLOT_VARIABLE, WORKERS_VARIABLE, slot_variable};

/// Other tools' variables of this kind would make a serial suite parallel. This one only says what `-n auto` means.
const XDIST_VARIABLE: &str = "PYTEST_XDIST_AUTO_NUM_WORKERS";

pub fn of_claim(claim: &Claim, of_resources: &Variables, tmp: Option<&Path>) -> Variables {
    let header = claim.held_lock().header();
    let mut variables = of_resources.clone();
    // Each step of a lease is a run with an id of its own.
    if header.terms.holder.is_none() {
        variables.insert(RUN_VARIABLE.into(), header.id.to_string());
    }
    if let Some(slot) = header.slot {
        variables.insert(SLOT_VARIABLE.into(), slot.to_string());
    }
    for (name, slot) in &claim.named_slots {
        variables.insert(slot_variable(name), slot.to_string());
    }
    variables.extend(header.env.clone());
    if let Some(workers) = variables.get(WORKERS_VARIABLE).cloned()
        // One that equals the count of a run around this one is that run's, and not the user's.
        && variable(XDIST_VARIABLE).is_none_or(|own| Some(own) == variable(WORKERS_VARIABLE))
    {
        variables.entry(XDIST_VARIABLE.into()).or_insert(workers);
    }
    if let Some(tmp) = tmp {
        variables.insert("TMPDIR".into(), tmp.display().to_string());
    }
    pass_through::add_to(&mut variables);
    variables
}
