//! Adjusts the hold of a test runner that takes the lock itself while it is already inside a run on the same project.

use super::options::Call;
use crate::capacity::Sharing;
use crate::record::{Grant, Leftovers, Record, StopRules};
use crate::sys::Process;

/// Removes the call's own limits, capacity needs and workers, because those of the outer run already apply.
pub fn leave_limits_to(outer: &Record, call: &mut Call, parent: Process) {
    // If the outer holder is a lease, it enforces no limits, so the call keeps its own.
    let Some(Grant::Run { command, .. }) = outer.grant else {
        return;
    };
    call.sharing = Sharing::default();
    call.resource_request.workers = None;
    call.run.time_limit = None;
    call.run.idle_limit = None;
    call.run.memory_limit = None;
    call.run.stop_rules = outer.header.stop_rules;
    // If the test runner is the outer run's command, both runs end at the same instant. Let the outer run alone deal
    // with leftover processes.
    if parent == command {
        call.run.stop_rules = StopRules::new(call.run.stop_rules.grace(), Leftovers::Keep);
    }
}
