//! The command line. Help, the man page and the completions all come from this one definition.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

use super::values::{self, Span, choice};
use crate::lock::Scope;
use crate::lock::environment::BACKENDS;
use crate::record::{BackendKind, Id, Slot};
use crate::run::{Leftovers, Priority};

pub const EXAMPLES: &str = "\
runlock -- pytest -x                     one suite at a time in this git project
runlock --name db -w 5m -- make test     a named lock; give up after 5 minutes
runlock status                           who holds what, and who waits";

pub const EXIT_CODES: &str = "\
the command's own, or: 75 gave up waiting; 124 stopped by runlock;
125 runlock's own failure; 126 not executable; 127 not found";

pub const VARIABLES: &str = "\
RUNLOCK_DIR, _NAME, _BACKEND, _SERVER, _WAIT, _PRIORITY, _FIT, _TIME_LIMIT, _IDLE_LIMIT,
_LEFTOVERS and _HOLDER give defaults, and so does .runlock.toml at the top of the worktree.
The command gets RUNLOCK_RUN, and with --slots, RUNLOCK_SLOT.";

const WHICH_LOCK: &str = "Which lock (default: this git project's)";
const WAITING: &str = "Waiting";
const SHARING: &str = "Sharing the lock and the machine";
const THE_RUN: &str = "The run";

/// Run one test suite at a time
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

#[derive(Args, Debug, Default, PartialEq)]
pub struct CallArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub command: CommandArgs,
}

// These may stand before a subcommand, after it, or in both places.
#[derive(Args, Debug, Default, PartialEq)]
pub struct CommonArgs {
    /// Take a named lock instead of the project's; repeatable
    #[arg(long)]
    pub name: Vec<OsString>,

    /// Narrow the project's lock to this clone or worktree
    #[arg(long, help_heading = WHICH_LOCK, value_parser = choice(values::SCOPES), hide_possible_values = true)]
    pub scope: Option<Scope>,

    /// A file or folder of this clone instead; repeatable
    #[arg(long, help_heading = WHICH_LOCK)]
    pub path: Vec<PathBuf>,

    /// The lock of `flock FILE`, or of `mkdir FILE.d`
    #[arg(long, help_heading = WHICH_LOCK, value_name = "FILE")]
    pub lock_file: Option<PathBuf>,

    /// Where locks live; all callers must agree [default: /tmp/runlock-UID]
    #[arg(long, help_heading = WHICH_LOCK, value_hint = ValueHint::DirPath)]
    pub dir: Option<PathBuf>,

    /// auto, flock or mkdir
    #[arg(long, help_heading = WHICH_LOCK, value_parser = choice(BACKENDS), hide_possible_values = true)]
    pub backend: Option<BackendKind>,

    /// Lock across machines too, on PostgreSQL
    #[arg(long, help_heading = WHICH_LOCK, value_name = "URL")]
    pub server: Option<OsString>,

    /// Ignore the project's .runlock.toml
    #[arg(long, help_heading = THE_RUN)]
    pub no_config: bool,

    /// Print errors only
    #[arg(short, long, help_heading = THE_RUN, conflicts_with = "verbose")]
    pub quiet: bool,

    /// Print every step
    #[arg(short, long, help_heading = THE_RUN)]
    pub verbose: bool,
}

#[derive(Args, Debug, Default, PartialEq)]
pub struct WaitArgs {
    /// Give up after D, such as 90, 500ms or 1h30m [default: forever]
    #[arg(short, long, alias = "timeout", value_name = "D", value_parser = values::wait, allow_hyphen_values = true)]
    pub wait: Option<Span>,

    /// Do not wait
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,

    /// Let up to N run at once, each with a RUNLOCK_SLOT from 0
    #[arg(long, value_name = "N", value_parser = values::slots, allow_negative_numbers = true)]
    pub slots: Option<Slot>,

    /// high, normal (default), low, or auto: short runs first
    #[arg(long, value_name = "P", value_parser = choice(values::PRIORITIES), hide_possible_values = true)]
    pub priority: Option<Priority>,

    /// Keep the place in line for 60 s, for a retry
    #[arg(long, help_heading = WAITING, value_name = "NAME")]
    pub ticket: Option<OsString>,

    /// Exit with N instead of 75
    #[arg(short = 'E', long, help_heading = WAITING, value_name = "N", value_parser = values::exit_code, allow_negative_numbers = true)]
    pub conflict_exit_code: Option<u8>,

    /// Leave, stop or end the lease when process N ends
    #[arg(long, help_heading = WAITING, value_name = "N", value_parser = values::pid, allow_negative_numbers = true)]
    pub pid: Option<i32>,

