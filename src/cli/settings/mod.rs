//! Flags, `RUNLOCK_*` variables and `.runlock.toml` become one value here. A flag beats a variable, which beats
//! the file. A setting that does not apply to a call is not read for it.

pub mod file;
mod resolver;
pub mod resources;
pub mod table;
mod toml_input;

use std::ffi::OsString;
use std::io::stderr;
use std::time::Duration;

use self::file::SettingsFile;
use self::resolver::Resolver;
use self::table::Sources;
use super::args::{CallArgs, CommonArgs};
use super::output::{self, Verbosity};
use crate::lock::Result;
use crate::lock::environment::{NAME_VARIABLE, variable};
use crate::record::{Room, secrets, text};
use crate::run::{Call, learning};
use crate::sys::startup;

pub use self::resolver::{Use, lease_holder};
pub use self::table::Source;

pub const FILE_NAME: &str = ".runlock.toml";
pub const LOG_INTERVAL: Duration = Duration::from_secs(30);
const LIVE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Settings {
    pub call: Call,
    pub verbosity: Verbosity,
    /// The options that a hint must repeat, for its command to find the same lock.
    pub place_options: Vec<String>,
    pub file: SettingsFile,
    sources: Sources,
}

impl Settings {
    pub fn resolve(args: &CallArgs, purpose: Use) -> Result<Self> {
        if let Some(url) = &args.common.server {
            hide_if_secret(url);
        }
        let mut resolver = Resolver::default();
        let mut call = resolver.call(args, purpose)?;
        let verbosity = Verbosity::new(args.common.quiet, args.common.verbose);
        call.refresh_interval = match verbosity {
            Verbosity::Quiet => None,
            _ if output::can_redraw(&stderr()) => Some(LIVE_INTERVAL),
            _ => Some(LOG_INTERVAL),
        };
        Ok(Self {
            call,
            verbosity,
            place_options: place_options(&args.common),
            file: resolver.file,
            sources: resolver.sources,
        })
    }

    pub fn source(&self, key: &str) -> Source {
        self.sources.of(key)
    }

    /// The machine's size is read only by what needs it, so that a bad variable fails nothing else.
    pub fn machine_budget(&mut self) -> Result<Room> {
        resolver::read_machine_size(&mut self.call.sharing, &mut self.sources)?;
        learning::budget(&self.call.sharing)
    }

    /// Says so if a variable, which is easy to forget, has narrowed what a subcommand covers.
    pub fn say_if_narrowed(&self) {
        if self.source("lock") == Source::Variable(NAME_VARIABLE) {
            let name = text::decode(variable(NAME_VARIABLE).unwrap_or_default());
            let name = name.trim();
            self.verbosity.say(format_args!(
                "this covers only the lock {name}, because {NAME_VARIABLE} is set"
            ));
        }
    }
}

fn hide_if_secret(url: &OsString) {
    let typed = text::decode(url);
    if secrets::mask_passwords(&typed) != typed {
        startup::hide_argument(url);
    }
}

fn place_options(args: &CommonArgs) -> Vec<String> {
    let mut options = Vec::new();
    if let Some(dir) = &args.dir {
        options.extend(["--dir".into(), text::decode(dir)]);
    }
    if let Some(file) = &args.lock_file {
        options.extend(["--lock-file".into(), text::decode(file)]);
        if let Some(backend) = args.backend {
            options.extend(["--backend".into(), backend.name().into()]);
        }
    }
    options
}
