//! What is left of a run whose wrapper, keeper and command have all died.

use super::{Grant, Id, Record};
use crate::sys::{self, Life, Pid, ProcessInfo, process};

pub const RUN_VARIABLE: &str = "RUNLOCK_RUN";

/// The entry in a process's environment that marks it as the run's.
pub fn run_mark(run: Id) -> String {
    format!("{RUN_VARIABLE}={run}")
}

/// The marked processes in the run's session, and all that hangs below them. The other marked ones are daemons.
///
/// A run that has closed has seen to its own leftovers, and an older release put no session on record.
pub(super) fn find(record: &Record) -> sys::Result<Vec<ProcessInfo>> {
    let (
        Some(Grant::Run {
            keeper, command, ..
        }),
        Some(session),
        false,
    ) = (&record.grant, record.header.session, record.is_closing)
    else {
        return Ok(Vec::new());
    };
    let mut members = process::marked(&run_mark(record.header.id), keeper.start)?;
    members.retain(|it| it.session.as_raw() == session || it.session == command.pid);
    if members.is_empty() {
        return Ok(members);
    }
    // A script that is left over may itself be the next caller.
    let callers = process::ancestors()?;
    let is_caller =
        |it: &ProcessInfo| it.process.pid == Pid::this() || callers.contains(&it.process);
    members.retain(|it| !is_caller(it));
    let mut found = process::with_descendants(members)?;
    found.retain(|it| !it.is_keeper && it.life != Life::Ended);
    Ok(found)
}
