//! Flags, subcommands, and every word that is printed.

mod args;
mod doctor;
mod generate;
mod hints;
mod history;
mod hook;
mod lease;
mod messages;
mod narrator;
mod output;
mod progress;
mod settings;
mod settings_file;
mod status;
mod units;
mod usage;
mod values;

use std::ffi::OsString;

use self::args::{Action, CallArgs};
use self::narrator::{Narrator, Purpose};
use self::output::Verbosity;
use self::settings::{Settings, Use};
use crate::lock::{self, Result};
use crate::run::{self, Exit, Work};
use crate::sys::{descriptors, fork, signal_pipe};

/// Runs the command line and ends the process.
pub fn command_line(words: Vec<OsString>) -> ! {
    let exit = match descriptors::plug_closed_streams().inspect_err(output::error) {
        Ok(()) => usage::parse(&words).map_or_else(
            |exit| exit,
            |(action, call)| dispatch(action, &call, &words),
        ),
        Err(_) => Exit::FAILURE,
    };
    match exit {
        // All output is flushed, and libc's own tidying would only cost page faults.
        Exit::Code(code) => fork::exit_now(code),
        Exit::Signal(signal) => signal_pipe::die_by(signal),
    }
}

fn dispatch(action: Option<Action>, call: &CallArgs, words: &[OsString]) -> Exit {
    act(action, call, words).unwrap_or_else(|error| {
        output::error(&error);
        call.run
            .report
            .iter()
            .for_each(|path| run::report_failure(path, lock::Error::invalid(error.to_string())));
        Exit::FAILURE
    })
}

fn act(action: Option<Action>, call: &CallArgs, words: &[OsString]) -> Result<Exit> {
    let settings = |purpose| Settings::resolve(call, purpose);
    match action {
        None => {
            return Ok(start(
                &settings(Use::Run)?,
                &Work::Command(&call.command.words),
            ));
        }
        Some(Action::Hold(_)) => return Ok(start(&settings(Use::Hold)?, &Work::Hold)),
        Some(Action::Acquire(acquire)) => {
            return lease::acquire(&settings(Use::Lease)?, &acquire, words);
        }
        Some(Action::Doctor(_)) => return doctor::examine(call),
        Some(Action::Hook(_)) => return Ok(hook::answer()),
        Some(Action::Stop { ids, .. }) => {
            let errors = run::stop(&settings(Use::Look)?.call.lock, &ids);
            errors.iter().for_each(output::error);
            return Ok(if errors.is_empty() {
                Exit::SUCCESS
            } else {
                Exit::FAILURE
            });
        }
        Some(Action::Status {
            json, watch, ids, ..
        }) => status::show(settings(Use::Look)?, json, watch, ids),
        Some(Action::History {
            json, last, leases, ..
        }) => history::show(&settings(Use::Look)?, json, last, leases),
        Some(Action::Break { id, .. }) => {
            lock::admin::break_unknown(&settings(Use::Look)?.call.lock, id)
        }
        Some(Action::Renew { holder, ttl, .. }) => {
            lease::renew(&settings(Use::Look)?, &holder, &ttl)
        }
        Some(Action::Release { holder, .. }) => lease::release(&settings(Use::Look)?, &holder),
        Some(Action::Completions { shell, .. }) => generate::completions(shell),
        Some(Action::Man(_)) => generate::manual(),
    }?;
    Ok(Exit::SUCCESS)
}

fn start(settings: &Settings, work: &Work) -> Exit {
    if settings.verbosity > Verbosity::Quiet {
        hints::warnings(settings).iter().for_each(output::error);
    }
    let purpose = if let Work::Command(words) = work {
        Purpose::Run(&words[0])
    } else {
        Purpose::Hold
    };
    run::run(&settings.call, work, &mut Narrator::new(settings, purpose))
}
