//! Reads the project's settings files, and gives the call the lock and the resources that they select.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::rc::Rc;

use super::file::{FILE_NAME, SettingsFile};
use super::flags::CallArgs;
use super::layers::Source;
use super::limits::CPUS_VARIABLE;
use super::needs;
use super::needs::{Needs, OtherLock, Selection};
use super::resource::{ResourceTable, distinct_ports};
use super::runner;
use super::runner::RunnerNeeds;
use super::suites::runs_tests;
use super::table::{SCOPE, SLOTS};
use super::values;
use super::{CallKind, Settings};
use crate::environment::{NAME_VARIABLE, parsed_variable, variable};
use crate::error::{Error, Result};
use crate::lock::keys::target::SelectedResource;
use crate::lock::request::outer_run::runs_around;
use crate::project::workplace::Workplace;
use crate::record::{Limit, PortRange, WantedPorts};
use crate::resources::fingerprint::Fingerprinter;
use crate::resources::request::Renewal;
use crate::run::options::Call;
use crate::sys::files;
use crate::text;

const PORTS_VARIABLE: &str = "RUNLOCK_PORTS";

impl Settings {
    /// Reads the files if they apply to this call, and decides the call's scope, limit and resources.
    pub(super) fn read_project(&mut self, args: &CallArgs, command: &[OsString]) -> Result<()> {
        let limit = self.limit_of_flags(args)?;
        let command: Vec<String> = command.iter().map(text::decode).collect();
        let mut other_lock = self.other_lock();
        if other_lock == Some(OtherLock::NameOrLockFile)
            && !(args.common.no_config || args.wait.shared || command.is_empty())
            && is_suite_with_resources(&command, &self.call.workplace)?
        {
            other_lock = Some(OtherLock::NameOfSuite);
        }
        let Self { call, file, .. } = self;
        let target = &call.lock.target;
        let names_project =
            !target.resources.is_empty() || (target.scope.is_some() && !args.common.no_config);
        let is_set_apart = args.common.no_config || other_lock == Some(OtherLock::NameOrLockFile);
        call.lock.limit = limit.unwrap_or(Limit::Exclusive);
        if is_set_apart && !names_project {
            return Ok(());
        }

        *file = SettingsFile::of(&call.workplace)?;
        let selection = Selection {
            named: target
                .resources
                .iter()
                .map(|resource| resource.name.clone())
                .collect(),
            command: &command,
            folder: call
                .workplace
                .folder()
                .or_else(|_| call.workplace.project_folder())?,
            scope: target.scope,
            limit,
            other_lock,
            ignores_file: args.common.no_config,
            has_server: call.lock.server.is_some(),
        };
        let needs = if args.runner.tests_in.is_some() {
            self.outer = runs_around(&call.lock, &call.workplace)?;
            runner::decide(selection, &args.runner, file, self.outer.as_ref())?
        } else {
            RunnerNeeds::Own(needs::decide(&selection, file)?)
        };
        let Needs { scope, resources } = match needs {
            RunnerNeeds::Own(needs) => needs,
            RunnerNeeds::Nothing => {
                self.needs_nothing = true;
                Needs {
                    scope: None,
                    resources: Vec::new(),
                }
            }
            RunnerNeeds::AsOuterRun(resources) => {
                call.lock.target.borrowed = self.outer.as_ref().map(|outer| outer.keys.clone());
                Needs {
                    scope: None,
                    resources,
                }
            }
        };
        let is_on_project = scope.is_some() || !resources.is_empty() || self.outer.is_some();
        if is_on_project && !args.common.no_config {
            self.layers.file = file.values.clone();
        }
        call.lock.target.scope = scope;
        self.resources = resources;
        self.apply_scope_and_slots_of_file(limit)
    }

    fn limit_of_flags(&mut self, args: &CallArgs) -> Result<Option<Limit>> {
        let limit = if args.wait.shared {
            Limit::Shared
        } else if args.wait.exclusive {
            Limit::Exclusive
        } else {
            return Ok(self.layers.get(&SLOTS)?.map(Limit::Slots));
        };
        self.layers.note(SLOTS.key, Source::Flag);
        Ok(Some(limit))
    }

