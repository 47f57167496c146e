//! Resolves flags, `RUNLOCK_*` variables and `.runlock.toml` into one `Settings` value. A setting that does not apply
//! to a call is not read, so a bad value there cannot fail the call.

pub mod commands;
pub mod file;
pub mod flags;
pub mod layers;
mod limits;
pub mod needs;
mod project;
pub mod resource;
pub mod runner;
mod setting;
mod suites;
pub mod table;
pub mod toml_input;
pub mod values;

use std::ffi::OsString;
use std::path::Path;

use self::file::SettingsFile;
use self::flags::{CallArgs, CommonArgs};
use self::layers::{Layers, Source};
use self::resource::ResourceTable;
use self::table::{BACKEND, DIR, SERVER};
use crate::capacity;
use crate::capacity::Sharing;
use crate::environment::{AUTO_BACKEND, NAME_VARIABLE, variable};
use crate::error::Result;
use crate::lock::keys::target::{SelectedResource, Target, checked_name};
use crate::lock::request::nesting::LeaseHolder;
use crate::lock::request::options::Options;
use crate::lock::request::outer_run::OuterRuns;
use crate::lock::store::folder::Location;
use crate::record::Capacity;
use crate::resources::request::ResourceRequest;
use crate::run::options::Call;
use crate::supervise::options::RunOptions;
use crate::sys::startup;
use crate::text;
use crate::text::secrets;

const HOLDER_VARIABLE: &str = "RUNLOCK_HOLDER";

/// The kind of call, which decides which settings are read. Each kind reads everything that the kinds before it read.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum CallKind {
    Look,
    Lease,
    Hold,
    Run,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

/// A resolved call, together with what the command line needs to write messages about it.
pub struct Settings {
    pub call: Call,
    pub verbosity: Verbosity,
    /// The options that a command in a hint must repeat in order to find the same lock.
    pub place_options: Vec<String>,
    pub file: SettingsFile,
    /// The resources whose variables the call gets.
    pub resources: Vec<ResourceTable>,
    /// For a test runner, the enclosing runs on the same project.
    pub outer: Option<OuterRuns>,
    /// For a test runner, whether it needs no lock at all.
    pub needs_nothing: bool,
    layers: Layers,
}

impl Settings {
    /// Reads the settings that apply to a call of this `kind`. `command` is the command that will hold the lock.
    pub fn resolve(args: &CallArgs, kind: CallKind, command: &[OsString]) -> Result<Self> {
        let mut layers = Layers::new(args);
        let mut lock = lock(args, &mut layers)?;
        if kind >= CallKind::Hold {
            lock.holder = lease_holder(args.run.holder.as_ref())?;
            if let Some(holder) = &lock.holder {
                let source = if holder.is_required {
                    Source::Flag
                } else {
                    Source::Variable(HOLDER_VARIABLE)
                };
                layers.note("holder", source);
            }
        }
        let mut settings = Self {
            call: Call {
                workplace: lock.target.workplace()?,
                lock,
                resource_request: ResourceRequest::default(),
                sharing: Sharing::default(),
                run: RunOptions::default(),
                report: args.run.report.clone(),
                conflict_code: args.wait.conflict_exit_code,
            },
            verbosity: verbosity(&args.common),
            place_options: place_options(&args.common),
            file: SettingsFile::default(),
            resources: Vec::new(),
            outer: None,
            needs_nothing: false,
            layers,
        };
        if kind == CallKind::Look {
            return Ok(settings);
        }
        settings.read_project(args, command)?;
        settings.read_limits(args, kind)?;
        settings.provide_resources(args)?;
        settings.provide_recipes(args, command)?;
        settings.provide_databases(kind)?;
        Ok(settings)
    }

    pub fn source(&self, key: &str) -> Source {
        self.layers.source(key)
    }

    /// Returns the capacity that all runs may use together. The machine's size is read only on demand, so that a bad
    /// variable does not fail calls that have no use for it.
    pub fn machine_budget(&mut self) -> Result<Capacity> {
        self.read_machine_size()?;
        capacity::budget(&self.call.sharing)
    }
}

/// Returns the lock's options as the flags and the environment variables give them, before any file is read.
fn lock(args: &CallArgs, layers: &mut Layers) -> Result<Options> {
    let server = layers.as_typed(&SERVER);
    if let Some(url) = &server {
        hide_if_secret(url);
    }
    let common = &args.common;
    let resources = runner::checked_names(&common.resources)?;
    let mut target = Target {
        scope: layers.get(&table::SCOPE)?,
        names: common.name.clone(),
        paths: common.path.clone(),
        lock_file: common.lock_file.clone(),
        resources: resources.into_iter().map(SelectedResource::named).collect(),
        project: common.project.clone(),
        borrowed: None,
    };
    // A flag that selects a lock overrides `RUNLOCK_NAME`. Otherwise the variable's lock is taken in addition to any
    // resources. The options that a test runner adds do not count as such flags.
    let has_flag = (target.scope.is_some() && !args.runner.late)
        || target.project.is_some()
        || target.names_other_locks();
    if let Some(name) = variable(NAME_VARIABLE).filter(|_| !has_flag) {
        target.names.push(name);
        layers.note("lock", Source::Variable(NAME_VARIABLE));
    } else if !target.is_unspecified() {
        layers.note("lock", Source::Flag);
    }
    target.project = target.project.or(args.runner.tests_in.clone());
    let location = Location::new(layers.as_typed(&DIR).as_deref().map(Path::new))?;
    let backend = layers.get(&BACKEND)?.unwrap_or(AUTO_BACKEND);
    Ok(Options {
        server,
        ..Options::new(target, location, backend)
    })
}

pub fn lease_holder(flag: Option<&OsString>) -> Result<Option<LeaseHolder>> {
    let Some(name) = flag.cloned().or_else(|| variable(HOLDER_VARIABLE)) else {
        return Ok(None);
    };
    Ok(Some(LeaseHolder {
        name: checked_name("holder", &name)?,
        is_required: flag.is_some(),
    }))
}

fn verbosity(args: &CommonArgs) -> Verbosity {
    match (args.quiet, args.verbose) {
        (true, _) => Verbosity::Quiet,
        (_, true) => Verbosity::Verbose,
        _ => Verbosity::Normal,
    }
}

fn hide_if_secret(url: &OsString) {
    let typed = text::decode(url);
    if secrets::mask_passwords(&typed) != typed {
        startup::hide_argument(url);
    }
}

fn place_options(args: &CommonArgs) -> Vec<String> {
    let flag = |key: &str| {
        Some([
            format!("--{key}"),
            text::decode(args.settings.typed.get(key)?),
        ])
    };
    let mut options: Vec<String> = flag(DIR.key).into_iter().flatten().collect();
    if let Some(file) = &args.lock_file {
        options.extend(["--lock-file".into(), text::decode(file)]);
        options.extend(flag(BACKEND.key).into_iter().flatten());
    }
    options
}
