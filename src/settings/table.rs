//! The single definition of each setting that has an environment variable or a key in the file.

use std::time::Duration;

use clap::{Arg, ValueHint};

use super::setting::Values::{OneOf, Parsed};
use super::setting::{AnySetting, Group, Setting};
use super::values;
use super::values::Span;
use crate::capacity::Priority;
use crate::environment::{BACKEND_VARIABLE, BACKENDS, DIR_VARIABLE};
use crate::lock::keys::kinds::Scope;
use crate::record::{BackendKind, Leftovers, Slot};
use crate::resources::request::Workers;

pub const WHICH_LOCK: &str = "Which lock (default: this git project's)";
pub const SIDE_BY_SIDE: &str = "Side by side";
pub const WAITING: &str = "Waiting";
pub const SHARING: &str = "Sharing the lock and the machine";
pub const THE_RUN: &str = "The run";

#[derive(Debug, Default, PartialEq)]
pub struct ForEveryCall;
#[derive(Debug, Default, PartialEq)]
pub struct ForWaits;
#[derive(Debug, Default, PartialEq)]
pub struct ForRuns;
#[derive(Debug, Default, PartialEq)]
pub struct ForCommands;

impl Group for ForEveryCall {
    const SETTINGS: &[&dyn AnySetting] = &[&SCOPE, &DIR, &BACKEND, &SERVER];
}

impl Group for ForWaits {
    const SETTINGS: &[&dyn AnySetting] = &[&WAIT, &SLOTS, &PRIORITY, &WORKERS];
}

impl Group for ForRuns {
    const SETTINGS: &[&dyn AnySetting] = &[
        &TIME_LIMIT,
        &FIT,
        &MEMORY,
        &CPUS,
        &MEMORY_LIMIT,
        &IDLE_LIMIT,
        &GRACE,
        &LEFTOVERS,
    ];
}

impl Group for ForCommands {
    const SETTINGS: &[&dyn AnySetting] = &[&PRIVATE_TMP];
}

/// Returns the settings that the file may contain. They exclude the lock folder, the backend and the server, because
/// all callers must agree on those.
pub fn in_file() -> Vec<&'static dyn AnySetting> {
    [
        &[&SCOPE as &dyn AnySetting],
        ForWaits::SETTINGS,
        ForRuns::SETTINGS,
        ForCommands::SETTINGS,
    ]
    .concat()
}

/// Makes a flag take a value. The value may start with `-`, so that a negative number gets the setting's own error
/// instead of being read as a flag.
fn with_value(flag: Arg, name: &'static str) -> Arg {
    flag.value_name(name).allow_hyphen_values(true)
}

fn as_switch(flag: Arg) -> Arg {
    flag.action(clap::ArgAction::Set)
        .num_args(0)
        .default_missing_value("true")
}

pub const SCOPE: Setting<Scope> = Setting {
    key: "scope",
    variable: None,
    values: OneOf(values::SCOPES),
    flag: |flag| {
        flag.value_name("SCOPE")
            .help_heading(WHICH_LOCK)
            .help("Lock the whole project, this clone or this worktree")
    },
};

pub const DIR: Setting<()> = Setting {
    key: "dir",
    variable: Some(DIR_VARIABLE),
    values: Parsed(values::anything_but_nothing),
    flag: |flag| {
        flag.value_name("DIR")
            .value_hint(ValueHint::DirPath)
            .help_heading(WHICH_LOCK)
            .help("The lock folder, the same for all callers [default: /tmp/runlock-UID]")
    },
};

pub const BACKEND: Setting<BackendKind> = Setting {
    key: "backend",
    variable: Some(BACKEND_VARIABLE),
    values: OneOf(BACKENDS),
    flag: |flag| {
        flag.value_name("BACKEND")
            .help_heading(WHICH_LOCK)
            .help("How to lock: auto (default), flock or mkdir")
    },
};

pub const SERVER: Setting<()> = Setting {
    key: "server",
    variable: Some("RUNLOCK_SERVER"),
    values: Parsed(values::anything_but_nothing),
    flag: |flag| {
        flag.value_name("URL")
            .help_heading(WHICH_LOCK)
            .help("Also lock across machines, through this PostgreSQL server")
    },
};

