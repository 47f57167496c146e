//! Parsing the command line, and explaining what is wrong with one.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use super::args::{Action, Arguments, CallArgs, CommandArgs, EXAMPLES, EXIT_CODES, VARIABLES};
use super::{messages, output};
use crate::lock::Error;
use crate::record::text;
use crate::run::{self, Exit, Program};
use crate::sys::{Stat, files};

const RIGHT_FORM: &str =
    "give a command after `--`, as in `runlock -- pytest -x`, or see `runlock --help`";

/// `runlock -- COMMAND` needs no parser, and building one would be a tenth of its cost.
fn bare_run(words: &[OsString]) -> Option<CallArgs> {
    let [_, dashes, command @ ..] = words else {
        return None;
    };
    let command = CommandArgs {
        words: command.to_vec(),
        ..CommandArgs::default()
    };
    (dashes == "--" && !command.words.is_empty()).then(|| CallArgs {
        command,
        ..CallArgs::default()
    })
}

/// If there is nothing more to do, this says why and returns how to exit.
pub fn parse(words: &[OsString]) -> Result<(Option<Action>, CallArgs), Exit> {
    if let Some(call) = bare_run(words) {
        return Ok((None, call));
    }
    let problem = match Arguments::try_parse_from(words) {
        Ok(Arguments { action: None, call }) if call.command.words.is_empty() => {
            RIGHT_FORM.to_owned()
        }
        Ok(Arguments { action: None, call }) => return Ok((None, call)),
        Ok(Arguments {
            action: Some(mut action),
            mut call,
        }) => {
            let before = std::mem::take(&mut call.common);
            let after = action.take_call();
            if call == CallArgs::default() {
                return Ok((
                    Some(action),
                    CallArgs {
                        common: before.followed_by(after.common),
                        ..after
                    },
                ));
            }
            "a subcommand's options go after its name; to run a command of that name, put `--` before it"
                .into()
        }
        Err(error) if !error.use_stderr() => {
            let printed = output::answer(&help(&error.to_string())).inspect_err(output::error);
            return Err(if printed.is_ok() {
                Exit::SUCCESS
            } else {
                Exit::FAILURE
            });
        }
        Err(error) => explain(&error, words),
    };
    output::error(&problem);
    if let Some(path) = report_path(words) {
        run::report_failure(path, Error::invalid(problem));
    }
    Err(Exit::FAILURE)
}

/// Puts examples and the most used options first in the main help. Any other text is left as it is.
fn help(rendered: &str) -> String {
    let paragraphs: Vec<&str> = rendered.trim_end().split("\n\n").collect();
    let [about, usage, subcommands, most_used, groups @ ..] = &paragraphs[..] else {
        return rendered.to_owned();
    };
    if !subcommands.starts_with("Subcommands:") {
        return rendered.to_owned();
    }
    let section =
        |heading: &str, text: &str| format!("{heading}:\n  {}", text.replace('\n', "\n  "));
    let examples = section("Examples", EXAMPLES);
    let groups = groups.join("\n\n");
    let variables = section("Environment", VARIABLES);
    let exit_codes = section("Exit status", EXIT_CODES);
    [
        *about,
        &examples,
        usage,
        most_used,
        subcommands,
        &groups,
        &variables,
        &exit_codes,
    ]
    .join("\n\n")
        + "\n"
}

fn explain(error: &clap::Error, words: &[OsString]) -> String {
    let stray = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg]
        .into_iter()
        .find_map(|kind| error.get(kind));
    let is_subcommand = |word: &String| Action::has_subcommand(word);
    let words: Vec<String> = words.iter().skip(1).map(text::decode).collect();
    if let (
        ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument,
        Some(ContextValue::String(stray)),
    ) = (error.kind(), stray)
        && !stray.starts_with('-')
        && let Some(start) = words.iter().position(|word| word == stray)
        && !words[..start].iter().any(is_subcommand)
    {
        return with_dashes(&words[..start], &words[start..]);
    }
    // Clap's first paragraph is the complaint. Of its tips, only a similar name is of use here.
    let rendered = error.to_string();
    let complaint = rendered
        .split("\n\n")
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ");
    let tip = error
        .get(ContextKind::SuggestedArg)
        .map(|similar| format!("; did you mean {similar}?"));
    complaint
        .split("\n  ")
        .collect::<Vec<_>>()
        .join(" ")
        .trim_end()
        .to_owned()
        + &tip.unwrap_or_default()
}

