//! The `runlock` command.
#![no_main]

#[path = "sys/entry.rs"]
mod entry;

use runlock::command_line as run;