pub const WAIT: Setting<Span> = Setting {
    key: "wait",
    variable: Some("RUNLOCK_WAIT"),
    values: Parsed(values::wait),
    flag: |flag| {
        with_value(flag, "D")
            .short('w')
            .alias("timeout")
            .help("Give up after waiting for D, such as 90, 500ms or 1h30m")
    },
};

pub const SLOTS: Setting<Slot> = Setting {
    key: "slots",
    variable: None,
    values: Parsed(values::slots),
    flag: |flag| {
        with_value(flag, "N").help("Allow N runs at once, numbered from 0 in RUNLOCK_SLOT")
    },
};

pub const PRIORITY: Setting<Priority> = Setting {
    key: "priority",
    variable: Some("RUNLOCK_PRIORITY"),
    values: OneOf(values::PRIORITIES),
    flag: |flag| {
        flag.value_name("P")
            .help("high, normal (default), low, or auto (short runs first)")
    },
};

pub const WORKERS: Setting<Workers> = Setting {
    key: "workers",
    variable: None,
    values: Parsed(values::workers),
    flag: |flag| {
        with_value(flag, "N|auto")
            .help_heading(SIDE_BY_SIDE)
            .help("Set RUNLOCK_WORKERS to N; auto picks a fair share of the cores")
    },
};

pub const TIME_LIMIT: Setting<Span> = Setting {
    key: "time-limit",
    variable: Some("RUNLOCK_TIME_LIMIT"),
    values: Parsed(values::limit),
    flag: |flag| with_value(flag, "D").help("Stop the run after D, not counting the wait"),
};

pub const FIT: Setting<bool> = Setting {
    key: "fit",
    variable: Some("RUNLOCK_FIT"),
    values: Parsed(values::switch),
    flag: |flag| {
        as_switch(flag)
            .help_heading(SHARING)
            .help("Also wait for the memory and cores that this command needed before")
    },
};

pub const MEMORY: Setting<u64> = Setting {
    key: "memory",
    variable: None,
    values: Parsed(values::size),
    flag: |flag| {
        with_value(flag, "SIZE")
            .help_heading(SHARING)
            .help("Wait until this much memory is free, such as 512M or 1.5G")
    },
};

pub const CPUS: Setting<u64> = Setting {
    key: "cpus",
    variable: None,
    values: Parsed(values::millicpus),
    flag: |flag| {
        with_value(flag, "N")
            .help_heading(SHARING)
            .help("Wait until this many cores are free")
    },
};

pub const MEMORY_LIMIT: Setting<Option<u64>> = Setting {
    key: "memory-limit",
    variable: None,
    values: Parsed(values::size_limit),
    flag: |flag| {
        with_value(flag, "SIZE")
            .help_heading(SHARING)
            .help("Stop the run once its processes together use more memory than this")
    },
};

pub const IDLE_LIMIT: Setting<Span> = Setting {
    key: "idle-limit",
    variable: Some("RUNLOCK_IDLE_LIMIT"),
    values: Parsed(values::limit),
    flag: |flag| {
        with_value(flag, "D")
            .help_heading(SHARING)
            .help("Stop the run if it is idle for D while another call is waiting")
    },
};

pub const GRACE: Setting<Duration> = Setting {
    key: "grace",
    variable: None,
    values: Parsed(values::duration),
    flag: |flag| {
        with_value(flag, "D")
            .help_heading(THE_RUN)
            .help("Time between SIGINT and SIGKILL when stopping a run [default: 10s]")
    },
};

pub const LEFTOVERS: Setting<Leftovers> = Setting {
    key: "leftovers",
    variable: Some("RUNLOCK_LEFTOVERS"),
    values: OneOf(values::LEFTOVERS),
    flag: |flag| {
        flag.value_name("WHAT")
            .help_heading(THE_RUN)
            .help("Processes left running: stop (default), keep, or all (daemons too)")
    },
};

pub const PRIVATE_TMP: Setting<bool> = Setting {
    key: "private-tmp",
    variable: None,
    values: Parsed(values::switch),
    flag: |flag| {
        as_switch(flag)
            .help_heading(THE_RUN)
            .help("Give the run a fresh TMPDIR, and remove it afterwards")
    },
};
