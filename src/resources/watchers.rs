//! Remembers the slots and ports of each watcher, in `marks/watchers/`. A watcher is a test runner in watch mode, which
//! takes the lock once for each round of tests. Later rounds get the same slots and ports as the first, and no other
//! call gets those ports until the watcher ends.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::postgres::names::RunName;
use crate::error::Result;
use crate::lock::store::folder::{Folder, Location, Part};
use crate::lock::store::holders::Holders;
use crate::lock::store::records::Store;
use crate::record::{Allocation, Header, Id, MAX_RECORD_BYTES};
use crate::sys;
use crate::sys::{Dir, Domain, Errno, Process};
use crate::text;

const WATCHERS: &str = "watchers";
/// How long a watcher in another pid namespace counts as alive after its last round. runlock cannot see it end.
const UNSEEN_KEPT: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Watcher {
    process: Process,
    domain: Domain,
    #[serde(rename = "allotment")]
    pub allocation: Allocation,
}

impl Watcher {
    /// Whether `round` is one of this watcher's rounds.
    pub fn is_behind(&self, round: &Header) -> bool {
        round.parent == Some(self.process) && round.domain == self.domain
    }
}

impl Folder {
    pub fn note_watcher(&self, round: &Header) -> sys::Result<()> {
        let Some(process) = round.parent.filter(|_| !round.allocation.is_empty()) else {
            return Ok(());
        };
        let watcher = Watcher {
            process,
            domain: round.domain.clone(),
            allocation: round.allocation.clone(),
        };
        let name = Id::derived_from(&text::json_line(&(process, &watcher.domain))).to_string();
        let marks = self.marks()?;
        match marks.make_folder(WATCHERS) {
            Err(error) if !error.is(Errno::EEXIST) => return Err(error),
            _ => {}
        }
        let watchers = marks.folder(WATCHERS)?;
        watchers
            .publish(&round.id.draft_name(), name, &text::json_line(&watcher))
            .map(drop)
    }

    /// Returns the watchers that are still alive, and removes the notes of those that have ended.
    pub fn watchers(&self, here: &Domain) -> Vec<Watcher> {
        let marks = self.part(Part::Marks).ok().flatten();
        let Some(notes) = marks.and_then(|marks| marks.folder(WATCHERS).ok()) else {
            return Vec::new();
        };
        let names = notes.names().unwrap_or_default();
        let names = names.iter().filter_map(|name| name.to_str());
        names
            .filter(|name| name.parse::<Id>().is_ok())
            .filter_map(|name| living(&notes, name, here))
            .collect()
    }
}

/// Makes a round ask for the slots and ports of its watcher's first round, because whatever that round started, such as
/// a server, is still using them.
/// Returns the first round's databases, which every round uses too.
pub fn ask_for_the_same_again(
    round: &mut Header,
    location: &Location,
) -> Result<BTreeMap<String, String>> {
    let watchers = location
        .open()?
        .map(|folder| folder.watchers(&round.domain))
        .unwrap_or_default();
    let Some(first) = watchers
        .into_iter()
        .find(|watcher| watcher.is_behind(round))
    else {
        return Ok(BTreeMap::new());
    };
    for resource in &mut round.terms.resources {
        let slot = first.allocation.slots.get(&resource.name).copied();
        resource.only_slot = slot.filter(|&slot| slot < resource.count);
    }
    if let Some(ports) = &mut round.terms.ports {
        ports.kept = first.allocation.ports;
    }
    Ok(first.allocation.databases)
}

/// Returns those of `runs` whose databases no holder and no watcher in this lock folder has.
pub fn not_running(store: &Store, mut runs: Vec<RunName>) -> sys::Result<Vec<RunName>> {
    if runs.is_empty() {
        return Ok(runs);
    }
    let holders = Holders::look(store, None)?;
    let watchers = store.folder.watchers(&store.judge.domain);
    let has = |watcher: &Watcher, run: &RunName| {
        watcher
            .allocation
            .databases
            .values()
            .any(|name| *name == run.copy())
    };
    runs.retain(|run| {
        holders.get(run.id).is_none() && !watchers.iter().any(|watcher| has(watcher, run))
    });
    Ok(runs)
}

fn living(notes: &Dir, name: &str, here: &Domain) -> Option<Watcher> {
    let note = notes.read(name, MAX_RECORD_BYTES).ok()??;
    let watcher: Watcher = serde_json::from_slice(&note.bytes).ok()?;
    let has_ended = if watcher.domain == *here {
        watcher.process.has_ended()
    } else {
        note.stat.age() > UNSEEN_KEPT
    };
    if has_ended {
        // If this fails, the next look tries again.
        let _ = notes.remove(name);
        return None;
    }
    Some(watcher)
}