/// The right form of a command line that lacks its `--`, or that has flock(1)'s form.
fn with_dashes(options: &[String], rest: &[String]) -> String {
    let line = |middle: &[&str], command: &[String]| {
        let middle: Vec<String> = middle.iter().map(ToString::to_string).collect();
        messages::command(&[&["runlock".to_owned()], options, &middle, command].concat())
    };
    match rest {
        [file, next, command @ ..] if is_lock_file(file) => {
            let right = match next.as_str() {
                "--" => line(&["--lock-file", file, "--"], command),
                "-c" | "--command" => line(&["--lock-file", file, "--", "sh", "-c"], command),
                _ => line(&["--lock-file", file, "--"], &rest[1..]),
            };
            format!("to lock a file as flock(1) does, write: {right}")
        }
        _ => {
            let or_else = similar_subcommand(&rest[0])
                .map(|name| format!(" (or did you mean `runlock {name}`?)"));
            format!(
                "put `--` before the command: {}{}",
                line(&["--"], rest),
                or_else.unwrap_or_default()
            )
        }
    }
}

fn is_lock_file(word: &str) -> bool {
    let path = Path::new(word);
    let is_program = match word.contains('/') {
        true => files::is_regular(path) && files::is_executable(path),
        false => Program::find(&[word.into()]).is_ok(),
    };
    !is_program && (Stat::at(path).is_ok() || word.contains("lock"))
}

fn similar_subcommand(word: &str) -> Option<String> {
    // Clap suggests one only where no argument could stand.
    let only_subcommands = Action::augment_subcommands(clap::Command::new("runlock"));
    match only_subcommands
        .try_get_matches_from(["runlock", word])
        .err()?
        .get(ContextKind::SuggestedSubcommand)?
    {
        ContextValue::Strings(names) if Program::find(&[word.into()]).is_err() => {
            names.last().cloned()
        }
        _ => None,
    }
}

/// The `--report` of a command line that did not parse. The search ends at the first word that may be the start of
/// a command, whose own `--report` must not be overwritten.
fn report_path(words: &[OsString]) -> Option<&Path> {
    let mut parser = Arguments::command();
    parser.build();
    let takes_value = |word: &str| {
        parser
            .get_arguments()
            .filter(|option| option.get_action().takes_values())
            .any(|option| match word.strip_prefix("--") {
                Some(long) => {
                    option.get_long() == Some(long)
                        || option
                            .get_all_aliases()
                            .is_some_and(|aliases| aliases.contains(&long))
                }
                None => option
                    .get_short()
                    .is_some_and(|short| word.ends_with(short)),
            })
    };
    let mut words = words.iter().skip(1);
    let mut found = None;
    while let Some(word) = words
        .next()
        .and_then(|word| word.to_str())
        .filter(|&word| word != "--" && (word.starts_with('-') || word == "hold"))
    {
        let value = if word != "hold" && takes_value(word) {
            words.next()
        } else {
            None
        };
        if word == "--report" {
            found = value
                .filter(|path| !path.as_encoded_bytes().starts_with(b"-"))
                .map(Path::new);
        }
        found = word.strip_prefix("--report=").map(Path::new).or(found);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_for_a_bare_run_equals_the_parser() {
        for command in [
            &["pytest"][..],
            &["status", "--json"],
            &["--", "-n", "", "--help"],
        ] {
            let words: Vec<OsString> = ["runlock", "--"]
                .iter()
                .chain(command)
                .map(OsString::from)
                .collect();
            let parsed = Arguments::try_parse_from(&words).unwrap();
            assert!(parsed.action.is_none());
            assert_eq!(bare_run(&words), Some(parsed.call));
        }
    }
}
