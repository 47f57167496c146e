//! `runlock hold`.

use std::io::stdout;

use super::args::HoldArgs;
use super::output;
use super::reporter::Purpose;
use crate::error::{Error, Result};
use crate::hold::parent::HoldParent;
use crate::hold::protocol;
use crate::hold::protocol::GrantForm;
use crate::run::outer_run;
use crate::settings::flags::CallArgs;
use crate::settings::resource::ResourceTable;
use crate::settings::{CallKind, Settings};
use crate::supervise::exit::Exit;
use crate::supervise::kind::JobKind;
use crate::supervise::parent::Parent;
use crate::sys::{Pid, descriptors};

pub fn hold(args: &HoldArgs, call: &CallArgs) -> Result<Exit> {
    let mut parent = parent(args)?;
    let mut settings = Settings::resolve(call, CallKind::Hold, parent.words())?;
    if settings.needs_nothing {
        protocol::send_no_lock_needed();
        return Ok(Exit::SUCCESS);
    }
    if settings.resources.iter().any(ResourceTable::has_variables) && descriptors::is_null(stdout())
    {
        return Err(Error::invalid(
            "the output of `runlock hold` goes to /dev/null, so the script would run without its resources' \
             variables; write: eval \"$(runlock hold --for $$ --shell || echo exit 125)\"",
        ));
    }
    if let Some(outer) = &settings.outer {
        outer_run::leave_limits_to(&outer.innermost, &mut settings.call, parent.info().process);
    }
    parent.form = match call.runner.tests_in {
        Some(_) => GrantForm::ForRunner {
            guarded: settings.variables_of_resources(),
        },
        None if args.shell => GrantForm::Shell,
        None => GrantForm::Json,
    };
    let purpose = Purpose::Hold {
        is_for_runner: call.runner.tests_in.is_some(),
    };
    Ok(super::start(
        &settings,
        &JobKind::Parent(Box::new(parent)),
        purpose,
    ))
}

/// Finds the process on whose behalf the lock is held.
fn parent(args: &HoldArgs) -> Result<HoldParent> {
    let Some(ancestor) = args.ancestor else {
        return HoldParent::direct();
    };
    let adapter = &args.adapter;
    let companions: Vec<Pid> = adapter
        .companion
        .iter()
        .copied()
        .map(Pid::from_raw)
        .collect();
    let parent = HoldParent::ancestor(Pid::from_raw(ancestor), adapter.orders_fd)?;
    Ok(parent
        .with_companions(&companions)?
        .with_words(&adapter.word))
}

/// Prints an `exit` command if `hold --shell` has failed, even if its options did not parse. `eval` returns the status
/// of the text that it is given, so the script would otherwise continue without the lock.
pub fn end_script_if_refused(words: &[std::ffi::OsString], exit: Exit) {
    let has = |wanted: &str| {
        words
            .iter()
            .take_while(|word| *word != "--")
            .any(|word| word == wanted)
    };
    if exit.code() != 0 && has("hold") && has("--shell") {
        // Ignore a failed write, because without a reader there is no script to end.
        let _ = output::answer(&format!("exit {}\n", exit.code()));
    }
}
