//! Flags, `RUNLOCK_*` variables and `.runlock.toml` become one value here. A flag beats a variable, which beats
//! the file. A setting that does not apply to a call is not read for it.

use std::ffi::OsString;
use std::io::stderr;
use std::path::PathBuf;
use std::time::Duration;

use super::args::{CallArgs, CommonArgs, WaitArgs};
use super::output::{self, Verbosity};
use super::settings_file::SettingsFile;
use super::values::{self, Span};
use crate::lock::environment::{
    self, AUTO_BACKEND, BACKEND_VARIABLE, BACKENDS, DIR_VARIABLE, parsed_variable, variable,
};
use crate::lock::store::Location;
use crate::lock::{Error, Holder, Options, Result, Scope, Target, Workplace, checked_name};
use crate::record::{Limit, text};
use crate::run::{Call, DEFAULT_GRACE, Leftovers, RunOptions, Sharing};
use crate::sys::{Pid, Process, startup};

pub const NAME_VARIABLE: &str = "RUNLOCK_NAME";
pub const LOG_INTERVAL: Duration = Duration::from_secs(30);
const LIVE_INTERVAL: Duration = Duration::from_secs(2);

/// What a call does with its settings. Each reads all that the one before it does.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Use {
    Look,
    Lease,
    Hold,
    Run,
}

/// A later source beats an earlier one.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Source {
    Default,
    File { line: usize },
    Variable(&'static str),
    Flag,
}

pub struct Settings {
    pub call: Call,
    pub verbosity: Verbosity,
    /// The options that a hint must repeat, for its command to find the same lock.
    pub place_options: Vec<String>,
    pub file: Option<PathBuf>,
    sources: Vec<(&'static str, Source)>,
}

#[derive(Default)]
struct Resolver {
    file: Option<SettingsFile>,
    sources: Vec<(&'static str, Source)>,
}

fn source_of(sources: &[(&str, Source)], name: &str) -> Source {
    sources
        .iter()
        .find(|(known, _)| *known == name)
        .map_or(Source::Default, |&(_, source)| source)
}

impl Resolver {
    /// `variable` is empty for a setting that has none.
    fn pick<T>(
        &mut self,
        name: &'static str,
        flag: Option<T>,
        variable: &'static str,
        parse: values::Parse<T>,
    ) -> Result<Option<T>> {
        let found = if let Some(value) = flag {
            Some((value, Source::Flag))
        } else if let Some(value) = parsed_variable(variable, parse)? {
            Some((value, Source::Variable(variable)))
        } else {
            // The whole file has been checked already.
            let (text, line) = self.file.as_ref().and_then(|file| file.get(name)).unzip();
            text.and_then(|text| parse(text).ok())
                .zip(line.map(|line| Source::File { line }))
        };
        self.sources
            .extend(found.as_ref().map(|&(_, source)| (name, source)));
        Ok(found.map(|(value, _)| value))
    }

    /// This is for a name, a path or a URL, which is taken as it is, and which no file may give.
    fn pick_text<T: From<OsString>>(
        &mut self,
        name: &'static str,
        flag: Option<T>,
        variable_name: &'static str,
    ) -> Option<T> {
        let source = if flag.is_some() {
            Source::Flag
        } else {
            Source::Variable(variable_name)
        };
        flag.or_else(|| variable(variable_name).map(T::from))
            .inspect(|_| self.sources.push((name, source)))
    }

    fn lock(&mut self, args: &CommonArgs) -> Result<Options> {
        let mut target = Target {
            scope: args.scope,
            names: args.name.clone(),
            paths: args.path.clone(),
            lock_file: args.lock_file.clone(),
        };
        if target.is_unspecified() {
            target
                .names
                .extend(self.pick_text("lock", None, NAME_VARIABLE));
        } else {
            self.sources.push(("lock", Source::Flag));
        }
        let location = Location::new(
            self.pick_text("dir", args.dir.clone(), DIR_VARIABLE)
                .as_deref(),
        )?;
        let backend = self.pick("backend", args.backend, BACKEND_VARIABLE, |name| {
            text::chosen(BACKENDS, name)
        })?;
        let server = self.pick_text("server", args.server.clone(), "RUNLOCK_SERVER");
        Ok(Options {
            server,
            ..Options::new(target, location, backend.unwrap_or(AUTO_BACKEND))
        })
    }

