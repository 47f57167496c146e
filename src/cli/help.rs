//! The help: `runlock -h` fits a screen of 24 lines, and `runlock --help` has everything.

use std::ffi::OsString;

use clap::{Arg, CommandFactory};

use super::args::{Arguments, EXAMPLES, EXIT_CODES, SETTINGS_FILE, VARIABLES};

const ON_ONE_SCREEN: [&str; 6] = ["name", "wait", "nonblock", "time-limit", "port", "fresh"];

/// Returns the text that `words` ask for: the main help, a subcommand's help or the version.
///
/// This parses the words a second time, so that an ordinary run does not pay for writing the main help.
pub fn asked_for_by(words: &[OsString]) -> String {
    let wants_all = words
        .iter()
        .take_while(|word| *word != "--")
        .any(|word| word == "--help");
    let parser = Arguments::command().override_help(if wants_all {
        whole_help()
    } else {
        one_screen()
    });
    match parser.try_get_matches_from(words) {
        Err(answer) => answer.to_string(),
        Ok(_) => String::new(),
    }
}

fn one_screen() -> String {
    let template = [
        "{about}",
        &section("Examples", EXAMPLES),
        "Usage: runlock [OPTIONS] -- COMMAND [ARG]...",
        "Options:\n{options}",
        "`runlock --help` describes every option and subcommand, and .runlock.toml.",
    ];
    let command = showing_only(|option| ON_ONE_SCREEN.iter().any(|name| option.get_id() == name))
        .mut_args(|option| option.help_heading(None));
    command
        .disable_help_flag(true)
        .disable_version_flag(true)
        .help_template(template.join("\n\n"))
        .render_help()
        .to_string()
}

/// Renders the full help from two templates, because one clap template cannot put the subcommands between two groups of
/// options.
fn whole_help() -> String {
    // Add the sections after rendering, because clap would read their braces as placeholders.
    [
        first_screen(),
        section("The file .runlock.toml", SETTINGS_FILE),
        other_options(),
        section("Environment", VARIABLES),
        section("Exit status", EXIT_CODES),
    ]
    .map(|part| part.trim_end().to_owned() + "\n")
    .join("\n")
}

fn first_screen() -> String {
    let template = [
        "{about}",
        &section("Examples", EXAMPLES),
        "{usage-heading} {usage}",
        "Options:\n{options}",
        "Subcommands:\n{subcommands}",
    ];
    showing_only(is_most_used)
        .help_template(template.join("\n\n"))
        .render_help()
        .to_string()
}

fn other_options() -> String {
    showing_only(|option| !is_most_used(option))
        .disable_help_flag(true)
        .disable_version_flag(true)
        .mut_subcommands(|subcommand| subcommand.hide(true))
        .help_template("{all-args}")
        .render_help()
        .to_string()
}

fn is_most_used(option: &Arg) -> bool {
    option.get_help_heading().is_none()
}

fn showing_only(is_shown: impl Fn(&Arg) -> bool) -> clap::Command {
    Arguments::command().mut_args(|option| {
        if is_shown(&option) {
            option
        } else {
            option.hide(true)
        }
    })
}

fn section(heading: &str, text: &str) -> String {
    let indent = |line: &str| format!("\n  {line}").trim_end_matches(' ').to_owned();
    format!("{heading}:{}", text.lines().map(indent).collect::<String>())
}
