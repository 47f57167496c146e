//! A test runner that locks by itself cannot know whether it was started under the prefix, or with which options.

use super::options::{Call, Sharing};
use super::suite::Suite;
use crate::lock::{self, Result};
use crate::record::{EndingRules, Grant, Leftovers, Limit};

/// Inside a run on the same project, the call asks for that run's lock, and leaves all limits to it.
pub fn join_outer_run(call: &mut Call, suite: &Suite) -> Result<()> {
    let Some(outer) = lock::run_around(&call.lock, &call.workplace)? else {
        return Ok(());
    };
    call.lock.target.borrowed = Some(outer.terms);
    call.lock.limit = Limit::Exclusive;
    // A lease has no limits to leave anything to.
    let Some(Grant::Run { command, .. }) = outer.record.grant else {
        return Ok(());
    };
    call.sharing = Sharing::default();
    call.lock.provisions.workers = None;
    call.run.time_limit = None;
    call.run.idle_limit = None;
    call.run.ending = outer.record.header.ending;
    // The two runs end in the same instant, and one is enough to see to the leftovers.
    if suite
        .held_parent()
        .is_some_and(|parent| parent.process == command)
    {
        call.run.ending = EndingRules::new(call.run.ending.grace(), Leftovers::Keep);
    }
    Ok(())
}
