//! A call's settings, in words.

use std::time::Duration;

use crate::cli::settings::FILE_NAME;
use crate::cli::settings::resources::ResourceTable;
use crate::cli::{units, values};
use crate::lock::Scope;
use crate::lock::provision::Workers;
use crate::record::{Limit, PortRange};
use crate::run::Call;

pub fn describe_resource(table: &ResourceTable) -> String {
    let mut parts = vec![units::counted(table.slots.into(), "slot")];
    if !table.ports.is_empty() {
        parts.push(format!("ports {}", table.ports.join(", ")));
    }
    let variables: Vec<&str> = table.env.iter().map(|rule| rule.name.as_str()).collect();
    if !variables.is_empty() {
        parts.push(format!("sets {}", variables.join(", ")));
    }
    format!("{} ({FILE_NAME}, line {})", parts.join("; "), table.line)
}

fn name_of<T: PartialEq>(choices: values::Choices<T>, value: T) -> String {
    let found = choices.iter().find(|(_, choice)| *choice == value);
    found.map_or("", |(name, _)| name).into()
}

/// Each setting's key, and its value in words.
pub fn values_of(call: &Call) -> [(&'static str, String); 15] {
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
                .map(|(name, count)| format!("{count} of {name}"));
            counts.collect::<Vec<_>>().join(", ")
        }
        Limit::Exclusive => "none: exclusive".into(),
        Limit::Shared => "none: shared".into(),
        Limit::Slots(count) => count.to_string(),
    };
    let ports = match &lock.provisions.ports {
        Some(ports) => format!("{} from {}", ports.names.join(", "), ports.range),
        None => format!("none of {}", PortRange::DEFAULT),
    };
    let workers = match lock.provisions.workers {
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
        ("fit", sharing.waits_for_room.to_string()),
        ("memory", memory),
        ("cpus", cpus),
        ("time-limit", time(run.time_limit, "none")),
        ("idle-limit", time(run.idle_limit, "none")),
        ("grace", time(Some(run.ending.grace()), "")),
        (
            "leftovers",
            name_of(values::LEFTOVERS, run.ending.leftovers),
        ),
        ("private-tmp", run.has_private_tmp.to_string()),
        ("holder", holder.into()),
    ]
}
