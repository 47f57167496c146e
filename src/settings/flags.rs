//! The flags of a call. Flags that also have an environment variable or a key in the file are defined in `table`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::setting::Flags;
use super::table::{
    ForCommands, ForEveryCall, ForRuns, ForWaits, SHARING, SIDE_BY_SIDE, THE_RUN, WAITING,
    WHICH_LOCK,
};
use super::values;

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
    #[arg(skip)]
    pub runner: RunnerArgs,
}

// The options that the pytest plugin and the Node adapters pass. Each ships with its own binary, so the options may
// change.
#[derive(Args, Debug, Default, PartialEq)]
pub struct RunnerArgs {
    /// This call is a test runner's, whose tests are in this folder
    #[arg(long, hide = true)]
    pub tests_in: Option<PathBuf>,
    /// Some of its tests ask for a run, and name no resource
    #[arg(long, hide = true)]
    pub plain: bool,
    /// The file alone does not make this a run
    #[arg(long, hide = true)]
    pub opted_out: bool,
    /// Some of its tests may need this resource
    #[arg(long, hide = true)]
    pub may_need: Vec<OsString>,
    /// It runs the project's code but no test, so it is a run only if there are variables to give
    #[arg(long, hide = true)]
    pub only_looks: bool,
    /// The project's code has been imported, and its tests ask for this
    #[arg(long, hide = true)]
    pub late: bool,
    /// It is a watcher whose rounds must all have the same slots and ports
    #[arg(long, hide = true)]
    pub same_again: bool,
}

// These options may come before a subcommand, after it, or in both places.
#[derive(Args, Debug, Default, PartialEq)]
pub struct CommonArgs {
    /// Take a named lock instead of the project's (repeatable)
    #[arg(long)]
    pub name: Vec<OsString>,

    /// Also use this resource from .runlock.toml (repeatable)
    #[arg(long = "use", id = "use", help_heading = SIDE_BY_SIDE, value_name = "NAME")]
    pub resources: Vec<OsString>,

    /// Take the lock and the settings of the project at DIR
    #[arg(long, help_heading = WHICH_LOCK, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub project: Option<PathBuf>,

    /// Lock only this file or folder of the clone (repeatable)
    #[arg(long, help_heading = WHICH_LOCK)]
    pub path: Vec<PathBuf>,

    /// Take the same lock as `flock FILE` or `mkdir FILE.d`
    #[arg(long, help_heading = WHICH_LOCK, value_name = "FILE")]
    pub lock_file: Option<PathBuf>,

    #[command(flatten)]
    pub settings: Flags<ForEveryCall>,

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
    pub settings: Flags<ForWaits>,

    /// Give up at once if the lock is busy
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,

    /// Set the variable NAME to a free TCP port (repeatable)
    #[arg(long, help_heading = SIDE_BY_SIDE, value_name = "NAME", value_parser = values::variable_name)]
    pub port: Vec<String>,

    /// Run `setup` again, discarding what it built before
    #[arg(long, help_heading = SIDE_BY_SIDE)]
    pub fresh: bool,

    /// After giving up, keep your place in the queue for 60s
    #[arg(long, help_heading = WAITING, value_name = "NAME")]
    pub ticket: Option<OsString>,

    /// Exit with N instead of 75 after giving up
    #[arg(short = 'E', long, help_heading = WAITING, value_name = "N", value_parser = values::exit_code, allow_negative_numbers = true)]
    pub conflict_exit_code: Option<u8>,

    /// End the wait, the run or the lease when process N ends
    #[arg(long, help_heading = WAITING, value_name = "N", value_parser = values::pid, allow_negative_numbers = true)]
    pub pid: Option<i32>,

    /// Run at the same time as other shared runs
    #[arg(short, long, help_heading = SHARING, conflicts_with_all = ["exclusive", "slots"])]
    pub shared: bool,

    /// Run alone; with resources, also discard every ready slot
    #[arg(short = 'x', short_alias = 'e', long, help_heading = SHARING, conflicts_with = "slots")]
    pub exclusive: bool,
}

#[derive(Args, Debug, Default, PartialEq)]
pub struct RunArgs {
    #[command(flatten)]
    pub settings: Flags<ForRuns>,

    /// Write how the run ended to FILE, as JSON
    #[arg(long, help_heading = THE_RUN, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Run under the leases that H took with `runlock acquire`
    #[arg(long, help_heading = THE_RUN, value_name = "H")]
    pub holder: Option<OsString>,
}

// These options apply only to a command that runlock starts itself.
#[derive(Args, Debug, Default, PartialEq)]
pub struct CommandArgs {
    #[command(flatten)]
    pub settings: Flags<ForCommands>,

    #[arg(id = "command", last = true, hide = true, value_name = "COMMAND")]
    pub words: Vec<OsString>,
}

impl CommonArgs {
    /// Merges the options before a subcommand with those after it. Names, paths and resources accumulate. For any other
    /// option the later value wins, as it does when an option is repeated.
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            name: [self.name, later.name].concat(),
            path: [self.path, later.path].concat(),
            resources: [self.resources, later.resources].concat(),
            settings: self.settings.followed_by(later.settings),
            project: later.project.or(self.project),
            lock_file: later.lock_file.or(self.lock_file),
            no_config: self.no_config || later.no_config,
            quiet: self.quiet || later.quiet,
            verbose: self.verbose || later.verbose,
        }
    }
}
