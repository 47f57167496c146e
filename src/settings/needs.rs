//! What a call takes, and whose variables it gets. This is the one answer for every way in.
//!
//! Forgetting something may cost time, and never data: a call that says nothing gets every resource's variables,
//! and where that would be a guess, it does not run.

use std::collections::BTreeMap;
use std::path::Path;

use super::file::{FILE_NAME, SettingsFile};
use super::resource::ResourceTable;
use super::table::{SCOPE, SLOTS};
use crate::error::{Error, Result};
use crate::lock::keys::kinds::Scope;
use crate::record::Limit;
use crate::resources::variables::slot_variable;

/// What a call says of itself, apart from the file.
#[derive(Clone)]
pub struct Selection<'a> {
    /// The resources that it names.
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

/// A lock that a call names, and that is no part of the project's.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherLock {
    NameOrLockFile,
    /// `--name` or `--lock-file` for a test suite, which uses the file's resources too.
    NameOfSuite,
    Path,
    /// `RUNLOCK_NAME`.
    Variable,
}

pub struct Needs {
    /// How much of the project's lock the call takes beside its resources.
    pub scope: Option<Scope>,
    /// It has a slot of each, and gets their variables. They are in the file's order.
    pub resources: Vec<ResourceTable>,
}

pub fn decide(selection: &Selection, file: &SettingsFile) -> Result<Needs> {
    // 1. A call that uses resources takes those. A server knows only the whole project.
    let mut resources = used(selection, file)?;
    // Without `use`, a suite may need any resource. Its own lock stands in for the project's.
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
        } else {
            selection.scope
        };
        return Ok(Needs { scope, resources });
    }

    // 2. Any other takes what it says. It gets no variables if the file or the call has said so.
    let has_chosen =
        file.uses.is_some() || !selection.follows_file() || selection.limit == Some(Limit::Shared);
    let has_variables = file.resources.iter().any(ResourceTable::has_variables);
    let scope = match selection.other_lock {
        // The variable replaces the project's lock only where that loses no variables.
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

    // 3. Nobody has said. Only a call that has the project to itself can have every resource.
    let Some(narrowing) = narrowing(selection, scope, file) else {
        return Ok(Needs {
            scope,
            resources: every_resource(file)?,
        });
    };
    match file.resources.iter().find(|table| !table.env.is_empty()) {
        Some(table) => {
            let doubt = format!(
                "with {narrowing}, this call would run without the variables of {}",
                table.name
            );
            Err(refusal_to_guess(table, &doubt, file))
        }
        None => Ok(without_resources),
    }
}

impl Selection<'_> {
    fn follows_file(&self) -> bool {
        !self.ignores_file && self.other_lock != Some(OtherLock::NameOrLockFile)
    }
}

/// The resources that a call names, and those that the file names for it.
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

/// The file's scope has no meaning across machines.
pub fn scope_of_plain_call(selection: &Selection, file: &SettingsFile) -> Scope {
    let in_file = file
        .values
        .get(SCOPE.key)
        .filter(|_| !selection.has_server && !selection.ignores_file);
    let in_file = in_file.and_then(|(text, _)| SCOPE.parse(text).ok());
    selection.scope.or(in_file).unwrap_or(Scope::Project)
}

/// What keeps a call from having the project to itself, in words.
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
        Some(Scope::Clone | Scope::Worktree) => Some("a narrower scope"),
        Some(Scope::Project) => has_slots.then_some("slots"),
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
        let doubt = format!(
            "the env of {} names no slot, port or run, so it may not be meant for every suite",
            table.name
        );
        return Err(refusal_to_guess(table, &doubt, file));
    }
    Ok(file.resources.clone())
}

fn refusal_to_guess(table: &ResourceTable, doubt: &str, file: &SettingsFile) -> Error {
    let with_variables = file.resources.iter().filter(|table| table.has_variables());
    let lines: Vec<String> = with_variables
        .map(|table| format!("`use = [{:?}]`", table.name))
        .collect();
    flaw(
        table,
        format!(
            "{doubt}; say at the top of the file what every call uses: {}, or `use = []` for none",
            lines.join(", ")
        ),
    )
}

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
        "there is no resource '{name}'; to have one, add the line [resources.{key}] to {FILE_NAME}{others}"
    )
}

fn refuse_shared_variables(resources: &[ResourceTable]) -> Result<()> {
    shared_variable(resources).map_or(Ok(()), |(table, problem)| Err(flaw(table, problem)))
}

/// The first resource that sets a variable of an earlier one, and that in words.
fn shared_variable(resources: &[ResourceTable]) -> Option<(&ResourceTable, String)> {
    let mut setters: BTreeMap<String, &str> = BTreeMap::new();
    for table in resources {
        for variable in table
            .variables()
            .cloned()
            .chain([slot_variable(&table.name)])
        {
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
