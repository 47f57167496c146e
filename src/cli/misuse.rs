//! Explaining what is wrong with a command line.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Subcommand};

use super::args::{Action, Arguments, public_subcommands};
use crate::shell::words::quoted;
use crate::supervise::command::Program;
use crate::sys::{Stat, files};
use crate::text;

pub fn explain(error: &clap::Error, words: &[OsString]) -> String {
    let words: Vec<String> = words.iter().skip(1).map(text::decode).collect();
    if let Some(start) = start_of_command(error, &words) {
        return with_dashes(&words[..start], &words[start..]);
    }
    // Keep clap's first paragraph, which states the error. Of its tips, only the suggestion of a similar name is useful
    // here.
    let rendered = error.to_string();
    let paragraph = rendered.split("\n\n").next().unwrap_or_default();
    let complaint = paragraph
        .trim_start_matches("error: ")
        .trim_end()
        .replace("\n  ", " ");
    match error.get(ContextKind::SuggestedArg) {
        Some(similar) => format!("{complaint}; did you mean {similar}?"),
        None => complaint,
    }
}

/// Returns the index at which the command begins, if the error was caused by a missing `--`.
fn start_of_command(error: &clap::Error, words: &[String]) -> Option<usize> {
    let context = match error.kind() {
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        _ => return None,
    };
    let ContextValue::String(stray) = error.get(context)? else {
        return None;
    };
    let start = words.iter().position(|word| word == stray)?;
    let follows_subcommand = words[..start]
        .iter()
        .any(|word| Action::has_subcommand(word));
    if stray.starts_with('-') || follows_subcommand {
        return None;
    }
    Some(start)
}

/// Shows how to correct a command line that lacks its `--`, or that is written as for flock(1).
fn with_dashes(options: &[String], rest: &[String]) -> String {
    let line = |middle: &[&str], command: &[String]| {
        let middle: Vec<String> = middle.iter().map(ToString::to_string).collect();
        quoted(&[&["runlock".to_owned()], options, &middle, command].concat())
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
    let is_program = if word.contains('/') {
        files::is_regular(path) && files::is_executable(path)
    } else {
        Program::find(&[word.into()]).is_ok()
    };
    !is_program && (Stat::at(path).is_ok() || word.contains("lock"))
}

fn similar_subcommand(word: &str) -> Option<String> {
    // Parse with only the subcommands, because clap suggests a subcommand only where no argument is allowed.
    let only_subcommands = Action::augment_subcommands(clap::Command::new("runlock"));
    let error = only_subcommands
        .try_get_matches_from(["runlock", word])
        .err()?;
    match error.get(ContextKind::SuggestedSubcommand)? {
        ContextValue::Strings(names) if Program::find(&[word.into()]).is_err() => {
            let command = Arguments::command();
            let is_public =
                |name: &&String| public_subcommands(&command).any(|it| it.get_name() == *name);
            names.iter().rfind(is_public).cloned()
        }
        _ => None,
    }
}

/// Finds the `--report` of a command line that did not parse. The search ends at the first word that may start the
/// wrapped command, so that a file named by that command's own `--report` is not overwritten.
pub fn report_path(words: &[OsString]) -> Option<&Path> {
    let mut parser = Arguments::command();
    parser.build();
    let mut words = words.iter().skip(1);
    let mut found = None;
    while let Some(word) = words.next().and_then(|word| word.to_str()) {
        if word == "hold" {
            continue;
        }
        if word == "--" || !word.starts_with('-') {
            break;
        }
        let takes_value = parser
            .get_arguments()
            .any(|option| wants_value_after(word, option));
        let value = if takes_value { words.next() } else { None };
        if word == "--report" {
            let path = value.filter(|path| !path.as_encoded_bytes().starts_with(b"-"));
            found = path.map(Path::new);
        } else if let Some(path) = word.strip_prefix("--report=") {
            found = Some(Path::new(path));
        }
    }
    found
}

fn wants_value_after(word: &str, option: &clap::Arg) -> bool {
    let is_named = match word.strip_prefix("--") {
        Some(long) => {
            option.get_long() == Some(long)
                || option.get_all_aliases().unwrap_or_default().contains(&long)
        }
        None => option
            .get_short()
            .is_some_and(|short| word.ends_with(short)),
    };
    is_named && option.get_action().takes_values()
}
