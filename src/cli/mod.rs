//! Flags, subcommands, and every word that is printed.

mod args;
mod completions;
mod doctor;
mod help;
mod hints;
mod history;
mod hold;
mod hook;
mod lease;
mod manual;
mod messages;
mod misuse;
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
use crate::record::Id;
use crate::run::{self, Exit, Suite};
use crate::sys::{descriptors, fork, signal_pipe};

/// Runs the command line and ends the process.
pub fn command_line(words: Vec<OsString>) -> ! {
    match parse_and_act(&words) {
        // All output is flushed, and libc's own tidying would only cost page faults.
        Exit::Code(code) => fork::exit_now(code),
        Exit::Signal(signal) => signal_pipe::die_by(signal),
    }
}

fn parse_and_act(words: &[OsString]) -> Exit {
    if let Err(error) = descriptors::plug_closed_streams() {
        output::error(&error);
        return Exit::FAILURE;
    }
    let (action, call) = match usage::parse(words) {
        Ok(parsed) => parsed,
        Err(exit) => return exit,
    };
    let done = match action {
        None => run_command(&call),
        Some(action) => act(action, &call, words),
    };
    done.unwrap_or_else(|error| {
        output::error(&error);
        if let Some(path) = &call.run.report {
            run::report_failure(path, error);
        }
        Exit::FAILURE
    })
}

fn run_command(call: &CallArgs) -> Result<Exit> {
    let settings = Settings::resolve(call, Use::Run)?;
    let words = &call.command.words;
    Ok(start(
        &settings,
        &Suite::Child(words.clone()),
        Purpose::Run(&words[0]),
    ))
}

fn act(action: Action, call: &CallArgs, words: &[OsString]) -> Result<Exit> {
    let settings = || Settings::resolve(call, Use::Look);
    match action {
        Action::Hold(args) => {
            let mut settings = Settings::resolve(call, Use::Hold)?;
            let suite = hold::suite(&args, &mut settings.call)?;
            return Ok(start(&settings, &suite, Purpose::Hold));
        }
        Action::Acquire(args) => {
            return lease::acquire(&Settings::resolve(call, Use::Lease)?, &args, words);
        }
        Action::Doctor(_) => return doctor::examine(call),
        Action::Hook(_) => return Ok(hook::answer()),
        Action::Stop { ids, .. } => return Ok(stop(&settings()?, &ids)),
        Action::Status {
            json, watch, ids, ..
        } => status::show(settings()?, Form::new(json, ids), watch)?,
        Action::History { args, .. } => history::show(&settings()?, &args)?,
        Action::Stats { json, since, .. } => stats::show(&settings()?, json, since)?,
        Action::Break { id, .. } => lock::admin::break_unknown(&settings()?.call.lock, id)?,
        Action::Renew { holder, ttl, .. } => lease::renew(&settings()?, &holder, &ttl)?,
        Action::Release { holder, .. } => lease::release(&settings()?, &holder)?,
        Action::Completions { shell, .. } => completions::print(shell)?,
        Action::Man(_) => manual::print()?,
    }
    Ok(Exit::SUCCESS)
}

fn stop(settings: &Settings, ids: &[Id]) -> Exit {
    let errors = run::stop(&settings.call.lock, ids);
    for error in &errors {
        output::error(error);
    }
    if errors.is_empty() {
        Exit::SUCCESS
    } else {
        Exit::FAILURE
    }
}

fn start(settings: &Settings, suite: &Suite, purpose: Purpose) -> Exit {
    for warning in hints::warnings(settings) {
        settings.verbosity.say(warning);
    }
    run::run(&settings.call, suite, &mut Narrator::new(settings, purpose))
}