    fn other_lock(&self) -> Option<OtherLock> {
        let target = &self.call.lock.target;
        if self.source("lock") == Source::Variable(NAME_VARIABLE) {
            Some(OtherLock::Variable)
        } else if !target.names.is_empty() || target.lock_file.is_some() {
            Some(OtherLock::NameOrLockFile)
        } else if !target.paths.is_empty() {
            Some(OtherLock::Path)
        } else {
            None
        }
    }

    /// Applies the file's `scope` and `slots`. They apply only to a call that has no resources and does not join an
    /// enclosing run.
    fn apply_scope_and_slots_of_file(&mut self, limit_of_flags: Option<Limit>) -> Result<()> {
        let lock = &mut self.call.lock;
        if !self.resources.is_empty() || lock.target.borrowed.is_some() {
            return Ok(());
        }
        // `needs` has already chosen the scope. Read the setting only to record where it came from.
        self.layers.get(&SCOPE)?;
        if limit_of_flags.is_none()
            && let Some(count) = self.layers.get(&SLOTS)?
        {
            lock.limit = Limit::Slots(count);
        }
        Ok(())
    }

    /// Returns whether `-x` applies to the resources. With `--name` or `--lock-file` and no `--use`, it applies to the
    /// named lock instead.
    fn is_exclusive_on_resources(&self, args: &CallArgs) -> bool {
        let is_for_other_lock = self.other_lock() == Some(OtherLock::NameOrLockFile)
            && args.common.resources.is_empty();
        args.wait.exclusive && !is_for_other_lock
    }

    /// Adds the selected resources, with their variables and ports, to the call. If there are resources, `--slots` and
    /// `-x` set the number of slots of each resource.
    pub(super) fn provide_resources(&mut self, args: &CallArgs) -> Result<()> {
        let mut count = self.is_exclusive_on_resources(args).then_some(1);
        let Call {
            lock,
            resource_request,
            ..
        } = &mut self.call;
        if let Limit::Slots(slots) = lock.limit
            && !self.resources.is_empty()
        {
            if lock.target.scope.is_some() || lock.target.names_other_locks() {
                return Err(Error::invalid(
                    "this call uses resources, so --slots applies to them and cannot also apply to --name, --path or \
                     --scope; set `slots` for each resource in .runlock.toml instead",
                ));
            }
            count = Some(slots);
            lock.limit = Limit::Exclusive;
        }
        let selected = |table: &ResourceTable| SelectedResource {
            name: table.name.clone(),
            count: count.unwrap_or(table.slots),
            ports: table.ports.clone(),
        };
        lock.target.resources = self.resources.iter().map(selected).collect();
        resource_request.env = self
            .resources
            .iter()
            .flat_map(|table| table.env.clone())
            .collect();
        resource_request.is_same_again = args.runner.same_again;
        for rule in &resource_request.env {
            rule.check_callers_variables()?;
        }
        if resource_request.shares_cores() {
            resource_request.machine_millicpus = parsed_variable(CPUS_VARIABLE, values::millicpus)?;
        }
        self.provide_ports(&args.wait.port)
    }

    /// Gives the call each resource's recipe and a fingerprinter, so that it can tell whether a slot is ready and set
    /// the slot up if not.
    pub(super) fn provide_recipes(&mut self, args: &CallArgs, command: &[OsString]) -> Result<()> {
        if self.resources.is_empty() {
            return Ok(());
        }
        let is_exclusive = self.is_exclusive_on_resources(args);
        let Call {
            resource_request,
            workplace,
            ..
        } = &mut self.call;
        let recipe = |table: &ResourceTable| (table.name.clone(), table.recipe.clone());
        resource_request.recipes = self.resources.iter().map(recipe).collect();
        resource_request.renewal = match (is_exclusive, args.wait.fresh) {
            (true, _) => Renewal::Exclusive,
            (_, true) => Renewal::Fresh,
            _ => Renewal::None,
        };
        resource_request.fingerprinter = Some(Rc::new(Fingerprinter::new(
            Workplace::at(workplace.project_folder()?),
            workplace.signature(command).command,
        )));
        Ok(())
    }

