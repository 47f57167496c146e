//! `runlock completions`. clap generates the script for runlock's own options. A hand-written script around it
//! completes ids, and passes the words after `--` to the wrapped command's completion.

use clap::CommandFactory;

use super::args::{Arguments, Shell};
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
    let whole = Arguments::command();
    clap::Command::new("runlock")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .args(whole.get_arguments().filter(|word| !word.is_positional()))
        .subcommands(whole.get_subcommands())
}
