//! Flags, subcommands, and every word that is printed.

mod args;
mod doctor;
mod generate;
mod hints;
mod history;
mod hold;
mod hook;
mod lease;
mod messages;
mod narrator;
mod output;
mod progress;
mod settings;
mod stats;
mod status;
mod units;
mod usage;
mod values;

use std::ffi::OsString;

use self::args::{Action, CallArgs};
use self::narrator::{Narrator, Purpose};
use self::settings::{Settings, Use};
use self::status::Form;
use crate::lock::{self, Result};
use crate::run::{self, Exit, Suite};
use crate::sys::{descriptors, fork, signal_pipe};

/// Runs the command line and ends the process.
pub fn command_line(words: Vec<OsString>) -> ! {
    let exit = match descriptors::plug_closed_streams().inspect_err(output::error) {
        Ok(()) => match usage::parse(&words) {
            Ok((action, call)) => dispatch(action, &call, &words),
            Err(exit) => exit,
        },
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
        if let Some(path) = &call.run.report {
            run::report_failure(path, error);
        }
        Exit::FAILURE
    })
}

fn act(action: Option<Action>, call: &CallArgs, words: &[OsString]) -> Result<Exit> {
    let settings = |purpose| Settings::resolve(call, purpose);
    match action {
        None => {
            let words = &call.command.words;
            return Ok(start(
                &settings(Use::Run)?,
                &Suite::Child(words.clone()),
                Purpose::Run(&words[0]),
            ));
        }
        Some(Action::Hold(args)) => {
            let mut settings = settings(Use::Hold)?;
            let suite = hold::suite(&args, &mut settings.call)?;
            return Ok(start(&settings, &suite, Purpose::Hold));
        }
        Some(Action::Acquire(acquire)) => {
            return lease::acquire(&settings(Use::Lease)?, &acquire, words);
        }
        Some(Action::Doctor(_)) => return doctor::examine(call),
        Some(Action::Hook(_)) => return Ok(hook::answer()),
        Some(Action::Stop { ids, .. }) => {
            let errors = run::stop(&settings(Use::Look)?.call.lock, &ids);
            for error in &errors {
                output::error(error);
            }
            return Ok(if errors.is_empty() {
                Exit::SUCCESS
            } else {
                Exit::FAILURE
            });
        }
        Some(Action::Status {
            json, watch, ids, ..
        }) => {
            let form = match (ids, json) {
                (true, _) => Form::Ids,
                (_, true) => Form::Json,
                _ => Form::Table,
            };
            status::show(settings(Use::Look)?, form, watch)
        }
        Some(Action::History { args, .. }) => history::show(&settings(Use::Look)?, &args),
        Some(Action::Stats { json, since, .. }) => stats::show(&settings(Use::Look)?, json, since),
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

fn start(settings: &Settings, suite: &Suite, purpose: Purpose) -> Exit {
    for warning in hints::warnings(settings) {
        settings.verbosity.say(warning);
    }
    run::run(&settings.call, suite, &mut Narrator::new(settings, purpose))
}
