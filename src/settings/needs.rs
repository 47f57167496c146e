//! Decides which lock and resources a call takes, and so which variables it gets. The command line, the pytest plugin
//! and the Node adapters all use these rules.
//!
//! A forgotten setting may cost the user time, but must never cost data. A call that names no resource therefore gets
//! every resource's variables, and fails if runlock would have to guess their values.

use std::collections::BTreeMap;
use std::path::Path;

use super::file::{FILE_NAME, SettingsFile};
use super::resource::ResourceTable;
use super::table::{SCOPE, SLOTS};
use crate::error::{Error, Result};
use crate::lock::keys::kinds::Scope;
use crate::record::Limit;
use crate::resources::postgres::developer::DATABASE_VARIABLE;
use crate::resources::variables::slot_variable;

/// What a call asks for through its flags, variables and command, before the file is considered.
#[derive(Clone)]
pub struct Selection<'a> {
    /// The resources that the call names.
    pub named: Vec<String>,
    pub command: &'a [String],
    pub folder: &'a Path,
    pub scope: Option<Scope>,
    /// What `-x`, `--shared` or `--slots` asks for.
    pub limit: Option<Limit>,
    pub other_lock: Option<OtherLock>,
    pub ignores_file: bool,
    pub has_server: bool,
}

/// A lock that a call names and that is not part of the project's lock.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherLock {
    NameOrLockFile,
    /// `--name` or `--lock-file` for a test suite, which uses the file's resources too.
    NameOfSuite,
    Path,
    /// `RUNLOCK_NAME`.
    Variable,
}

/// What a call takes.
pub struct Needs {
    /// The scope of the project's lock that the call takes in addition to its resources, if any.
    pub scope: Option<Scope>,
    /// The call takes a slot of each of these resources and gets their variables. They are in the file's order.
    pub resources: Vec<ResourceTable>,
}

pub fn decide(selection: &Selection, file: &SettingsFile) -> Result<Needs> {
    // 1. A call that uses resources takes them. With a server, its scope defaults to the whole project, because a
    // server knows only that lock.
    let mut resources = used(selection, file)?;
    // A script that runs one of a resource's `commands` needs that resource. It may run other suites too, so it still
    // takes the lock that it would have taken without the resource.
    let behind = used_behind_command(selection, file);
    let keeps_plain_lock =
        resources.is_empty() && !behind.is_empty() && selection.other_lock.is_none();
    if !behind.is_empty() {
        let mut wider = selection.clone();
        wider.named.extend(behind);
        resources = used(&wider, file)?;
    }
    // Without `use`, a suite may need any resource. The lock that it names replaces the project's lock.
    if resources.is_empty()
        && selection.other_lock == Some(OtherLock::NameOfSuite)
        && file.uses.is_none()
        && !file.resources.iter().all(ResourceTable::is_plain)
    {
        resources = every_resource(file)?;
    }
    if !resources.is_empty() {
        refuse_shared_variables(&resources)?;
        let scope = if selection.has_server {
            selection.scope.or(Some(Scope::Project))
        } else if keeps_plain_lock {
            Some(scope_of_plain_call(selection, file))
        } else {
            selection.scope
        };
        return Ok(Needs { scope, resources });
    }

    // 2. Any other call takes the lock that it asks for. It gets no variables if the file or the call has chosen that.
    let has_chosen =
        file.uses.is_some() || !selection.follows_file() || selection.limit == Some(Limit::Shared);
    let has_variables = file.resources.iter().any(ResourceTable::has_variables);
    let scope = match selection.other_lock {
        // `RUNLOCK_NAME` replaces the project's lock only if the call loses no variables that way.
        Some(OtherLock::Variable) if has_variables && !has_chosen => {
            Some(scope_of_plain_call(selection, file))
        }
        Some(OtherLock::Variable) => {
            return Ok(Needs {
                scope: None,
                resources,
            });
        }
        Some(_) => selection.scope,
        None => Some(scope_of_plain_call(selection, file)),
    };
    let without_resources = Needs {
        scope,
        resources: Vec::new(),
    };
    if has_chosen {
        return Ok(without_resources);
    }

    // 3. Neither the file nor the call has chosen. The call can take every resource only if it has the project to
    // itself.
    let Some(narrowing) = narrowing(selection, scope, file) else {
        return Ok(Needs {
            scope,
            resources: every_resource(file)?,
        });
    };
    match file.resources.iter().find(|table| !table.env.is_empty()) {
        Some(table) => {
            let problem = format!(
                "with {narrowing}, this call would run without the variables of {}",
                table.name
            );
            Err(refusal_to_guess(table, &problem, file))
        }
        None => Ok(without_resources),
    }
}

impl Selection<'_> {
    fn follows_file(&self) -> bool {
        !self.ignores_file && self.other_lock != Some(OtherLock::NameOrLockFile)
    }
}

/// Returns the resources that a call names, and those that the file's `use` and `commands` select for it.
pub fn used(selection: &Selection, file: &SettingsFile) -> Result<Vec<ResourceTable>> {
    let mut names: Vec<&String> = selection.named.iter().collect();
    let mut undefined: Vec<ResourceTable> = Vec::new();
    for name in selection
        .named
        .iter()
        .filter(|name| file.resource(name).is_none())
    {
        if !selection.ignores_file {
            return Err(Error::invalid(no_such_resource(name, file)));
        }
        if !undefined.iter().any(|table| table.is_named(name)) {
            undefined.push(ResourceTable::named(name.clone()));
        }
    }
    if let Some(list) = file.uses.as_ref().filter(|_| selection.follows_file()) {
        if let Some(name) = list.names.iter().find(|name| file.resource(name).is_none()) {
            return Err(list
                .line
                .error(format!("use: {}", no_such_resource(name, file))));
        }
        let words: Vec<&str> = selection.command.iter().map(String::as_str).collect();
        let matching = file
            .resources
            .iter()
            .filter(|table| table.commands.has_any_of(&words, selection.folder));
        names.extend(&list.names);
        names.extend(matching.map(|table| &table.name));
    }
    let defined = file
        .resources
        .iter()
        .filter(|table| names.iter().any(|name| table.is_named(name)));
    Ok(defined.cloned().chain(undefined).collect())
}

