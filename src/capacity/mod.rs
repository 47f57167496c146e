//! Sharing the machine: how much memory and how many cores a call asks for, and its place in the queue.
//!
//! Both are learned from the history unless they are given. `lock::admission` then decides whether the call fits.

pub mod forecast;
pub mod learning;

use std::collections::HashMap;

use self::learning::Known;
use crate::error::Result;
use crate::lock::request::Intent;
use crate::lock::store::folder::Location;
use crate::lock::wait::place::MAX_PLACE_OFFSET;
use crate::record::{Capacity, Signature};
use crate::sys::{machine, user};

/// With `--priority auto`, a call is queued as if it had arrived later, by this many times its usual duration.
const DELAY_FACTOR: f64 = 10.0;

#[derive(Default)]
pub struct Sharing {
    pub priority: Priority,
    pub waits_for_capacity: bool,
    /// The memory and cores that the call needs. A value that is not given is learned from the history.
    pub memory_bytes: Option<u64>,
    pub millicpus: Option<u64>,
    /// The memory and cores that all runs may use together. A value that is not given comes from the machine's size.
    pub machine_memory_bytes: Option<u64>,
    pub machine_millicpus: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
    Auto,
}

/// Returns the capacity that all runs may use together. By default, a fifth of the memory is left for other programs.
pub fn budget(sharing: &Sharing) -> Result<Capacity> {
    let memory_bytes = match sharing.machine_memory_bytes {
        Some(given) => given,
        None => machine::memory_bytes()? / 5 * 4,
    };
    let millicpus = sharing
        .machine_millicpus
        .unwrap_or_else(|| machine::cores() as u64 * 1000);
    Ok(Capacity {
        memory_bytes,
        millicpus,
    })
}

/// Works out the capacity that a call asks for and its priority in the queue. The history is read only if the call's
/// options need it.
pub fn intent(
    sharing: &Sharing,
    location: &Location,
    signature: Signature,
) -> Result<Intent<'static>> {
    let is_need_given = sharing.memory_bytes.is_some() && sharing.millicpus.is_some();
    let learns_need = sharing.waits_for_capacity && !is_need_given;
    let mut in_project = HashMap::new();
    if learns_need || sharing.priority == Priority::Auto {
        in_project = learning::known(location, user::real(), |project, _| {
            project == signature.project
        });
    }
    let own = in_project.get(&signature.command);

    let mut intent = Intent {
        delay_s: delay_s(sharing.priority, own),
        signature: Some(signature),
        ..Intent::default()
    };
    if sharing.waits_for_capacity {
        let budget = budget(sharing)?;
        let learned = own.map_or_else(|| guess_need(&in_project, budget), |known| known.need);
        intent.need = Some(Capacity {
            memory_bytes: sharing.memory_bytes.unwrap_or(learned.memory_bytes),
            millicpus: sharing.millicpus.unwrap_or(learned.millicpus),
        });
        intent.budget = Some(budget);
        intent.heeds_real_memory = sharing.machine_memory_bytes.is_none();
    }
    Ok(intent)
}

/// Guesses that a new command needs as much as the largest known command of its project, or half the budget if none is
/// known.
fn guess_need(in_project: &HashMap<String, Known>, budget: Capacity) -> Capacity {
    let needs = in_project.values().map(|known| known.need);
    let largest = needs.max_by_key(|need| (need.memory_bytes, need.millicpus));
    largest.unwrap_or(Capacity {
        memory_bytes: budget.memory_bytes / 2,
        millicpus: budget.millicpus / 2,
    })
}

fn delay_s(priority: Priority, own: Option<&Known>) -> f64 {
    let longest_s = MAX_PLACE_OFFSET.as_secs_f64();
    match (priority, own) {
        (Priority::High, _) => -longest_s,
        (Priority::Low, _) => longest_s,
        (Priority::Auto, Some(known)) => (known.median_s * DELAY_FACTOR).min(longest_s),
        (Priority::Auto, None) | (Priority::Normal, _) => 0.0,
    }
}
