//! The command line. Help, the man page and the completions all come from this one definition.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, ValueHint};

use crate::record::Id;
use crate::resources::postgres::names::MAX_WORKER;
use crate::settings::flags::{CallArgs, CommonArgs, RunArgs, RunnerArgs, WaitArgs};
use crate::settings::values;

pub const EXAMPLES: &str = "\
runlock -- pytest -x            wait for this git project's turn, then run
runlock -w 5m -- make test      give up after 5 minutes
runlock status                  who holds what, and who waits
runlock stop ID                 end a run that is in the way
runlock doctor                  what a call would take and get here";

pub const SETTINGS_FILE: &str = r#"use = ["db"]                    # what every call takes, in place of the project
[resources.db]
slots = 4                       # so many run at once
env = { DB = "test_{slot}" }    # also {slot+N}, {env:NAME}, {run} and {workers}
inputs = ["migrations"]         # the files that decide what setup makes
setup = "make db"               # runs only if the slot is not ready for those
before = "make empty"           # runs before each run
after = "make down"             # runs after each run, however it ended

A resource can also have `ports`, a list of variables that each get a free port,
and `commands`, a list of those that use it. Most options are keys of the file."#;

pub const EXIT_CODES: &str = "\
the command's own, or: 75 gave up waiting; 124 stopped by runlock;
125 runlock's own failure; 126 not executable; 127 not found";

pub const VARIABLES: &str = "\
RUNLOCK_DIR, _NAME, _BACKEND, _SERVER, _WAIT, _PRIORITY, _FIT, _TIME_LIMIT,
_IDLE_LIMIT, _LEFTOVERS and _HOLDER give defaults. RUNLOCK_PORTS=LOW-HIGH is the
range for ports. The command gets RUNLOCK_RUN; with slots, RUNLOCK_SLOT; with
resources, RUNLOCK_SLOT_NAME and RUNLOCK_WARM; with --workers, RUNLOCK_WORKERS.";

