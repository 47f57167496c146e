//! Choosing among the slots and the ports that are free.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::lock::admission::{Contender, ports, resources};
use crate::lock::keys::Worktree;
use crate::lock::store::Folder;
use crate::record::{Allotment, PortRange, Resource, Slot, WantedPorts, text};
use crate::sys::port::PortState;

/// A port that is closing is free after a minute. One that stays so for longer than this is in use.
const CLOSING_PATIENCE: Duration = Duration::from_secs(130);

pub struct Chosen {
    pub allotment: Allotment,
    /// The resources whose slot this worktree was the last to have.
    pub warm: Vec<Resource>,
}

/// What a call has learned of ports from trying them. It tries a port only once that is its own on record, so
/// that its try is never in the way of another run's server.
#[derive(Default)]
pub struct PortSearch {
    in_use: BTreeMap<u16, PortState>,
    first_shortage: Option<Instant>,
}

impl PortSearch {
    pub fn note(&mut self, in_use: Vec<(u16, PortState)>) {
        self.in_use.extend(in_use);
    }

    /// Whether there would be enough ports for `me`, once the other runs had ended and closing ports had closed.
    /// The search then starts afresh.
    pub fn can_wait_help(
        &mut self,
        me: Contender,
        wanted: &WantedPorts,
        holders: &[Contender],
    ) -> bool {
        let may_close = self
            .first_shortage
            .get_or_insert_with(Instant::now)
            .elapsed()
            < CLOSING_PATIENCE;
        let mut lost = ports::taken(
            wanted.range,
            holders.iter().filter(|holder| me.holds_up(holder)),
        );
        for (port, state) in std::mem::take(&mut self.in_use) {
            if state == PortState::Unavailable || !may_close {
                lost.insert(port);
            }
        }
        let needed = wanted
            .names
            .iter()
            .filter(|name| ports::lent(me, name, holders).is_none());
        lost.len() + needed.count() <= wanted.range.size()
    }
}

/// Gives `None` if too few ports are left.
pub fn choose(
    me: Contender,
    holders: &[Contender],
    worktree: &Worktree,
    folder: &Folder,
    search: &PortSearch,
) -> Option<Chosen> {
    let mut chosen = Chosen {
        allotment: Allotment::default(),
        warm: Vec::new(),
    };
    for resource in &me.terms.resources {
        let free = resources::free_slots(me, resource, holders).unwrap_or_default();
        let (slot, is_warm) = sticky_slot(resource, &free, worktree, folder);
        chosen.allotment.slots.insert(resource.name.clone(), slot);
        if is_warm {
            chosen.warm.push(resource.clone());
        }
    }
    if let Some(wanted) = &me.terms.ports {
        let mut taken = ports::taken(wanted.range, holders);
        taken.extend(search.in_use.keys());
        for name in &wanted.names {
            let seed = format!("{}\0{}\0{name}", me.user, worktree.path);
            let port = ports::lent(me, name, holders)
                .or_else(|| first_free(wanted.range, &seed, &taken))?;
            taken.insert(port);
            chosen.allotment.ports.insert(name.clone(), port);
        }
    }
    Some(chosen)
}

/// A slot that this worktree was the last to have, or else the lowest that nobody has had, or else the one that has
/// been unused for longest. Returns whether it is of the first kind.
fn sticky_slot(
    resource: &Resource,
    free: &[Slot],
    worktree: &Worktree,
    folder: &Folder,
) -> (Slot, bool) {
    let mut uses = folder.last_uses(resource, free);
    uses.sort_by_key(|last_use| last_use.at);
    if let Some(own) = uses
        .iter()
        .rfind(|last_use| last_use.worktree == worktree.identity)
    {
        return (own.slot, true);
    }
    let used: BTreeSet<Slot> = uses.iter().map(|last_use| last_use.slot).collect();
    let never_used = free.iter().copied().find(|slot| !used.contains(slot));
    let least_recent = uses.first().map(|last_use| last_use.slot);
    (never_used.or(least_recent).unwrap_or_default(), false)
}

/// The search starts at a place that `seed` gives, so that a worktree usually gets the same port again.
fn first_free(range: PortRange, seed: &str, taken: &BTreeSet<u16>) -> Option<u16> {
    let start = range.low + (text::digest(seed) % range.size() as u128) as u16;
    (start..=range.high)
        .chain(range.low..start)
        .find(|port| !taken.contains(port))
}
