//! From the flags, the variables and the file to a call.

use std::ffi::OsString;
use std::time::Duration;

use super::file::SettingsFile;
use super::resources::{self, Misuse, ResourceTable};
use super::table::{Group, RunSettings, Source, Sources, WaitSettings};
use crate::cli::args::{CallArgs, CommonArgs, WaitArgs};
use crate::cli::values::{self, Span};
use crate::lock::environment::{
    self, AUTO_BACKEND, BACKEND_VARIABLE, DIR_VARIABLE, NAME_VARIABLE, parsed_variable, variable,
};
use crate::lock::store::Location;
use crate::lock::{Cause, Error, LeaseHolder, Options, Result, Scope, Target, checked_name};
use crate::record::{EndingRules, Limit, PortRange, WantedPorts};
use crate::run::{Call, RunOptions, Sharing};
use crate::sys::{Pid, Process};

const CPUS_VARIABLE: &str = "RUNLOCK_MACHINE_CPUS";
const PORTS_VARIABLE: &str = "RUNLOCK_PORTS";
const HOLDER_VARIABLE: &str = "RUNLOCK_HOLDER";

/// What a call does with its settings. Each reads all that the one before it does.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Use {
    Look,
    Lease,
    Hold,
    Run,
}

#[derive(Default)]
pub struct Resolver {
    pub file: SettingsFile,
    pub sources: Sources,
}

impl Resolver {
    pub fn call(&mut self, args: &CallArgs, purpose: Use) -> Result<Call> {
        let lock = self.lock(&args.common)?;
        let mut call = Call {
            workplace: lock.target.workplace()?,
            lock,
            sharing: Sharing::default(),
            run: RunOptions::default(),
            report: args.run.report.clone(),
            conflict_code: args.wait.conflict_exit_code,
            refresh_interval: None,
        };
        if purpose >= Use::Lease {
            if call.lock.target.takes_project_lock() && !args.common.no_config {
                self.file = SettingsFile::of(&call.workplace)?;
            }
            self.scope(&args.common, &mut call.lock)?;
            self.waiting(&args.wait, &mut call)?;
            self.resources_and_ports(args, &mut call.lock)?;
        }
        if purpose >= Use::Hold {
            let run =
                args.run
                    .settings
                    .resolve(&self.file.run, &self.file.lines, &mut self.sources)?;
            self.room(&run, &mut call.sharing)?;
            call.lock.provisions.own_millicpus = run.cpus;
            set_limits(&run, &mut call.run);
            call.lock.holder = lease_holder(args.run.holder.as_ref())?;
            self.note_source("holder", args.run.holder.is_some(), HOLDER_VARIABLE);
        }
        if purpose == Use::Run {
            let command = args.command.settings.resolve(
                &self.file.command,
                &self.file.lines,
                &mut self.sources,
            )?;
            call.run.has_private_tmp = command.private_tmp == Some(true);
        }
        if call.lock.provisions.shares_cores() {
            call.lock.provisions.machine_millicpus =
                parsed_variable(CPUS_VARIABLE, values::millicpus)?;
        }
        Ok(call)
    }

    /// This is for the settings that no file may give.
    fn note_source(&mut self, key: &str, has_flag: bool, variable_name: &'static str) {
        if has_flag {
            self.sources.note(key, Source::Flag);
        } else if variable(variable_name).is_some() {
            self.sources.note(key, Source::Variable(variable_name));
        }
    }

    fn lock(&mut self, args: &CommonArgs) -> Result<Options> {
        let mut target = Target {
            scope: args.settings.scope,
            names: args.name.clone(),
            paths: args.path.clone(),
            lock_file: args.lock_file.clone(),
            // This is enough to look at them. A call that takes them reads their tables later.
            resources: self
                .select(&args.resources)?
                .into_iter()
                .map(|table| (table.name, table.slots))
                .collect(),
            project: args.project.clone(),
            borrowed: None,
        };
        self.note_source("lock", !target.is_unspecified(), NAME_VARIABLE);
        self.note_source("dir", args.dir.is_some(), DIR_VARIABLE);
        self.note_source("backend", args.backend.is_some(), BACKEND_VARIABLE);
        self.note_source("server", args.server.is_some(), "RUNLOCK_SERVER");
        if target.is_unspecified() {
            target.names.extend(variable(NAME_VARIABLE));
        }
        let dir = args
            .dir
            .clone()
            .or_else(|| variable(DIR_VARIABLE).map(Into::into));
        let location = Location::new(dir.as_deref())?;
        let backend = match args.backend {
            Some(backend) => backend,
            None => environment::backend()?.unwrap_or(AUTO_BACKEND),
        };
        Ok(Options {
            server: args.server.clone().or_else(|| variable("RUNLOCK_SERVER")),
            ..Options::new(target, location, backend)
        })
    }

    fn scope(&mut self, args: &CommonArgs, lock: &mut Options) -> Result<()> {
        // The file's scope is for plain runs, and a narrower one has no meaning across machines.
        if lock.server.is_some() || !args.resources.is_empty() {
            return Ok(());
        }
        let resolved =
            args.settings
                .resolve(&self.file.scope, &self.file.lines, &mut self.sources)?;
        if resolved.scope != Some(Scope::Project) {
            lock.target.scope = resolved.scope;
        }
        Ok(())
    }