/// Test suites take turns, or run side by side on databases of their own
#[derive(Parser)]
#[command(
    name = "runlock",
    version,
    override_usage = "runlock [OPTIONS] -- COMMAND [ARG]...\n       runlock SUBCOMMAND [OPTIONS]",
    subcommand_help_heading = "Subcommands",
    subcommand_value_name = "SUBCOMMAND",
    disable_help_subcommand = true,
    args_override_self = true
)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Option<Action>,

    #[command(flatten)]
    pub call: CallArgs,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Write a .runlock.toml that gives every run a fresh PostgreSQL database
    Init(CommonArgs),
    /// Show who holds each lock, and who waits
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Keep showing it until Ctrl-C
        #[arg(long)]
        watch: bool,
        /// Print the ids that `stop` takes, for completion
        #[arg(long, hide = true)]
        ids: bool,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Show past runs
    History {
        #[command(flatten)]
        args: HistoryArgs,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Show where the time went
    Stats {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Cover the last D, such as 2h or 7d [default: 1d]
        #[arg(long, value_name = "D", value_parser = values::positive_duration, allow_hyphen_values = true)]
        since: Option<Duration>,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Stop runs, waiters or leases of your own
    Stop {
        /// As `runlock status` shows it
        #[arg(value_name = "ID", required = true, value_parser = values::id, value_hint = ValueHint::Other)]
        ids: Vec<Id>,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Show what a call would use here, and what is in its way
    Doctor(Box<CallArgs>),
    /// Drop this project's templates, spare copies and kept databases
    Clean(CommonArgs),
    /// Clear a holder whose state is unknown
    Break {
        /// As `runlock status` shows it
        #[arg(value_parser = values::id, value_hint = ValueHint::Other)]
        id: Id,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Take a lease: a lock that lasts across commands
    Acquire(Box<AcquireArgs>),
    /// Extend a holder's leases
    Renew {
        #[command(flatten)]
        holder: HolderName,
        #[command(flatten)]
        ttl: Ttl,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// End a holder's leases
    Release {
        #[command(flatten)]
        holder: HolderName,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Hold the lock for a script or a test runner that is running already
    Hold(Box<HoldArgs>),
    /// As a coding agent's hook, refuse a test suite that lacks the prefix
    Hook(CommonArgs),
    /// Print the completion script for bash, zsh or fish
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: Shell,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Print the man page
    Man(CommonArgs),
    #[command(hide = true)]
    Worker(WorkerArgs),
}

// The adapters call this subcommand from inside a run. Each ships with its own binary, so the options may change.
#[derive(Args)]
#[command(group = ArgGroup::new("step").required(true).args(["plan", "number", "failed"]))]
pub struct WorkerArgs {
    /// Decide whether this many workers, which are about to start, get databases of their own
    #[arg(long, hide = true)]
    pub plan: Option<usize>,
    /// Say that a global set-up may prepare the run's own database
    #[arg(long, hide = true, requires = "plan")]
    pub prepared: bool,
    /// Make the databases of the worker with this number
    #[arg(long, hide = true, value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_WORKER)))]
    pub number: Option<u16>,
    /// Say that an earlier process of that worker has crashed
    #[arg(long, hide = true, requires = "number")]
    pub replacement: bool,
    /// Say that a test has failed in the calling worker
    #[arg(long, hide = true)]
    pub failed: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct AcquireArgs {
    #[command(flatten)]
    pub holder: HolderName,
    #[command(flatten)]
    pub ttl: Ttl,
    /// Print the grant as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub wait: WaitArgs,
}

#[derive(Args)]
pub struct HoldArgs {
    /// Exit once the lock is had; it lasts until this ancestor ends [default: the parent, until a line on stdin]
    #[arg(long = "for", id = "for", value_name = "PID", value_parser = values::pid, allow_negative_numbers = true)]
    pub ancestor: Option<i32>,
    /// Print the grant as commands, for `eval "$(runlock hold --for $$ --shell || echo exit 125)"`
    #[arg(long, requires = "for")]
    pub shell: bool,
    #[command(flatten)]
    pub adapter: AdapterArgs,
    #[command(flatten)]
    pub query: QueryArgs,
    #[command(flatten)]
    pub runner: RunnerArgs,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

// The pytest plugin and the Node package pass these options. Each ships with its own binary, so the options may change.
#[derive(Args)]
pub struct AdapterArgs {
    /// Read orders from this descriptor, and close stdout when the lock has been given back
    #[arg(long, hide = true, requires = "for")]
    pub orders_fd: Option<i32>,
    /// Count this child of the ancestor as the run's, although it is running already
    #[arg(long, hide = true, requires = "for", value_parser = values::pid)]
    pub companion: Vec<i32>,
    /// One word of the ancestor's command line, where the system does not show it
    #[arg(long, hide = true, requires = "for")]
    pub word: Vec<OsString>,
}

// With one of these, `hold` answers a question of the pytest plugin and takes no lock.
#[derive(Args)]
pub struct QueryArgs {
    /// Say which variables the tests will not get, because the runner takes no lock
    #[arg(long, hide = true, requires = "tests_in")]
    pub without_lock: bool,
    /// Say whether tests in this folder would miss the variables of a file that was not read
    #[arg(long, hide = true, requires = "tests_in")]
    pub collected_in: Vec<PathBuf>,
}

impl QueryArgs {
    pub fn is_asked(&self) -> bool {
        self.without_lock || !self.collected_in.is_empty()
    }
}

#[derive(Args)]
pub struct HolderName {
    /// Whose lease it is, such as a CI job's id
    #[arg(long, value_name = "H")]
    pub holder: Option<OsString>,
}

#[derive(Args)]
pub struct Ttl {
    /// End the lease D from now [default: 30m]
    #[arg(long, value_name = "D", value_parser = values::positive_duration, allow_hyphen_values = true)]
    pub ttl: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Action {
    /// Takes out the options that came after the subcommand's name, and that a run has too.
    pub fn take_call(&mut self) -> CallArgs {
        use std::mem::take;
        match self {
            Self::Doctor(call) => take(call),
            Self::Hold(hold) => CallArgs {
                common: take(&mut hold.common),
                wait: take(&mut hold.wait),
                run: take(&mut hold.run),
                runner: take(&mut hold.runner),
                ..CallArgs::default()
            },
            Self::Acquire(acquire) => CallArgs {
                common: take(&mut acquire.common),
                wait: take(&mut acquire.wait),
                ..CallArgs::default()
            },
            Self::Status { common, .. }
            | Self::History { common, .. }
            | Self::Stats { common, .. }
            | Self::Stop { common, .. }
            | Self::Break { common, .. }
            | Self::Renew { common, .. }
            | Self::Release { common, .. }
            | Self::Completions { common, .. }
            | Self::Worker(WorkerArgs { common, .. })
            | Self::Init(common)
            | Self::Clean(common)
            | Self::Hook(common)
            | Self::Man(common) => CallArgs {
                common: take(common),
                ..CallArgs::default()
            },
        }
    }
}

#[derive(Args)]
pub struct HistoryArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show only the last N
    #[arg(long, value_name = "N", value_parser = values::count, allow_negative_numbers = true)]
    pub last: Option<usize>,
    /// Show only the last D, such as 2h or 7d
    #[arg(long, value_name = "D", value_parser = values::positive_duration, allow_hyphen_values = true)]
    pub since: Option<Duration>,
    /// Show leases too
    #[arg(long)]
    pub leases: bool,
}