    fn waiting(
        &mut self,
        args: &WaitArgs,
        lock: &mut Options,
        sharing: &mut Sharing,
    ) -> Result<()> {
        if args.nonblock
            && args
                .wait
                .is_some_and(|Span(wait)| wait != Some(Duration::ZERO))
        {
            return Err(Error::invalid(
                "--nonblock and --wait contradict each other",
            ));
        }
        let wait = if args.nonblock {
            Some(Span(Some(Duration::ZERO)))
        } else {
            args.wait
        };
        lock.wait = self
            .pick("wait", wait, "RUNLOCK_WAIT", values::wait)?
            .and_then(|Span(wait)| wait);
        let limit = args
            .slots
            .map(Limit::Slots)
            .or(args.shared.then_some(Limit::Shared))
            .or(args.exclusive.then_some(Limit::Exclusive));
        lock.limit = self
            .pick("slots", limit, "", |text| {
                values::slots(text).map(Limit::Slots)
            })?
            .unwrap_or(Limit::Exclusive);
        // A narrower scope has no meaning across machines, so there the file's does not apply.
        if lock.server.is_none() {
            let scope = self.pick("scope", lock.target.scope, "", |name| {
                text::chosen(values::SCOPES, name)
            })?;
            lock.target.scope =
                scope.filter(|&scope| scope != Scope::Project || lock.target.scope.is_some());
        }
        lock.ticket = args.ticket.clone();
        let priority = self.pick("priority", args.priority, "RUNLOCK_PRIORITY", |name| {
            text::chosen(values::PRIORITIES, name)
        })?;
        sharing.priority = priority.unwrap_or_default();
        Ok(())
    }

    fn room(&mut self, args: &CallArgs, sharing: &mut Sharing) -> Result<()> {
        let fit = self.pick(
            "fit",
            args.run.fit.then_some(true),
            "RUNLOCK_FIT",
            values::switch,
        )?;
        sharing.memory_bytes = self.pick("memory", args.run.memory, "", values::size)?;
        sharing.millicpus = self.pick("cpus", args.run.cpus, "", values::millicpus)?;
        // A need implies `fit`, unless that is switched off from higher up.
        let source = |name| source_of(&self.sources, name);
        let is_overruled = |need| {
            fit == Some(false)
                && matches!(
                    (source("fit"), source(need)),
                    (Source::Variable(_), Source::File { .. })
                )
        };
        sharing.waits_for_room = fit == Some(true)
            || ["memory", "cpus"]
                .iter()
                .any(|need| source(need) != Source::Default && !is_overruled(need));
        if sharing.waits_for_room {
            self.machine(sharing)?;
        }
        Ok(())
    }

    fn machine(&mut self, sharing: &mut Sharing) -> Result<()> {
        sharing.machine_memory_bytes = self.pick(
            "machine memory",
            None,
            "RUNLOCK_MACHINE_MEMORY",
            values::size,
        )?;
        sharing.machine_millicpus = self.pick(
            "machine cores",
            None,
            "RUNLOCK_MACHINE_CPUS",
            values::millicpus,
        )?;
        Ok(())
    }