    /// Requests a port for each variable that `--port` or a resource's `ports` names.
    fn provide_ports(&mut self, flags: &[String]) -> Result<()> {
        let resource_request = &mut self.call.resource_request;
        if let Some(rule) = resource_request
            .env
            .iter()
            .find(|rule| flags.contains(&rule.name))
        {
            return Err(Error::invalid(format!(
                "--port {} names a variable that the resource {} sets",
                rule.name, rule.resource
            )));
        }
        let names = flags
            .iter()
            .chain(self.resources.iter().flat_map(|table| &table.ports));
        let names = distinct_ports(names.cloned().collect()).map_err(Error::invalid)?;
        if names.is_empty() {
            return Ok(());
        }
        if variable(PORTS_VARIABLE).is_some() {
            self.layers.note("ports", Source::Variable(PORTS_VARIABLE));
        }
        let range =
            parsed_variable(PORTS_VARIABLE, values::port_range)?.unwrap_or(PortRange::DEFAULT);
        resource_request.ports = Some(WantedPorts::new(names, range));
        Ok(())
    }

    /// Returns the names of the variables that resources set for this call, including the resources of enclosing runs.
    pub fn variables_of_resources(&self) -> Vec<String> {
        let request = &self.call.resource_request;
        let outer: Vec<ResourceTable> = self
            .outer
            .iter()
            .flat_map(|outer| runner::of_outer_runs(outer, &self.file))
            .collect();
        outer
            .iter()
            .chain(&self.resources)
            .flat_map(ResourceTable::variables)
            .chain(
                request
                    .databases
                    .iter()
                    .flat_map(|developer| request.database_variables(developer)),
            )
            .map(String::from)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Finds the developer's database for each resource that has the `postgres` key.
    pub(super) fn provide_databases(&mut self, kind: CallKind) -> Result<()> {
        for table in &self.resources {
            if table.recipe.postgres.is_some() && kind == CallKind::Lease {
                return Err(Error::invalid(format!(
                    "a lease cannot hold {}, because a `postgres` database lasts for only one run; \
                     run your commands without a lease, or as one script under `runlock --`",
                    table.name
                )));
            }
            let developer = table.developer_database(&self.call.workplace)?;
            self.call.resource_request.databases.extend(developer);
        }
        Ok(())
    }

    /// Fails if `--use` names a resource that no file defines. Otherwise a mistyped name would look like a free
    /// resource.
    pub fn refuse_undefined_resources(&self, args: &CallArgs) -> Result<()> {
        let named = &self.call.lock.target.resources;
        if named.is_empty() || args.common.no_config {
            return Ok(());
        }
        let file = SettingsFile::of(&self.call.workplace)?;
        named
            .iter()
            .try_for_each(|resource| needs::defined(&resource.name, &file).map(drop))
    }
}

/// Returns whether `command` is a test suite in a project that has resources.
///
/// A broken file or repository fails only a suite, because any other command with a lock of its own needs neither.
fn is_suite_with_resources(command: &[String], workplace: &Workplace) -> Result<bool> {
    let Ok(project_folder) = workplace.project_folder() else {
        return Ok(false);
    };
    let folder = workplace.folder().unwrap_or(project_folder);
    let words: Vec<&str> = command.iter().map(String::as_str).collect();
    let error = match SettingsFile::of(workplace) {
        Ok(file) => return Ok(!file.resources.is_empty() && runs_tests(&words, folder, &file)),
        Err(_) if !runs_tests(&words, folder, &SettingsFile::default()) => return Ok(false),
        Err(error) => error,
    };
    if workplace.top().is_ok() {
        return Err(error);
    }
    // `--name` is the way to run in a repository that cannot be read, so that must work where there is no file.
    let mut paths = project_folder
        .ancestors()
        .map(|above| above.join(FILE_NAME));
    match paths.find(|path| files::is_regular(path)) {
        None => Ok(false),
        Some(path) => Err(Error::invalid(format!(
            "this test suite may need the resources in {}, but the git repository cannot be read; repair the \
             repository, or pass --no-config to run without them",
            path.display()
        ))),
    }
}
