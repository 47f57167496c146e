//! `runlock man`.

use clap::CommandFactory;
use clap_mangen::roff::{Inline, Roff, bold, italic, roman};

use super::args::{Arguments, EXAMPLES, EXIT_CODES, SETTINGS_FILE, VARIABLES, public_subcommands};
use super::output;
use crate::error::Result;
use crate::sys::Context;

const SYNOPSIS: &str = "runlock [OPTIONS] -- COMMAND [ARG]...\nrunlock SUBCOMMAND [OPTIONS]";
const DESCRIPTION: &str = "\
runlock waits for a lock, runs COMMAND, and releases the lock when the command and the processes that it left \
behind have ended. Waiting calls are served in order. A call that is made inside a run does not wait for that run. \
runlock takes a lock from its holder only when it has proof that the holder is gone. With a .runlock.toml, runs go \
side by side instead, each with its own database, ports or other resources.";

pub fn print() -> Result<()> {
    output::answer(&page().doing("write the man page")?)
}

fn page() -> std::io::Result<String> {
    let mut command = Arguments::command().long_about(DESCRIPTION);
    command.build();
    let page = clap_mangen::Man::new(command.clone());
    let mut text = Vec::new();
    page.render_title(&mut text)?;
    page.render_name_section(&mut text)?;
    text.extend(verbatim("SYNOPSIS", SYNOPSIS).bytes());
    page.render_description_section(&mut text)?;
    text.extend(verbatim("EXAMPLES", EXAMPLES).bytes());
    page.render_options_section(&mut text)?;
    text.extend(subcommands(&command).bytes());
    text.extend(verbatim("THE FILE .runlock.toml", SETTINGS_FILE).bytes());
    text.extend(verbatim("ENVIRONMENT", VARIABLES).bytes());
    text.extend(verbatim("EXIT STATUS", EXIT_CODES).bytes());
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn verbatim(heading: &str, body: &str) -> String {
    let mut roff = Roff::new();
    roff.control("SH", [heading]).control("nf", []);
    for line in body.lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_roff()
}

/// Renders the subcommands as a section of the main page, because they have no pages of their own.
fn subcommands(command: &clap::Command) -> String {
    let mut roff = Roff::new();
    roff.control("SH", ["SUBCOMMANDS"]);
    for subcommand in public_subcommands(command) {
        let mut synopsis = vec![bold(subcommand.get_name())];
        for argument in subcommand.get_arguments() {
            if !argument.is_hide_set() && !is_under_options(argument, command) {
                synopsis.extend(synopsis_of(argument));
            }
        }
        let about = subcommand
            .get_about()
            .map(ToString::to_string)
            .unwrap_or_default();
        roff.control("TP", []).text(synopsis).text([roman(about)]);
    }
    roff.to_roff()
}

/// Returns whether the page's main list of options already describes `argument`. A lease's `--holder` does not count,
/// because the run's option of that name has a different meaning.
fn is_under_options(argument: &clap::Arg, run: &clap::Command) -> bool {
    let is_holder_of_lease = argument.get_id() == "holder" && argument.get_help_heading().is_none();
    !is_holder_of_lease
        && run
            .get_arguments()
            .any(|option| option.get_id() == argument.get_id())
}

fn synopsis_of(argument: &clap::Arg) -> Vec<Inline> {
    let mut synopsis = Vec::new();
    if argument.get_action().takes_values()
        && let Some([value, ..]) = argument.get_value_names()
    {
        synopsis = vec![roman(" "), italic(value.as_str())];
    }
    if let Some(flag) = argument.get_long() {
        synopsis.insert(0, roman(format!(" [--{flag}")));
        synopsis.push(roman("]"));
    }
    synopsis
}
