//! `runlock completions` and `runlock man`.

use clap::CommandFactory;
use clap_mangen::roff::{Roff, bold, italic, roman};

use super::args::{Arguments, EXAMPLES, EXIT_CODES, Shell, VARIABLES};
use super::output;
use crate::lock::Result;
use crate::sys::Context;

const DESCRIPTION: &str = "\
runlock waits its turn for a lock, runs COMMAND as if no wrapper were there, and hands the lock on when the \
command and the processes that it left behind are gone. Waiters are served in order. A call inside a run does \
not wait for that run. A holder is taken over only on proof that it is gone.";

/// Clap's script for runlock's own words, inside one that hands what follows `--` to that command's completion.
pub fn completions(shell: Shell) -> Result<()> {
    let (generator, frame) = match shell {
        Shell::Bash => (
            clap_complete::Shell::Bash,
            include_str!("completions/runlock.bash"),
        ),
        Shell::Zsh => (
            clap_complete::Shell::Zsh,
            include_str!("completions/runlock.zsh"),
        ),
        Shell::Fish => (
            clap_complete::Shell::Fish,
            include_str!("completions/runlock.fish"),
        ),
    };
    let mut script = Vec::new();
    clap_complete::generate(generator, &mut Arguments::command(), "runlock", &mut script);
    let script = String::from_utf8_lossy(&script);
    let own = match shell {
        Shell::Bash => script.into_owned(),
        // Without the lines that register it, and without the command, where zsh would expect a subcommand.
        Shell::Zsh => {
            let functions = script
                .split("\nif [ \"$funcstack[1]\"")
                .next()
                .unwrap_or_default();
            let lines = functions
                .lines()
                .filter(|line| !line.starts_with("#compdef") && !line.starts_with("'::command"));
            lines
                .map(|line| {
                    line.replace("_runlock() {", "_runlock_own() {")
                        .replace("$line[2]", "$line[1]")
                        .replace("shows it:_default", "shows it:_runlock_ids")
                        + "\n"
                })
                .collect()
        }
        Shell::Fish => script.replace(
            "complete -c runlock -n \"",
            "complete -c runlock -n \"not __runlock_in_command; and ",
        ),
    };
    output::answer(&frame.replace("# GENERATED\n", &own))
}

pub fn manual() -> Result<()> {
    let mut command = Arguments::command().long_about(DESCRIPTION);
    command.build();
    let page = clap_mangen::Man::new(command.clone());
    let mut text = Vec::new();
    let mut render = || {
        page.render_title(&mut text)?;
        page.render_name_section(&mut text)?;
        text.extend(
            verbatim(
                "SYNOPSIS",
                "runlock [OPTIONS] -- COMMAND [ARG]...\nrunlock SUBCOMMAND [OPTIONS]",
            )
            .bytes(),
        );
        page.render_description_section(&mut text)?;
        text.extend(verbatim("EXAMPLES", EXAMPLES).bytes());
        page.render_options_section(&mut text)
    };
    render().doing("write the man page")?;
    let rest = [
        subcommands(&command),
        verbatim("ENVIRONMENT", VARIABLES),
        verbatim("EXIT STATUS", EXIT_CODES),
    ];
    output::answer(&(String::from_utf8_lossy(&text).into_owned() + &rest.concat()))
}

fn verbatim(heading: &str, body: &str) -> String {
    let mut roff = Roff::new();
    roff.control("SH", [heading]).control("nf", []);
    for line in body.lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_roff()
}

/// On this page, since no page of their own is installed.
fn subcommands(command: &clap::Command) -> String {
    let mut roff = Roff::new();
    roff.control("SH", ["SUBCOMMANDS"]);
    for subcommand in command.get_subcommands() {
        let mut synopsis = vec![bold(subcommand.get_name())];
        // What a run has too is listed under OPTIONS.
        let is_own = |option: &&clap::Arg| {
            !option.is_hide_set()
                && (option.get_help_heading().is_none() && option.get_id() == "holder"
                    || command
                        .get_arguments()
                        .all(|run| run.get_id() != option.get_id()))
        };
        for argument in subcommand.get_arguments().filter(is_own) {
            let value = argument
                .get_value_names()
                .and_then(<[_]>::first)
                .filter(|_| argument.get_action().takes_values());
            synopsis.extend(argument.get_long().map(|flag| roman(format!(" [--{flag}"))));
            synopsis.extend(
                value
                    .into_iter()
                    .flat_map(|value| [roman(" "), italic(value.as_str())]),
            );
            synopsis.extend(argument.get_long().map(|_| roman("]")));
        }
        let about = subcommand
            .get_about()
            .map(ToString::to_string)
            .unwrap_or_default();
        roff.control("TP", []).text(synopsis).text([roman(about)]);
    }
    roff.to_roff()
}
