//! Parsing the command line.

use std::ffi::OsString;

use clap::Parser;

use super::args::{Action, Arguments};
use super::{help, misuse, output};
use crate::error::Error;
use crate::history::recorder;
use crate::settings::flags::CallArgs;
use crate::supervise::exit::Exit;

const RIGHT_FORM: &str =
    "give a command after `--`, as in `runlock -- pytest -x`, or see `runlock --help`";

/// Parses the command line. After a usage error, or a request for help or the version, this prints the text and returns
/// how to exit.
pub fn parse(words: &[OsString]) -> Result<(Option<Action>, CallArgs), Exit> {
    let parsed = match Arguments::try_parse_from(words) {
        Ok(arguments) => checked(arguments).map_err(String::from),
        Err(error) if error.use_stderr() => Err(misuse::explain(&error, words)),
        Err(_help_or_version) => return Err(print_help(words)),
    };
    parsed.map_err(|problem| {
        output::error(&problem);
        if let Some(path) = misuse::report_path(words) {
            recorder::report_failure(path, Error::invalid(problem));
        }
        Exit::FAILURE
    })
}

/// Joins the options before a subcommand with those after it.
fn checked(arguments: Arguments) -> Result<(Option<Action>, CallArgs), &'static str> {
    let mut call = arguments.call;
    let Some(mut action) = arguments.action else {
        if call.command.words.is_empty() {
            return Err(RIGHT_FORM);
        }
        return Ok((None, call));
    };
    let before = std::mem::take(&mut call.common);
    if call != CallArgs::default() {
        return Err(
            "put a subcommand's options after its name; to run a program that has the same name, put `--` before it",
        );
    }
    let mut call = action.take_call();
    call.common = before.followed_by(call.common);
    Ok((Some(action), call))
}

fn print_help(words: &[OsString]) -> Exit {
    match output::answer(&help::asked_for_by(words)) {
        Ok(()) => Exit::SUCCESS,
        Err(error) => {
            output::error(&error);
            Exit::FAILURE
        }
    }
}
