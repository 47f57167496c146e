//! `runlock completions`. clap generates the script for runlock's own options. A hand-written script around it
//! completes ids, and passes the words after `--` to the wrapped command's completion.

use clap::CommandFactory;

use super::args::{Arguments, Shell, public_subcommands};
use super::output;
use crate::error::Result;

pub fn print(shell: Shell) -> Result<()> {
    let (frame, generator) = match shell {
        Shell::Bash => (include_str!("runlock.bash"), clap_complete::Shell::Bash),
        Shell::Zsh => (include_str!("runlock.zsh"), clap_complete::Shell::Zsh),
        Shell::Fish => (include_str!("runlock.fish"), clap_complete::Shell::Fish),
    };
    let mut script = Vec::new();
    clap_complete::generate(generator, &mut own_words(), "runlock", &mut script);
    output::answer(&frame.replace("# GENERATED\n", &String::from_utf8_lossy(&script)))
}

/// Returns the command line's definition without the wrapped command, which zsh would otherwise expect before a
/// subcommand.
fn own_words() -> clap::Command {
    let mut whole = Arguments::command();
    whole.build();
    without_hidden(&whole)
}

/// Copies a command without its hidden arguments and subcommands, because clap's scripts would offer those too.
fn without_hidden(command: &clap::Command) -> clap::Command {
    let arguments = command.get_arguments().filter(|word| !word.is_hide_set());
    // clap accepts only a static name, and this process is about to end.
    let name: &'static str = command.get_name().to_owned().leak();
    clap::Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_flag(true)
        .disable_version_flag(true)
        .disable_help_subcommand(true)
        .args(arguments)
        .subcommands(public_subcommands(command).map(without_hidden))
}
