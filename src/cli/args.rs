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
runlock -- pytest -x        wait for this git project's turn, then run
runlock -w 5m -- make test  give up after waiting for 5 minutes
runlock init                give every run a fresh PostgreSQL database
runlock status              show what is running and what is waiting
runlock stop ID             stop a run that is in your way
runlock doctor              check that a run can start here";

pub const SETTINGS_FILE: &str = r#"With this file, every run gets a fresh PostgreSQL database, so runs need not
take turns. `runlock init` writes it for you.

  use = ["db"]                              # the resources that every run uses
  [resources.db]
  postgres = "DATABASE_URL"                 # the variable that your app reads
  setup = "uv run alembic upgrade head"     # builds the schema
  inputs = ["alembic/versions", "uv.lock"]  # setup runs again if these change

A resource is anything that runs must not share. Each run gets one numbered
slot of it. These are the keys of a resource:

  postgres = "DATABASE_URL"     a variable with your database's URL, or a URL
  per-worker = false            whether each test worker gets its own database
  slots = 4                     how many runs can use the resource at once
  env = { DB = "test_{slot}" }  variables to set for the run
  ports = ["PORT"]              variables that each get a free TCP port
  setup = "make db"             prepares a slot that is not ready
  inputs = ["migrations"]       the files that setup depends on
  before = "make empty"         runs before every run
  after = "make down"           runs after every run, however the run ended
  reuse = "project"             lets worktrees reuse each other's ready slots
  commands = ["pytest"]         the commands that use the resource

`env` can contain {slot}, {slot+N}, {run}, {workers}, {env:NAME} and
{env:NAME:-default}. With `postgres`, it can also contain {database} and {url}.

Most options can be set at the top of the file, as in `time-limit = "20m"`.
There, `commands` and `except` tell `runlock hook` which commands are suites."#;

pub const EXIT_CODES: &str = "\
runlock exits with the command's own exit code, except in these cases:
   75  runlock gave up waiting
  124  runlock stopped the command
  125  runlock itself failed
  126  the command is not executable
  127  the command was not found";

pub const VARIABLES: &str = "\
These variables set the default for the option of the same name:
  RUNLOCK_DIR, RUNLOCK_NAME, RUNLOCK_BACKEND, RUNLOCK_SERVER, RUNLOCK_WAIT,
  RUNLOCK_PRIORITY, RUNLOCK_FIT, RUNLOCK_TIME_LIMIT, RUNLOCK_IDLE_LIMIT,
  RUNLOCK_LEFTOVERS and RUNLOCK_HOLDER
RUNLOCK_PORTS=LOW-HIGH sets the range from which ports are chosen.

runlock sets these variables for the command:
  RUNLOCK_RUN          identifies the run
  RUNLOCK_SLOT         the number of the run's slot, if it has one
  RUNLOCK_SLOT_<NAME>  the run's slot number for the resource or lock <NAME>
  RUNLOCK_WARM         1 if the run's resources needed no setup
  RUNLOCK_WORKERS      the number of workers to start, with --workers";

/// Test suites take turns, or run side by side with their own databases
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
    /// Show what is running and what is waiting
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Keep the display up to date until you press Ctrl-C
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
    /// Show how much time each command spent running and waiting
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
    /// Stop your own runs, waiting calls or leases
    Stop {
        /// An id from `runlock status`
        #[arg(value_name = "ID", required = true, value_parser = values::id, value_hint = ValueHint::Other)]
        ids: Vec<Id>,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Check that a run can start here, and show what it would use
    Doctor(Box<CallArgs>),
    /// Drop this project's templates, spare copies and kept databases
    Clean(CommonArgs),
    /// Remove a holder whose state runlock cannot determine
    Break {
        /// An id from `runlock status`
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
    /// Hold the lock for a script or test runner that is already running
    Hold(Box<HoldArgs>),
    /// Make a coding agent put `runlock --` before its test commands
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
    /// Print the lease as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub wait: WaitArgs,
}

#[derive(Args)]
pub struct HoldArgs {
    /// Hold the lock until this ancestor process ends [default: until a line arrives on stdin]
    #[arg(long = "for", id = "for", value_name = "PID", value_parser = values::pid, allow_negative_numbers = true)]
    pub ancestor: Option<i32>,
    /// Print shell commands that set the variables, for `eval "$(runlock hold --for $$ --shell || echo exit 125)"`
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
    /// The name of the lease's holder, such as a CI job's id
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

/// Returns the subcommands that are meant for users, and not for the adapters.
pub fn public_subcommands(command: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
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
    /// Show only the last N runs
    #[arg(long, value_name = "N", value_parser = values::count, allow_negative_numbers = true)]
    pub last: Option<usize>,
    /// Show only the last D, such as 2h or 7d
    #[arg(long, value_name = "D", value_parser = values::positive_duration, allow_hyphen_values = true)]
    pub since: Option<Duration>,
    /// Show leases too
    #[arg(long)]
    pub leases: bool,
}
