//! The variables that a run gets. A command is started with them, and the grant of a hold or a lease lists them.

use std::path::Path;

use crate::lock::Claim;
use crate::record::{RUN_VARIABLE, text};

/// Of two with one name, the later counts.
pub fn of_run(claim: &Claim, tmp: Option<&Path>) -> Vec<(String, String)> {
    let header = claim.holding().header();
    let mut variables = vec![(RUN_VARIABLE.to_owned(), header.id.to_string())];
    if let Some(slot) = header.slot {
        variables.push(("RUNLOCK_SLOT".into(), slot.to_string()));
    }
    for (name, slot) in &claim.slots {
        variables.push((slot_variable(name), slot.to_string()));
    }
    if let Some(tmp) = tmp {
        variables.push(("TMPDIR".into(), tmp.display().to_string()));
    }
    variables
}

/// A shell can read a variable only if its name has nothing but ASCII letters, digits and `_`.
fn slot_variable(lock: &str) -> String {
    let letter = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_uppercase()
        } else {
            '_'
        }
    };
    let name: String = text::fold(lock).chars().map(letter).collect();
    format!("RUNLOCK_SLOT_{name}")
}
