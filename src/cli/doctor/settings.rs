//! Describes a call's settings for `runlock doctor`.

use std::time::Duration;

use crate::cli::units;
use crate::lock::keys::kinds::Scope;
use crate::record::{Limit, PortRange};
use crate::resources::recipe::ScriptKind;
use crate::resources::request::Workers;
use crate::run::options::Call;
use crate::settings::file::{FILE_NAME, SettingsFile};
use crate::settings::resource::ResourceTable;
use crate::settings::toml_input::FileLine;
use crate::settings::{Settings, values};

/// Describes a line of a settings file. The folder is left out if only one file was read.
pub fn short_place(line: &FileLine, settings: &Settings) -> String {
    match settings.file.paths.len() {
        1 => format!("{FILE_NAME}, line {}", line.number),
        _ => line.to_string(),
    }
}

pub fn describe_files(file: &SettingsFile) -> Vec<String> {
    if file.paths.is_empty() {
        return vec!["none".into()];
    }
    let describe = |index| {
        let remark = match index < file.paths_in_main_worktree.len() {
            true => " (from the main worktree, because this worktree lacks it)",
            false => "",
        };
        format!("{}{remark}", file.source(index).display())
    };
    (0..file.paths.len()).map(describe).collect()
}

pub fn what_it_takes(settings: &Settings) -> String {
    let target = &settings.call.lock.target;
    let mut parts = Vec::new();
    match target.scope {
        Some(Scope::Project) => parts.push("the whole project".to_owned()),
        Some(scope) => parts.push(format!("this {}", name_of(values::SCOPES, scope))),
        None if target.resources.is_empty() && !target.names_other_locks() => {
            parts.push("the whole project".to_owned())
        }
        None => {}
    }
    if target.scope != Some(Scope::Project) {
        parts.extend(
            target
                .resources
                .iter()
                .map(|resource| format!("a slot of {}", resource.name)),
        );
    }
    if target.names_other_locks() {
        parts.push("the locks that it names".into());
    }
    parts.join(", ")
}

/// Lists the variables that the call gets. Placeholders are not expanded, because the caller's variables may contain
/// secrets.
pub fn what_it_gets(settings: &Settings) -> String {
    let mut variables = Vec::new();
    for table in &settings.resources {
        variables.extend(table.ports.iter().map(|name| format!("a port in {name}")));
        variables.extend(
            table
                .env
                .iter()
                .map(|rule| format!("{}={}", rule.name, rule.value)),
        );
    }
    let databases = settings.call.resource_request.databases.iter();
    variables
        .extend(databases.map(|developer| format!("a fresh database from {}", developer.resource)));
    if variables.is_empty() {
        "no variables from resources".into()
    } else {
        variables.join(", ")
    }
}

pub fn describe_resource(table: &ResourceTable, settings: &Settings) -> String {
    let mut parts = vec![units::counted(table.slots.into(), "slot")];
    if !table.ports.is_empty() {
        parts.push(format!("ports {}", table.ports.join(", ")));
    }
    let is_port = |name: &str| table.ports.iter().any(|port| port == name);
    let variables: Vec<&str> = table.variables().filter(|name| !is_port(name)).collect();
    if !variables.is_empty() {
        parts.push(format!("sets {}", variables.join(", ")));
    }
    for kind in [ScriptKind::Setup, ScriptKind::Before, ScriptKind::After] {
        parts.extend(table.recipe.script(kind).map(|_| format!("has {kind}")));
    }
    let place = table.line.as_ref().map(|line| short_place(line, settings));
    format!("{} ({})", parts.join("; "), place.unwrap_or_default())
}

fn name_of<T: PartialEq>(choices: values::Choices<T>, value: T) -> String {
    let found = choices.iter().find(|(_, choice)| *choice == value);
    found.map_or("", |(name, _)| name).into()
}

/// Returns each setting's key and a description of its value.
pub fn values_of(call: &Call) -> [(&'static str, String); 16] {
    let Call {
        lock, sharing, run, ..
    } = call;
    let time = |time: Option<Duration>, none: &str| {
        time.map_or(none.into(), |time| {
            humantime::format_duration(time).to_string()
        })
    };
    let slots = match lock.limit {
        _ if !lock.target.resources.is_empty() => {
            let counts = lock
                .target
                .resources
                .iter()
                .map(|selection| format!("{} of {}", selection.count, selection.name));
            counts.collect::<Vec<_>>().join(", ")
        }
        Limit::Exclusive => "none (one run at a time)".into(),
        Limit::Shared => "none (any number of shared runs)".into(),
        Limit::Slots(count) => count.to_string(),
    };
    let ports = match &call.resource_request.ports {
        Some(ports) => format!("{} from {}", ports.names.join(", "), ports.range),
        None => format!("none (the range is {})", PortRange::DEFAULT),
    };
    let workers = match call.resource_request.workers {
        Some(Workers::Auto) => "auto".into(),
        Some(Workers::Count(count)) => count.to_string(),
        None => "not set".into(),
    };
    let scope = lock.target.scope.unwrap_or(Scope::Project);
    let memory = sharing.memory_bytes.map_or("learned".into(), units::size);
    let cpus = match sharing.millicpus {
        Some(millicpus) => (millicpus as f64 / 1000.0).to_string(),
        None => "learned".into(),
    };
    let holder = lock.holder.as_ref().map_or("none", |holder| &holder.name);
    [
        ("scope", name_of(values::SCOPES, scope)),
        ("slots", slots),
        ("ports", ports),
        ("workers", workers),
        ("wait", time(lock.wait, "forever")),
        ("priority", name_of(values::PRIORITIES, sharing.priority)),
        ("fit", sharing.waits_for_capacity.to_string()),
        ("memory", memory),
        ("cpus", cpus),
        ("time-limit", time(run.time_limit, "none")),
        (
            "memory-limit",
            run.memory_limit.map_or("none".into(), units::size),
        ),
        ("idle-limit", time(run.idle_limit, "none")),
        ("grace", time(Some(run.stop_rules.grace()), "")),
        (
            "leftovers",
            name_of(values::LEFTOVERS, run.stop_rules.leftovers),
        ),
        ("private-tmp", run.has_private_tmp.to_string()),
        ("holder", holder.into()),
    ]
}
