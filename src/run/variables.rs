//! The variables that a run gets. A command is started with them, and the grant of a hold or a lease lists them.

use std::path::Path;

use crate::environment::Variables;
use crate::environment::variable;
use crate::lock::claim::Claim;
use crate::record::RUN_VARIABLE;
use crate::resources::pass_through;
use crate::resources::variables::{SLOT_VARIABLE, WORKERS_VARIABLE, slot_variable};

/// Tells pytest-xdist what `-n auto` means. runlock does not set similar variables for other tools, because those would
/// make a serial suite parallel.
const XDIST_VARIABLE: &str = "PYTEST_XDIST_AUTO_NUM_WORKERS";

/// Returns all the variables that runlock adds to the environment of the call that made `claim`.
pub fn of_claim(claim: &Claim, of_resources: &Variables, tmp: Option<&Path>) -> Variables {
    let header = claim.held_lock().header();
    let mut variables = of_resources.clone();
    // A lease gets no run id, because each of its steps is a run with its own id.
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
        // Keep a value that the user set. A value that equals the outer run's number of workers came from that run, so
        // it is replaced.
        && variable(XDIST_VARIABLE).is_none_or(|own| Some(own) == variable(WORKERS_VARIABLE))
    {
        variables.entry(XDIST_VARIABLE.into()).or_insert(workers);
    }
    if let Some(tmp) = tmp {
        variables.insert("TMPDIR".into(), tmp.display().to_string());
    }
    pass_through::add_to(&mut variables, &header.command);
    variables
}