    fn waiting(&mut self, args: &WaitArgs, call: &mut Call) -> Result<()> {
        const NO_WAIT: Span = Span(Some(Duration::ZERO));
        let mut flags = args.settings;
        if args.nonblock {
            if flags.wait.is_some_and(|wait| wait != NO_WAIT) {
                return Err(Error::invalid(
                    "--nonblock and --wait contradict each other",
                ));
            }
            flags.wait = Some(NO_WAIT);
        }
        let mut in_file = self.file.wait;
        if !call.lock.target.resources.is_empty() {
            in_file.slots = None;
        }
        if args.shared || args.exclusive {
            in_file.slots = None;
            self.sources.note("slots", Source::Flag);
        }
        let WaitSettings {
            wait,
            slots,
            priority,
            workers,
        } = flags.resolve(&in_file, &self.file.lines, &mut self.sources)?;
        call.lock.wait = wait.and_then(|Span(wait)| wait);
        call.lock.limit = match slots {
            Some(count) => Limit::Slots(count),
            None if args.shared => Limit::Shared,
            None => Limit::Exclusive,
        };
        call.lock.provisions.workers = workers;
        call.lock.ticket = args.ticket.clone();
        call.sharing.priority = priority.unwrap_or_default();
        call.run.tied_to = args.pid.map(find_process).transpose()?;
        Ok(())
    }

    fn select(&self, names: &[OsString]) -> Result<Vec<ResourceTable>> {
        resources::select(names, &self.file.resources).map_err(|misuse| match misuse {
            Misuse::OnCommandLine(error) => error,
            Misuse::InFile(flaw) => {
                let path = self.file.path.clone().unwrap_or_default();
                Cause::Settings {
                    path,
                    line: flaw.line,
                    problem: flaw.problem,
                }
                .into()
            }
        })
    }

    /// With `--use`, `--slots` and `-x` give the count of each resource.
    fn resources_and_ports(&mut self, args: &CallArgs, lock: &mut Options) -> Result<()> {
        let used = self.select(&args.common.resources)?;
        let mut count = args.wait.exclusive.then_some(1);
        if let Limit::Slots(slots) = lock.limit
            && !used.is_empty()
        {
            let target = &lock.target;
            if target.scope.is_some() || !target.names.is_empty() || !target.paths.is_empty() {
                return Err(Error::invalid(
                    "with --use, --slots counts the resources' slots, and cannot count those of --name, --path or \
                     --scope too; give the resources their slots in .runlock.toml",
                ));
            }
            count = Some(slots);
            lock.limit = Limit::Exclusive;
        }
        lock.target.resources = used
            .iter()
            .map(|table| (table.name.clone(), count.unwrap_or(table.slots)))
            .collect();
        lock.provisions.env = used.iter().flat_map(|table| table.env.clone()).collect();
        let names = resources::port_names(&args.wait.port, &used)?;
        if !names.is_empty() {
            let range =
                parsed_variable(PORTS_VARIABLE, values::port_range)?.unwrap_or(PortRange::DEFAULT);
            self.note_source("ports", false, PORTS_VARIABLE);
            lock.provisions.ports = Some(WantedPorts { names, range });
        }
        Ok(())
    }

    fn room(&mut self, run: &RunSettings, sharing: &mut Sharing) -> Result<()> {
        sharing.memory_bytes = run.memory;
        sharing.millicpus = run.cpus;
        // A need implies `fit`, unless a variable switches that off for a need from the file.
        let is_switched_off =
            run.fit == Some(false) && matches!(self.sources.of("fit"), Source::Variable(_));
        let implies_fit = |need| match self.sources.of(need) {
            Source::Default => false,
            Source::File { .. } => !is_switched_off,
            Source::Variable(_) | Source::Flag => true,
        };
        sharing.waits_for_room =
            run.fit == Some(true) || implies_fit("memory") || implies_fit("cpus");
        if sharing.waits_for_room {
            read_machine_size(sharing, &mut self.sources)?;
        }
        Ok(())
    }
}

fn set_limits(settings: &RunSettings, run: &mut RunOptions) {
    run.time_limit = settings.time_limit.and_then(|Span(limit)| limit);
    run.idle_limit = settings.idle_limit.and_then(|Span(limit)| limit);
    let grace = settings.grace.unwrap_or(EndingRules::default().grace());
    run.ending = EndingRules::new(grace, settings.leftovers.unwrap_or_default());
}

fn find_process(pid: i32) -> Result<Process> {
    Process::find(Pid::from_raw(pid))?
        .ok_or_else(|| Error::invalid(format!("--pid {pid}: no such process")))
}

pub fn read_machine_size(sharing: &mut Sharing, sources: &mut Sources) -> Result<()> {
    let mut read = |key, name, parse: values::Parse<u64>| {
        let value = parsed_variable(name, parse)?;
        if value.is_some() {
            sources.note(key, Source::Variable(name));
        }
        Result::Ok(value)
    };
    sharing.machine_memory_bytes = read("machine memory", "RUNLOCK_MACHINE_MEMORY", values::size)?;
    sharing.machine_millicpus = read("machine cores", CPUS_VARIABLE, values::millicpus)?;
    Ok(())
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