/// Returns the names of the resources whose `commands` match the call's command, or any script or target that it runs.
fn used_behind_command(selection: &Selection, file: &SettingsFile) -> Vec<String> {
    if file.uses.is_none() || !selection.follows_file() || selection.limit == Some(Limit::Shared) {
        return Vec::new();
    }
    let words: Vec<&str> = selection.command.iter().map(String::as_str).collect();
    let matches = |table: &&ResourceTable| table.commands.has_any_behind(&words, selection.folder);
    let matching = file.resources.iter().filter(matches);
    matching.map(|table| table.name.clone()).collect()
}

/// Returns the scope of a call that uses no resources. With a server, the file's scope is ignored, because it has no
/// meaning across machines.
pub fn scope_of_plain_call(selection: &Selection, file: &SettingsFile) -> Scope {
    let in_file = file
        .values
        .get(SCOPE.key)
        .filter(|_| !selection.has_server && !selection.ignores_file);
    let in_file = in_file.and_then(|(text, _)| SCOPE.parse(text).ok());
    selection.scope.or(in_file).unwrap_or(Scope::Project)
}

/// Names the setting that keeps a call from having the project to itself, if there is one, for an error message.
fn narrowing(
    selection: &Selection,
    scope: Option<Scope>,
    file: &SettingsFile,
) -> Option<&'static str> {
    let has_slots = match selection.limit {
        Some(limit) => limit != Limit::Exclusive,
        None => file.values.contains_key(SLOTS.key),
    };
    match scope {
        None => Some("--path"),
        Some(Scope::Clone | Scope::Worktree) => Some("a scope narrower than the project"),
        Some(Scope::Project) => has_slots.then_some("`slots` or --shared"),
    }
}

/// Returns the resources of a call that may need any of them, because the file has no `use`.
pub fn every_resource(file: &SettingsFile) -> Result<Vec<ResourceTable>> {
    if let Some((table, problem)) = shared_variable(&file.resources) {
        return Err(refusal_to_guess(table, &problem, file));
    }
    let is_same_for_all = |table: &&ResourceTable| {
        !table.env.is_empty()
            && !table
                .env
                .iter()
                .any(|rule| rule.value.differs_between_runs())
    };
    if let Some(table) = file.resources.iter().find(is_same_for_all) {
        let problem = format!(
            "the `env` of {} is the same for every run, so runlock cannot tell whether every suite should use it",
            table.name
        );
        return Err(refusal_to_guess(table, &problem, file));
    }
    Ok(file.resources.clone())
}

fn refusal_to_guess(table: &ResourceTable, problem: &str, file: &SettingsFile) -> Error {
    let with_variables = file.resources.iter().filter(|table| table.has_variables());
    let lines: Vec<String> = with_variables
        .map(|table| format!("`use = [{:?}]`", table.name))
        .collect();
    flaw(
        table,
        format!(
            "{problem}; list the resources that every call uses at the top of the file: {}, or `use = []` for none",
            lines.join(", ")
        ),
    )
}

/// Returns the resource called `name`, or an error if the file does not define it.
pub fn defined<'a>(name: &str, file: &'a SettingsFile) -> Result<&'a ResourceTable> {
    file.resource(name)
        .ok_or_else(|| Error::invalid(no_such_resource(name, file)))
}

fn no_such_resource(name: &str, file: &SettingsFile) -> String {
    let is_bare_key = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let key = if is_bare_key {
        name.to_owned()
    } else {
        format!("{name:?}")
    };
    let names: Vec<&str> = file
        .resources
        .iter()
        .map(|table| table.name.as_str())
        .collect();
    let others = if names.is_empty() {
        String::new()
    } else {
        format!(", which defines {}", names.join(", "))
    };
    format!(
        "there is no resource '{name}'; to define it, add the line [resources.{key}] to {FILE_NAME}{others}"
    )
}

fn refuse_shared_variables(resources: &[ResourceTable]) -> Result<()> {
    shared_variable(resources).map_or(Ok(()), |(table, problem)| Err(flaw(table, problem)))
}

/// Finds the first resource that sets the same variable as an earlier resource. Returns it with a description of the
/// conflict.
fn shared_variable(resources: &[ResourceTable]) -> Option<(&ResourceTable, String)> {
    let mut setters: BTreeMap<String, &str> = BTreeMap::new();
    for table in resources {
        let is_exclusive =
            |name: &&str| table.recipe.postgres.is_none() || *name != DATABASE_VARIABLE;
        let variables = table.variables().filter(is_exclusive).map(String::from);
        for variable in variables.chain([slot_variable(&table.name)]) {
            if let Some(other) = setters.insert(variable.clone(), &table.name) {
                return Some((
                    table,
                    format!(
                        "the resources {other} and {} both set {variable}",
                        table.name
                    ),
                ));
            }
        }
    }
    None
}

fn flaw(table: &ResourceTable, problem: String) -> Error {
    match &table.line {
        Some(line) => line.error(problem),
        None => Error::invalid(problem),
    }
}
