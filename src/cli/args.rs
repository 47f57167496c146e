//! The command line. Help, the man page and the completions all come from this one definition.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

use super::settings::table::{
    CommandSettings, RunSettings, SHARING, SIDE_BY_SIDE, ScopeSettings, THE_RUN, WAITING,
    WHICH_LOCK, WaitSettings,
};
use super::values::{self, choice};
use crate::lock::environment::{BACKENDS, NAME_VARIABLE, variable};
use crate::record::{BackendKind, Id};

pub const EXAMPLES: &str = "\
runlock -- pytest -x                     one suite at a time in this git project
runlock --name db -w 5m -- make test     a named lock; give up after 5 minutes
runlock --slots 3 --port PORT -- ./e2e   three at once, each with a free port
runlock status                           who holds what, and who waits";

pub const EXIT_CODES: &str = "\
the command's own, or: 75 gave up waiting; 124 stopped by runlock;
125 runlock's own failure; 126 not executable; 127 not found";

pub const VARIABLES: &str = "\
RUNLOCK_DIR, _NAME, _BACKEND, _SERVER, _WAIT, _PRIORITY, _FIT, _TIME_LIMIT, _IDLE_LIMIT,
_LEFTOVERS and _HOLDER give defaults, and so does .runlock.toml at the top of the worktree.
RUNLOCK_PORTS=LOW-HIGH is the range for ports. The command gets RUNLOCK_RUN; with slots,
RUNLOCK_SLOT; with --use, RUNLOCK_SLOT_NAME and RUNLOCK_WARM; with --workers, RUNLOCK_WORKERS.";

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

    #[command(flatten)]
    pub settings: ScopeSettings,

    /// Take only this resource of the project, with its variables; repeatable
    #[arg(long = "use", id = "use", help_heading = SIDE_BY_SIDE, value_name = "NAME")]
    pub resources: Vec<OsString>,

    /// Take the lock and the settings of the project at DIR
    #[arg(long, help_heading = WHICH_LOCK, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub project: Option<PathBuf>,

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
    #[command(flatten)]
    pub settings: WaitSettings,

    /// Do not wait
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,

    /// Set the variable NAME to a free TCP port; repeatable
    #[arg(long, help_heading = SIDE_BY_SIDE, value_name = "NAME", value_parser = values::variable_name)]
    pub port: Vec<String>,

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
    #[command(flatten)]
    pub settings: RunSettings,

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
    #[command(flatten)]
    pub settings: CommandSettings,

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
        #[command(flatten)]
        args: HistoryArgs,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Show where the time went, and which setting would save most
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
    #[command(flatten)]
    pub adapter: AdapterArgs,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

// The pytest plugin and the Node package give these. They ship with their binary, so these may change.
#[derive(Args)]
pub struct AdapterArgs {
    /// Read orders from this descriptor, and close stdout when the lock has been given back
    #[arg(long, hide = true, requires = "for")]
    pub orders_fd: Option<i32>,
    /// Count this child of the ancestor as the run's, although it is running already
    #[arg(long, hide = true, requires = "for", value_parser = values::pid)]
    pub companion: Vec<i32>,
    /// Inside a run on this project, ask for that run's lock, and leave the limits to it
    #[arg(long, hide = true)]
    pub join: bool,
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
            Self::Hold(hold) => {
                let mut common = take(&mut hold.common);
                // An adapter always names its project, and that must not beat the user's own choice of a lock.
                if hold.adapter.orders_fd.is_some() && variable(NAME_VARIABLE).is_some() {
                    common.project = None;
                }
                CallArgs {
                    common,
                    wait: take(&mut hold.wait),
                    run: take(&mut hold.run),
                    ..CallArgs::default()
                }
            }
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

impl CommonArgs {
    /// Names, paths and resources add up. Of any other option the later counts, as it does on one side of a subcommand.
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            name: [self.name, later.name].concat(),
            path: [self.path, later.path].concat(),
            resources: [self.resources, later.resources].concat(),
            settings: ScopeSettings {
                scope: later.settings.scope.or(self.settings.scope),
            },
            project: later.project.or(self.project),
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
