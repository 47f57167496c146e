//! Describes the state of each slot of a call's resources for `runlock doctor`.

use std::time::Duration;

use crate::cli::{messages, units};
use crate::error::Result;
use crate::lock::request::Request;
use crate::lock::store::holders::Holders;
use crate::record::{Id, Slot};
use crate::resources::allocator::ResourceAllocator;
use crate::resources::inputs::Snapshot;
use crate::resources::slot_choice::ChosenSlot;
use crate::settings::Settings;
use crate::status;
use crate::sys::Stat;

const SLOTS_SHOWN: Slot = 32;

/// Returns a name and a description for each slot, and for each resource's inputs.
pub fn describe(
    settings: &Settings,
    request: &Request,
    allocator: &ResourceAllocator,
) -> Result<Vec<(String, String)>> {
    let mut rows = Vec::new();
    if settings.resources.is_empty() {
        return Ok(rows);
    }
    let folder = request.location.open()?;
    let resource_request = &settings.call.resource_request;
    let chooser = allocator.slot_chooser(&request.header, &Holders::default(), folder.as_ref());
    let holders = status::holder_ids(&settings.call.lock)?;
    for resource in &request.header.terms.resources {
        let recipe = &resource_request.recipes[&resource.name];
        if let Some(inputs) = &recipe.inputs {
            let snapshot = Snapshot::take(&recipe.folder, inputs)?;
            let matches: Vec<String> = snapshot.counts().iter().map(describe_match).collect();
            rows.push((format!("{} inputs", resource.name), matches.join("; ")));
        }
        // The slots of a `postgres` resource hold nothing, so only the log of its latest `setup` is of interest.
        if recipe.postgres.is_some() {
            let logs = (0..resource.count)
                .filter_map(|slot| folder.as_ref()?.setup_log_path(resource, slot));
            let latest =
                logs.min_by_key(|log| Stat::at(log).map_or(Duration::MAX, |stat| stat.age()));
            rows.extend(latest.map(|log| {
                (
                    format!("{} setup log", resource.name),
                    log.display().to_string(),
                )
            }));
            continue;
        }
        for slot in 0..resource.count.min(SLOTS_SHOWN) {
            let found = chooser.look_at(resource, slot);
            let mut parts = vec![readiness(&found, &holders)];
            parts.extend(last_use(&found));
            // Expand only the slot, because the caller's variables may contain secrets.
            let rules = resource_request.env_of(&resource.name);
            parts.extend(rules.map(|rule| format!("{}={}", rule.name, rule.value.with_slot(slot))));
            let log = folder
                .as_ref()
                .and_then(|folder| folder.setup_log_path(resource, slot));
            parts.extend(
                log.map(|log| format!("the output of its last setup is in {}", log.display())),
            );
            rows.push((format!("{} slot {slot}", resource.name), parts.join("; ")));
        }
        if resource.count > SLOTS_SHOWN {
            rows.push((
                resource.name.clone(),
                format!("and {} more slots", resource.count - SLOTS_SHOWN),
            ));
        }
    }
    Ok(rows)
}

fn describe_match((entry, count): &(String, usize)) -> String {
    let noun = if *count == 1 { "file" } else { "files" };
    format!("{entry} matches {count} {noun}")
}

fn readiness(found: &ChosenSlot, holders: &[Id]) -> String {
    let last_holder = found.state.note.as_ref().and_then(|note| note.holder);
    match (
        last_holder.filter(|id| holders.contains(id)),
        found.not_ready,
    ) {
        (Some(id), _) => format!("in use by {id}"),
        (None, Some(not_ready)) => format!("not ready: {not_ready}"),
        (None, None) => "ready".into(),
    }
}

/// Says when and where the slot was last used, if its note records the folder.
fn last_use(found: &ChosenSlot) -> Option<String> {
    let note = found
        .state
        .note
        .as_ref()
        .filter(|note| !note.path.is_empty())?;
    Some(format!(
        "last used {} ago in {}",
        units::time_since(note.at),
        messages::folder(&note.path)
    ))
}