    /// Run beside other shared runs
    #[arg(short, long, help_heading = SHARING, conflicts_with_all = ["exclusive", "slots"])]
    pub shared: bool,

    /// Run alone (the default)
    #[arg(short = 'x', short_alias = 'e', long, help_heading = SHARING, conflicts_with = "slots")]
    pub exclusive: bool,
}

#[derive(Args, Debug, Default, PartialEq)]
pub struct RunArgs {
    /// Stop the run after D; the wait does not count
    #[arg(long, value_name = "D", value_parser = values::limit, allow_hyphen_values = true)]
    pub time_limit: Option<Span>,

    /// Also wait for the memory and cores that this command needed before
    #[arg(long, help_heading = SHARING)]
    pub fit: bool,

    /// Wait for this much memory, such as 512M or 1.5G
    #[arg(long, help_heading = SHARING, value_name = "SIZE", value_parser = values::size, allow_hyphen_values = true)]
    pub memory: Option<u64>,

    /// Wait for this many cores
    #[arg(long, help_heading = SHARING, value_name = "N", value_parser = values::millicpus, allow_hyphen_values = true)]
    pub cpus: Option<u64>,

    /// Stop the run once it has been idle for D and another call waits
    #[arg(long, help_heading = SHARING, value_name = "D", value_parser = values::limit, allow_hyphen_values = true)]
    pub idle_limit: Option<Span>,

    /// From SIGINT to SIGKILL in a stop [default: 10s]
    #[arg(long, help_heading = THE_RUN, value_name = "D", value_parser = values::duration, allow_hyphen_values = true)]
    pub grace: Option<Duration>,

    /// Write how the run ended to FILE, as JSON
    #[arg(long, help_heading = THE_RUN, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Run inside the leases of H
    #[arg(long, help_heading = THE_RUN, value_name = "H")]
    pub holder: Option<OsString>,
}

// These concern a command that runlock starts itself.
#[derive(Args, Debug, Default, PartialEq)]
pub struct CommandArgs {
    /// stop (default), keep, or all: stop daemons too
    #[arg(long, help_heading = THE_RUN, value_name = "WHAT", value_parser = choice(values::LEFTOVERS), hide_possible_values = true)]
    pub leftovers: Option<Leftovers>,

    /// Give the run a fresh TMPDIR, and remove it after
    #[arg(long, help_heading = THE_RUN)]
    pub private_tmp: bool,

    #[arg(id = "command", last = true, hide = true, value_name = "COMMAND")]
    pub words: Vec<OsString>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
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
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Show only the last N
        #[arg(long, value_name = "N", value_parser = values::count, allow_negative_numbers = true)]
        last: Option<usize>,
        /// Show leases too
        #[arg(long)]
        leases: bool,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Stop runs, waiters or leases of your own
    Stop {
        /// As `runlock status` shows it
        #[arg(value_name = "ID", required = true, value_parser = values::id)]
        ids: Vec<Id>,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Show what a call would use here, and what is in its way
    Doctor(Box<CallArgs>),
    /// Clear a holder whose state is unknown
    Break {
        /// As `runlock status` shows it
        #[arg(value_parser = values::id)]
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
    /// Hold the lock for the parent process, until a line on stdin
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
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub run: RunArgs,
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
            Self::Hold(it) => CallArgs {
                common: take(&mut it.common),
                wait: take(&mut it.wait),
                run: take(&mut it.run),
                ..CallArgs::default()
            },
            Self::Acquire(it) => CallArgs {
                common: take(&mut it.common),
                wait: take(&mut it.wait),
                ..CallArgs::default()
            },
            Self::Status { common, .. }
            | Self::History { common, .. }
            | Self::Stop { common, .. }
            | Self::Break { common, .. }
            | Self::Renew { common, .. }
            | Self::Release { common, .. }
            | Self::Completions { common, .. }
            | Self::Hook(common)
            | Self::Man(common) => CallArgs {
                common: take(common),
                ..CallArgs::default()
            },
        }
    }
}

impl CommonArgs {
    /// Names and paths add up. Of any other option the later counts, as it does on one side of a subcommand.
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            name: [self.name, later.name].concat(),
            path: [self.path, later.path].concat(),
            scope: later.scope.or(self.scope),
            lock_file: later.lock_file.or(self.lock_file),
            dir: later.dir.or(self.dir),
            backend: later.backend.or(self.backend),
            server: later.server.or(self.server),
            no_config: self.no_config || later.no_config,
            quiet: self.quiet || later.quiet,
            verbose: self.verbose || later.verbose,
        }
    }
}