    fn run(&mut self, args: &CallArgs, purpose: Use) -> Result<RunOptions> {
        let find = |pid| {
            Process::find(Pid::from_raw(pid))?
                .ok_or_else(|| Error::invalid(format!("--pid {pid}: no such process")))
        };
        let mut run = RunOptions {
            time_limit: None,
            idle_limit: None,
            grace: DEFAULT_GRACE,
            leftovers: Leftovers::default(),
            has_private_tmp: false,
            tied_to: args.wait.pid.map(find).transpose()?,
        };
        if purpose >= Use::Hold {
            run.time_limit = self
                .pick(
                    "time-limit",
                    args.run.time_limit,
                    "RUNLOCK_TIME_LIMIT",
                    values::limit,
                )?
                .and_then(|it| it.0);
            run.idle_limit = self
                .pick(
                    "idle-limit",
                    args.run.idle_limit,
                    "RUNLOCK_IDLE_LIMIT",
                    values::limit,
                )?
                .and_then(|it| it.0);
            run.grace = self
                .pick("grace", args.run.grace, "", values::duration)?
                .unwrap_or(DEFAULT_GRACE);
        }
        if purpose == Use::Run {
            let parse = |name: &str| text::chosen(values::LEFTOVERS, name);
            run.leftovers = self
                .pick(
                    "leftovers",
                    args.command.leftovers,
                    "RUNLOCK_LEFTOVERS",
                    parse,
                )?
                .unwrap_or_default();
            run.has_private_tmp = self.pick(
                "private-tmp",
                args.command.private_tmp.then_some(true),
                "",
                values::switch,
            )? == Some(true);
        }
        Ok(run)
    }
}

impl Settings {
    pub fn resolve(args: &CallArgs, purpose: Use) -> Result<Self> {
        if let Some(url) = args
            .common
            .server
            .as_ref()
            .filter(|url| text::mask_passwords(&text::decode(url)) != text::decode(url))
        {
            startup::hide_argument(url);
        }
        let (mut resolver, workplace, mut sharing) = (
            Resolver::default(),
            Workplace::default(),
            Sharing::default(),
        );
        let mut lock = resolver.lock(&args.common)?;
        if purpose >= Use::Lease {
            if lock.target.takes_project_lock() && !args.common.no_config {
                resolver.file = SettingsFile::of(&workplace)?;
            }
            resolver.waiting(&args.wait, &mut lock, &mut sharing)?;
        }
        if purpose >= Use::Hold {
            resolver.room(args, &mut sharing)?;
            lock.holder = holder(args.run.holder.as_ref())?;
            resolver.pick_text("holder", args.run.holder.clone(), "RUNLOCK_HOLDER");
        }
        let verbosity = Verbosity::new(args.common.quiet, args.common.verbose);
        let refresh_interval = match verbosity {
            Verbosity::Quiet => None,
            _ => Some(if output::can_redraw(&stderr()) {
                LIVE_INTERVAL
            } else {
                LOG_INTERVAL
            }),
        };
        let (run, report, conflict_code) = (
            resolver.run(args, purpose)?,
            args.run.report.clone(),
            args.wait.conflict_exit_code,
        );
        Ok(Self {
            call: Call {
                lock,
                workplace,
                sharing,
                run,
                report,
                conflict_code,
                refresh_interval,
            },
            verbosity,
            place_options: place_options(&args.common),
            file: resolver.file.map(|file| file.path),
            sources: resolver.sources,
        })
    }

    pub fn source(&self, name: &str) -> Source {
        source_of(&self.sources, name)
    }

    /// The machine's size is read only by what needs it, so that a bad variable fails nothing else.
    pub fn read_machine_size(&mut self) -> Result<()> {
        let mut resolver = Resolver::default();
        resolver.machine(&mut self.call.sharing)?;
        self.sources.extend(resolver.sources);
        Ok(())
    }

    /// Says so if a variable, which is easy to forget, has narrowed what a subcommand covers.
    pub fn say_if_narrowed(&self) {
        if let Some(name) = environment::variable(NAME_VARIABLE)
            .filter(|_| self.source("lock") == Source::Variable(NAME_VARIABLE))
        {
            let name = text::decode(name);
            self.verbosity.say(format_args!(
                "this covers only the lock {}, because {NAME_VARIABLE} is set",
                name.trim()
            ));
        }
    }
}

pub fn holder(flag: Option<&OsString>) -> Result<Option<Holder>> {
    let name = flag.cloned().or_else(|| variable("RUNLOCK_HOLDER"));
    name.map(|name| {
        Ok(Holder {
            name: checked_name("holder", &name)?,
            is_required: flag.is_some(),
        })
    })
    .transpose()
}

fn place_options(args: &CommonArgs) -> Vec<String> {
    let backend = args
        .backend
        .filter(|_| args.lock_file.is_some())
        .map(|backend| backend.name().into());
    let given = [
        ("--dir", args.dir.clone()),
        ("--lock-file", args.lock_file.clone()),
        ("--backend", backend),
    ];
    given
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.to_owned(), text::decode(value?)]))
        .flatten()
        .collect()
}
