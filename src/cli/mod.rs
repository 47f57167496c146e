//! The command line: its options, its subcommands, and all the text that runlock prints.

pub mod args;
mod completions;
mod databases;
mod doctor;
mod help;
mod hints;
mod history;
mod hold;
mod hook;
mod init;
mod lease;
mod manual;
pub mod messages;
mod misuse;
pub mod output;
mod pressure;
mod progress;
mod reporter;
mod runner_query;
mod scripts;
mod stats;
mod status;
mod units;
mod usage;

use std::ffi::OsString;

use self::args::Action;
use self::reporter::{Purpose, Reporter};
use self::status::Form;
use crate::error::Result;
use crate::history::recorder;
use crate::lock;
use crate::record::Id;
use crate::resources::postgres;
use crate::run::stop;
use crate::run::wrapper;
use crate::settings::CallKind;
use crate::settings::Settings;
use crate::settings::flags::CallArgs;
use crate::supervise::exit::Exit;
use crate::supervise::kind::JobKind;
use crate::sys::{descriptors, fork, sentinel, signal_pipe};

/// Runs the command line and ends the process.
pub fn command_line(words: Vec<OsString>) -> ! {
    sentinel::serve_if_parent(&words);
    lock::server::serve_if_link(&words);
    postgres::link::serve_if_link(&words);
    let exit = parse_and_act(&words);
    hold::end_script_if_refused(&words, exit);
    match exit {
        // Skip libc's clean-up, which would only cost page faults, because all output has been flushed.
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
            recorder::report_failure(path, error);
        }
        Exit::FAILURE
    })
}

fn run_command(call: &CallArgs) -> Result<Exit> {
    let words = &call.command.words;
    let settings = Settings::resolve(call, CallKind::Run, words)?;
    Ok(start(
        &settings,
        &JobKind::Command(words.clone()),
        Purpose::Run(&words[0]),
    ))
}

fn act(action: Action, call: &CallArgs, words: &[OsString]) -> Result<Exit> {
    let settings = || Settings::resolve(call, CallKind::Look, &[]);
    match action {
        Action::Hold(args) if args.query.is_asked() => runner_query::answer(&args.query, call)?,
        Action::Hold(args) => return hold::hold(&args, call),
        Action::Acquire(args) => {
            return lease::acquire(
                &Settings::resolve(call, CallKind::Lease, &[])?,
                &args,
                words,
            );
        }
        Action::Doctor(_) => return doctor::examine(call),
        Action::Hook(_) => return Ok(hook::answer()),
        Action::Stop { ids, .. } => return Ok(stop(&settings()?, &ids)),
        Action::Status {
            json, watch, ids, ..
        } => {
            let settings = settings()?;
            settings.refuse_undefined_resources(call)?;
            status::show(settings, Form::new(json, ids), watch)?;
        }
        Action::History { args, .. } => history::show(&settings()?, &args)?,
        Action::Stats { json, since, .. } => stats::show(&settings()?, json, since)?,
        Action::Break { id, .. } => lock::admin::break_unknown(&settings()?.call.lock, id)?,
        Action::Renew { holder, ttl, .. } => lease::renew(&settings()?, &holder, &ttl)?,
        Action::Release { holder, .. } => lease::release(&settings()?, &holder)?,
        Action::Completions { shell, .. } => completions::print(shell)?,
        Action::Init(_) => init::init(&settings()?)?,
        Action::Clean(_) => databases::clean(&settings()?)?,
        Action::Worker(args) => databases::worker(&args)?,
        Action::Man(_) => manual::print()?,
    }
    Ok(Exit::SUCCESS)
}

fn stop(settings: &Settings, ids: &[Id]) -> Exit {
    let reporter = Reporter::new(settings, Purpose::Lease);
    let errors = stop::stop(&settings.call.lock, ids, &reporter);
    for error in &errors {
        output::error(error);
    }
    if errors.is_empty() {
        Exit::SUCCESS
    } else {
        Exit::FAILURE
    }
}

fn start(settings: &Settings, kind: &JobKind, purpose: Purpose) -> Exit {
    for warning in hints::warnings(settings) {
        settings.verbosity.say(warning);
    }
    wrapper::run(&settings.call, kind, &Reporter::new(settings, purpose))
}
