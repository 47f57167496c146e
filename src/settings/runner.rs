//! Decides what a test runner takes when it locks through the pytest plugin or a Node adapter. Such a runner does not
//! know whether it was started with `runlock --`, and it may ask after the project's code has already read its
//! variables.

use std::ffi::OsString;
use std::path::Path;

use super::file::{FILE_NAME, SettingsFile};
use super::flags::RunnerArgs;
use super::needs;
use super::needs::{Needs, Selection, defined};
use super::resource::ResourceTable;
use crate::error::{Error, Result};
use crate::lock::keys::kinds::Scope;
use crate::lock::keys::target::checked_name;
use crate::lock::request::outer_run::OuterRuns;

pub enum RunnerNeeds {
    Nothing,
    Own(Needs),
    /// The runner takes the enclosing run's keys in place of the project's, and these resources.
    AsOuterRun(Vec<ResourceTable>),
}

/// Validates the names of resources that the user typed.
pub fn checked_names(typed: &[OsString]) -> Result<Vec<String>> {
    typed
        .iter()
        .map(|name| checked_name("resource's name", name))
        .collect()
}

pub fn decide(
    selection: Selection,
    runner: &RunnerArgs,
    file: &SettingsFile,
    outer: Option<&OuterRuns>,
) -> Result<RunnerNeeds> {
    if runner.late {
        return after_imports(selection, file, outer);
    }
    let needs = before_imports(selection, runner, file, outer)?;
    let resources = match &needs {
        RunnerNeeds::Nothing => return Ok(needs),
        RunnerNeeds::Own(Needs { resources, .. }) | RunnerNeeds::AsOuterRun(resources) => resources,
    };
    if runner.only_looks && !resources.iter().any(ResourceTable::has_variables) {
        return Ok(RunnerNeeds::Nothing);
    }
    Ok(needs)
}

/// Returns the resources of the enclosing runs. A resource that the file does not define has only its name and its
/// number of slots.
pub fn of_outer_runs(outer: &OuterRuns, file: &SettingsFile) -> Vec<ResourceTable> {
    let table = |(name, slots): (&String, _)| match file.resource(name) {
        Some(table) => table.clone(),
        None => ResourceTable {
            slots,
            ..ResourceTable::named(name.clone())
        },
    };
    outer
        .resources
        .iter()
        .map(|resource| (&resource.name, resource.count))
        .map(table)
        .collect()
}

/// Returns the resources whose variables `runlock -- pytest` would get in `folder`, if it also used those in `named`.
pub fn giving_variables<'a>(
    file: &'a SettingsFile,
    named: &[String],
    folder: &Path,
) -> Vec<&'a ResourceTable> {
    let is_used = |table: &ResourceTable| {
        file.uses.as_ref().is_none_or(|list| {
            let mut names = list.names.iter().chain(named);
            names.any(|name| table.is_named(name)) || table.commands.has_any_of(&["pytest"], folder)
        })
    };
    file.resources
        .iter()
        .filter(|table| table.has_variables() && is_used(table))
        .collect()
}

/// Decides what a runner takes before it has imported any of the project's code.
fn before_imports(
    mut selection: Selection,
    runner: &RunnerArgs,
    file: &SettingsFile,
    outer: Option<&OuterRuns>,
) -> Result<RunnerNeeds> {
    // Take every resource that is not plain now, because modules read variables as they are imported. Only a plain
    // resource can wait until a test needs it.
    for name in checked_names(&runner.may_need)? {
        if !defined(&name, file)?.is_plain() {
            selection.named.push(name);
        }
    }
    let used = needs::used(&selection, file)?;
    let outer_resources = outer
        .map(|outer| of_outer_runs(outer, file))
        .unwrap_or_default();
    let is_asked_by_file =
        !used.is_empty() || outer_resources.iter().any(ResourceTable::has_variables);
    let is_asked =
        runner.plain || !selection.named.is_empty() || (is_asked_by_file && !runner.opted_out);
    if !is_asked {
        return Ok(RunnerNeeds::Nothing);
    }

    let plain_selection = Selection {
        named: Vec::new(),
        ..selection.clone()
    };
    let plain_part_takes_project = runner.plain && needs::used(&plain_selection, file)?.is_empty();
    match outer {
        Some(outer) if plain_part_takes_project || used.is_empty() => {
            // The enclosing run has the project to itself but took no resources, for example because it started in a
            // folder above the file. Take every resource now, as a plain call would, so that the tests do not use the
            // developer's own database.
            if used.is_empty()
                && outer.has_project_alone
                && outer_resources.is_empty()
                && file.uses.is_none()
            {
                return Ok(RunnerNeeds::AsOuterRun(needs::every_resource(file)?));
            }
            let mut resources = outer_resources;
            resources.retain(|table| !used.iter().any(|own| own.is_named(&table.name)));
            resources.extend(used);
            Ok(RunnerNeeds::AsOuterRun(resources))
        }
        _ => {
            if plain_part_takes_project && !used.is_empty() {
                selection.scope = Some(Scope::Project);
            }
            needs::decide(&selection, file).map(RunnerNeeds::Own)
        }
    }
}

/// Decides what a runner takes after it has imported the project's code, when it is too late to set variables.
/// `selection.scope` is set if a test asks for the whole project.
fn after_imports(
    selection: Selection,
    file: &SettingsFile,
    outer: Option<&OuterRuns>,
) -> Result<RunnerNeeds> {
    let had = outer
        .map(|outer| of_outer_runs(outer, file))
        .unwrap_or_default();
    let mut resources = Vec::new();
    for name in &selection.named {
        let table = defined(name, file)?;
        if had.iter().any(|had| had.is_named(name)) {
            continue;
        } else if !table.is_plain() {
            return Err(Error::invalid(format!(
                "a test needs {0}, which runlock must take before any module is imported; write `use = [{0:?}]` at \
                 the top \
                 of {FILE_NAME}, or `runlock_use = {0}` in pytest's settings",
                table.name
            )));
        }
        resources.push(table.clone());
    }
    let lacks_project = selection.scope.is_some() && !outer.is_some_and(|outer| outer.has_scope);
    if lacks_project && !(had.is_empty() && file.resources.iter().all(ResourceTable::is_plain)) {
        return Err(Error::invalid(
            "a test needs the whole project, but this project has resources, so runlock must take that lock before \
             any module is imported; name resources in the test's marker, or run `runlock --scope project -- pytest`",
        ));
    }
    let scope = match (lacks_project, resources.is_empty()) {
        (false, true) => return Ok(RunnerNeeds::Nothing),
        (false, false) => None,
        (true, false) => Some(Scope::Project),
        (true, true) if selection.other_lock.is_some() => None,
        (true, true) => Some(needs::scope_of_plain_call(
            &Selection {
                scope: None,
                ..selection
            },
            file,
        )),
    };
    Ok(RunnerNeeds::Own(Needs { scope, resources }))
}
