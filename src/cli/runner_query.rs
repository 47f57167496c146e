//! Answers the test runners' questions about `.runlock.toml`, which only the binary parses. No lock is taken.
//!
//! The answer is a JSON string that the plugin or adapter shows to the user, or `null` if there is nothing to say.

use std::path::{Path, PathBuf};

use clap::Parser;

use super::args::{Arguments, QueryArgs};
use super::output;
use crate::environment::variable;
use crate::error::Result;
use crate::lock::request::outer_run::runs_around;
use crate::project::workplace::Workplace;
use crate::settings::file::SettingsFile;
use crate::settings::flags::CallArgs;
use crate::settings::resource::ResourceTable;
use crate::settings::runner::{checked_names, giving_variables};
use crate::settings::{CallKind, Settings};
use crate::sys::process;
use crate::text;

pub fn answer(query: &QueryArgs, call: &CallArgs) -> Result<()> {
    let settings = Settings::resolve(call, CallKind::Look, &[])?;
    let named = checked_names(&[&call.common.resources[..], &call.runner.may_need].concat())?;
    let message = if query.without_lock {
        variables_not_given(&settings, &named)?
    } else {
        unread_file(&settings.call.workplace, &query.collected_in, &named)?
    };
    output::answer(&text::json_for_terminal(
        &message.as_ref().map(output::line),
    ))
}

/// The warning for `pytest --no-runlock`. It leaves out the variables that an enclosing run has set.
fn variables_not_given(settings: &Settings, named: &[String]) -> Result<Option<String>> {
    let workplace = &settings.call.workplace;
    let file = SettingsFile::of(workplace)?;
    // `--no-runlock` is also the way around a lock folder that cannot be used.
    let outer = runs_around(&settings.call.lock, workplace).unwrap_or_default();
    let mut names: Vec<&str> = Vec::new();
    for table in giving_variables(&file, named, workplace.project_folder()?) {
        let mut held = outer.iter().flat_map(|outer| &outer.resources);
        let is_held = held.any(|resource| table.is_named(&resource.name));
        let missing = table
            .variables()
            .filter(|name| !is_held || variable(name).is_none());
        names.extend(missing);
    }
    Ok((!names.is_empty()).then(|| {
        format!(
            "with --no-runlock, these variables keep your own values, so the tests may change your own data: {}",
            names.join(", ")
        )
    }))
}

/// The error for tests in `folders` that are below a file which gives variables and which nobody has read.
fn unread_file(
    workplace: &Workplace,
    folders: &[PathBuf],
    named: &[String],
) -> Result<Option<String>> {
    let mut read = vec![SettingsFile::of(workplace)?];
    let file_in = |folder: &PathBuf| SettingsFile::of(&Workplace::of_project(folder)?);
    // Return early if no folder has another settings file, which is the usual case. The next step inspects other
    // processes, and a sandbox may forbid that.
    let has_no_other_file =
        |folder| file_in(folder).is_ok_and(|file| read[0].paths.starts_with(&file.paths));
    if folders.iter().all(has_no_other_file) {
        return Ok(None);
    }
    for call in enclosing_calls()? {
        if call.common.no_config {
            return Ok(None);
        }
        // A relative path may not lead anywhere from this process's folder.
        if let Some(Ok(project)) = call.common.project.as_deref().map(Workplace::of_project) {
            read.push(SettingsFile::of(&project)?);
        }
    }
    let own_folder = workplace.project_folder()?;
    let given: Vec<&ResourceTable> = read
        .iter()
        .flat_map(|file| giving_variables(file, named, own_folder))
        .collect();
    let is_given = |table: &ResourceTable| {
        given
            .iter()
            .any(|other| other.is_named(&table.name) && file_of(other) == file_of(table))
    };
    for folder in folders {
        let file = file_in(folder)?;
        let is_unread = |path: &PathBuf| !read.iter().any(|file| file.paths.contains(path));
        let Some(unread) = file.paths.iter().rposition(is_unread) else {
            continue;
        };
        let names: Vec<&str> = giving_variables(&file, named, folder)
            .into_iter()
            .filter(|table| !is_given(table))
            .flat_map(ResourceTable::variables)
            .collect();
        if !names.is_empty() {
            return Ok(Some(format!(
                "some tests are below {}, but runlock has not read that file, so they would run without {}. \
                 No tests ran. Run those tests separately, from the folder {}",
                file.source(unread).display(),
                names.join(", "),
                file.paths[unread].parent().unwrap_or(folder).display()
            )));
        }
    }
    Ok(None)
}

fn file_of(table: &ResourceTable) -> Option<&Path> {
    table.line.as_ref().map(|line| &*line.path)
}

/// The options of each `runlock -- COMMAND` above this process.
///
/// They come from the command lines, because a tool such as tox may have filtered the environment on the way.
fn enclosing_calls() -> Result<Vec<CallArgs>> {
    let calls = process::ancestors()?
        .into_iter()
        .map(|ancestor| ancestor.arguments())
        .filter(|words| {
            words
                .first()
                .is_some_and(|program| Path::new(program).ends_with("runlock"))
        })
        .filter_map(|words| Arguments::try_parse_from(words).ok());
    Ok(calls.map(|arguments| arguments.call).collect())
}
