//! `runlock completions`. Clap's script for runlock's own words goes into a frame, which hands what follows `--`
//! to that command's completion.

use clap::CommandFactory;

use super::args::{Arguments, Shell};
use super::output;
use crate::lock::Result;

pub fn print(shell: Shell) -> Result<()> {
    let (frame, own) = match shell {
        Shell::Bash => (
            include_str!("runlock.bash"),
            claps_script(clap_complete::Shell::Bash),
        ),
        Shell::Zsh => (include_str!("runlock.zsh"), for_zsh()),
        Shell::Fish => (include_str!("runlock.fish"), for_fish()),
    };
    output::answer(&frame.replace("# GENERATED\n", &own))
}

fn claps_script(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "runlock", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Clap has no way to leave its function unregistered, or to complete a value by a function.
fn for_zsh() -> String {
    let script = claps_script(clap_complete::Shell::Zsh);
    let is_registration = |line: &str| line.starts_with("if [ \"$funcstack[1]\"");
    let mut functions = String::new();
    for line in script.lines().take_while(|line| !is_registration(line)) {
        // The frame sees to the command, and zsh would expect it before a subcommand.
        if !line.starts_with("#compdef") && !line.starts_with("'::command") {
            functions += line;
            functions += "\n";
        }
    }
    functions
        .replace("_runlock() {", "_runlock_own() {")
        .replace("$line[2]", "$line[1]")
        .replace("shows it:_default", "shows it:_runlock_ids")
}

/// Each of clap's rules is to apply only before the `--`.
fn for_fish() -> String {
    const RULE: &str = "complete -c runlock -n \"";
    claps_script(clap_complete::Shell::Fish)
        .replace(RULE, &format!("{RULE}not __runlock_in_command; and "))
}
