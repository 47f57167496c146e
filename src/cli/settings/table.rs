//! The settings that `.runlock.toml` can give. One row defines a flag, its key, its variable and its parser.

use std::time::Duration;

use clap::Args;

use crate::cli::values::{self, Span, choice};
use crate::lock::environment::parsed_variable;
use crate::lock::provision::Workers;
use crate::lock::{Result, Scope};
use crate::record::{Leftovers, Slot};
use crate::run::Priority;

pub const WHICH_LOCK: &str = "Which lock (default: this git project's)";
pub const SIDE_BY_SIDE: &str = "Side by side";
pub const WAITING: &str = "Waiting";
pub const SHARING: &str = "Sharing the lock and the machine";
pub const THE_RUN: &str = "The run";

/// A later source beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Source {
    Default,
    File { line: usize },
    Variable(&'static str),
    Flag,
}

/// Where each setting came from, by its key.
#[derive(Debug, Default)]
pub struct Sources(Vec<(String, Source)>);

impl Sources {
    pub fn note(&mut self, key: &str, source: Source) {
        self.0.push((key.into(), source));
    }

    pub fn of(&self, key: &str) -> Source {
        let found = self.0.iter().find(|(known, _)| known == key);
        found.map_or(Source::Default, |&(_, source)| source)
    }
}

/// Settings that apply to the same kinds of call.
pub trait Group {
    fn keys(&self) -> Vec<String>;

    /// Parses the value of `key`. Gives `None` if the key is another group's.
    fn set(&mut self, key: &str, text: &str) -> Option<std::result::Result<(), String>>;

    /// Fills in what no flag has given, from the variables and then from the file.
    fn resolve(self, file: &Self, lines: &Sources, sources: &mut Sources) -> Result<Self>
    where
        Self: Sized;
}

/// A row is `field: Type = parser, "VARIABLE";`. The flag and the key are the field's name, with `-` for `_`.
macro_rules! group {
    ($group:ident { $($(#[$flag:meta])* $field:ident: $type:ty = $parse:path $(, $variable:literal)?;)* }) => {
        #[derive(Args, Clone, Copy, Debug, Default, PartialEq)]
        pub struct $group {
            $(#[arg(long, value_parser = $parse)] $(#[$flag])* pub $field: Option<$type>,)*
        }

        impl Group for $group {
            fn keys(&self) -> Vec<String> {
                vec![$(key(stringify!($field))),*]
            }

            fn set(&mut self, wanted: &str, text: &str) -> Option<std::result::Result<(), String>> {
                $(if wanted == key(stringify!($field)) {
                    return Some($parse(text).map(|value| self.$field = Some(value)));
                })*
                None
            }

            fn resolve(self, file: &Self, lines: &Sources, sources: &mut Sources) -> Result<Self> {
                Ok(Self {$($field: Setting { field: stringify!($field), variable: None$(.or(Some($variable)))?, parse: $parse }
                    .pick(self.$field, file.$field, lines, sources)?,)*})
            }
        }
    };
}

group!(ScopeSettings {
    /// Narrow the project's lock to this clone or worktree
    #[arg(help_heading = WHICH_LOCK, value_parser = choice(values::SCOPES), hide_possible_values = true)]
    scope: Scope = values::scope;
});

group!(WaitSettings {
    /// Give up after D, such as 90, 500ms or 1h30m [default: forever]
    #[arg(short, alias = "timeout", value_name = "D", allow_hyphen_values = true)]
    wait: Span = values::wait, "RUNLOCK_WAIT";

    /// Let up to N run at once, each with a RUNLOCK_SLOT from 0
    #[arg(value_name = "N", allow_negative_numbers = true)]
    slots: Slot = values::slots;

    /// high, normal (default), low, or auto: short runs first
    #[arg(value_name = "P", value_parser = choice(values::PRIORITIES), hide_possible_values = true)]
    priority: Priority = values::priority, "RUNLOCK_PRIORITY";

    /// Set RUNLOCK_WORKERS to N, or with auto to a fair share of the cores
    #[arg(help_heading = SIDE_BY_SIDE, value_name = "N|auto", allow_negative_numbers = true)]
    workers: Workers = values::workers;
});

group!(RunSettings {
    /// Stop the run after D; the wait does not count
    #[arg(value_name = "D", allow_hyphen_values = true)]
    time_limit: Span = values::limit, "RUNLOCK_TIME_LIMIT";

    /// Also wait for the memory and cores that this command needed before
    #[arg(help_heading = SHARING, num_args = 0, default_missing_value = "true")]
    fit: bool = values::switch, "RUNLOCK_FIT";

    /// Wait for this much memory, such as 512M or 1.5G
    #[arg(help_heading = SHARING, value_name = "SIZE", allow_hyphen_values = true)]
    memory: u64 = values::size;

    /// Wait for this many cores
    #[arg(help_heading = SHARING, value_name = "N", allow_hyphen_values = true)]
    cpus: u64 = values::millicpus;

    /// Stop the run once it has been idle for D and another call waits
    #[arg(help_heading = SHARING, value_name = "D", allow_hyphen_values = true)]
    idle_limit: Span = values::limit, "RUNLOCK_IDLE_LIMIT";

    /// From SIGINT to SIGKILL in a stop [default: 10s]
    #[arg(help_heading = THE_RUN, value_name = "D", allow_hyphen_values = true)]
    grace: Duration = values::duration;

    /// stop (default), keep, or all: stop daemons too
    #[arg(help_heading = THE_RUN, value_name = "WHAT", value_parser = choice(values::LEFTOVERS), hide_possible_values = true)]
    leftovers: Leftovers = values::leftovers, "RUNLOCK_LEFTOVERS";
});

group!(CommandSettings {
    /// Give the run a fresh TMPDIR, and remove it after
    #[arg(help_heading = THE_RUN, num_args = 0, default_missing_value = "true")]
    private_tmp: bool = values::switch;
});

fn key(field: &str) -> String {
    field.replace('_', "-")
}

struct Setting<T> {
    field: &'static str,
    variable: Option<&'static str>,
    parse: values::Parse<T>,
}

impl<T> Setting<T> {
    /// A variable is not even read where a flag beats it.
    fn pick(
        &self,
        flag: Option<T>,
        in_file: Option<T>,
        lines: &Sources,
        sources: &mut Sources,
    ) -> Result<Option<T>> {
        let (value, source) = if flag.is_some() {
            (flag, Source::Flag)
        } else if let Some(name) = self.variable
            && let Some(value) = parsed_variable(name, self.parse)?
        {
            (Some(value), Source::Variable(name))
        } else if in_file.is_some() {
            (in_file, lines.of(&key(self.field)))
        } else {
            return Ok(None);
        };
        sources.note(&key(self.field), source);
        Ok(value)
    }
}
