//! A test runner that locks by itself, inside a run on the same project.

use super::options::Call;
use crate::capacity::Sharing;
use crate::record::{Grant, Leftovers, Record, StopRules};
use crate::sys::Process;

pub fn leave_limits_to(outer: &Record, call: &mut Call, parent: Process) {
    // A lease has no limits to leave anything to.
    let Some(Grant::Run { command, .. }) = outer.grant else {
        return;
    };
    call.sharing = Sharing::default();
    call.resource_request.workers = None;
    call.run.time_limit = None;
    call.run.idle_limit = None;
    call.run.memory_limit = None;
    call.run.stop_rules = outer.header.stop_rules;
    // The two runs end in the same instant, and one is enough to see to the leftovers.
    if parent == command {
        call.run.stop_rules = StopRules::new(call.run.stop_rules.grace(), Leftovers::Keep);
    }
}
