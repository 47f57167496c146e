//! `runlock --help`.

use std::ffi::OsString;

use clap::{Arg, CommandFactory};

use super::args::{Arguments, EXAMPLES, EXIT_CODES, VARIABLES};

/// The main help, a subcommand's help or the version.
///
/// This parses the words a second time, so that an ordinary run does not pay for writing the main help.
pub fn asked_for_by(words: &[OsString]) -> String {
    let parser = Arguments::command().override_help(main_help());
    match parser.try_get_matches_from(words) {
        Err(answer) => answer.to_string(),
        Ok(_) => String::new(),
    }
}

/// One template of clap's cannot put the subcommands between two groups of options, so there are two.
fn main_help() -> String {
    format!("{}\n{}", first_screen(), details())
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

fn details() -> String {
    let template = [
        "{all-args}",
        &section("Environment", VARIABLES),
        &section("Exit status", EXIT_CODES),
    ];
    showing_only(|option| !is_most_used(option))
        .disable_help_flag(true)
        .disable_version_flag(true)
        .mut_subcommands(|subcommand| subcommand.hide(true))
        .help_template(template.join("\n\n"))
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
    format!("{heading}:\n  {}", text.replace('\n', "\n  "))
}
