//! Flags, subcommands, and every word that is printed.

mod args;
mod exit;
mod generate;
mod history;
mod lease;
mod output;
mod run;
mod settings;
mod status;
mod usage;
mod values;
mod waiting;
mod words;

use std::ffi::OsString;

use self::args::{Action, Arguments, Which};
use self::exit::Exit;
use self::output::Voice;
use crate::lock::{self, Result};
use crate::suite;
use crate::sys::{descriptors, signals, spawn};

/// Runs the command line and ends the process.
pub fn command_line(words: Vec<OsString>) -> ! {
    descriptors::plug_closed_streams();
    let exit = match usage::parse(&words) {
        Ok(arguments) => dispatch(&arguments, &words),
        Err(exit) => exit,
    };
    match exit {
        // All output is flushed, and libc's own tidying would only cost page faults.
        Exit::Code(code) => spawn::exit_now(code),
        Exit::Signal(number) => signals::die_by(number),
    }
}

fn dispatch(Arguments { action, flags }: &Arguments, words: &[OsString]) -> Exit {
    let voice = Voice::new(flags.quiet, flags.verbose);
    let Some(action) = action else { return run::run(flags, voice) };
    act(action, &flags.which, words, voice).unwrap_or_else(|error| {
        output::error(&error);
        Exit::FAILURE
    })
}

fn act(action: &Action, which: &Which, words: &[OsString], voice: Voice) -> Result<Exit> {
    let lock = settings::lock(which);
    match action {
        Action::Status { json, watch } => status::show(&lock, &settings::place_options(which), *json, *watch),
        Action::History { json } => history::show(&lock, *json),
        Action::Stop { id } => suite::stop(&lock, *id),
        Action::Break { id } => lock::admin::break_unknown(&lock, *id),
        Action::Acquire(acquire) => return lease::acquire(acquire, which, words, voice),
        Action::Renew { holder, ttl } => lease::renew(&lock, holder, ttl),
        Action::Release { holder } => lease::release(&lock, holder, voice),
        Action::Completions { shell } => generate::completions(*shell),
        Action::Man => generate::manual(),
    }?;
    Ok(Exit::SUCCESS)
}
