//! Decides which ports are free according to the records. The runs of all locks share the ports.

use std::collections::BTreeSet;

use super::contender::Contender;
use super::resources;
use crate::record::{Id, Limit, PortRange, Resource};

/// Returns the port that `me` borrows from a run or lease around it. That is the port of the same resource and slot,
/// or of the same `--port` on the same lock. Calls inside the lender take turns with it. A lease borrows no port,
/// because it outlives the runs around it.
pub fn lent(me: Contender, name: &str, holders: &[Contender]) -> Option<u16> {
    if me.terms.holder.is_some() {
        return None;
    }
    let lender = match resource_with_port(me, name) {
        Some(resource) => resources::lender(me, resource, holders)?,
        None if me.terms.limit == Limit::Shared => return None,
        None => me
            .enclosing(holders)
            .find(|outer| outer.terms.keys.paths() == me.terms.keys.paths())?,
    };
    lender.allocation.ports.get(name).copied()
}

fn resource_with_port<'a>(call: Contender<'a>, name: &str) -> Option<&'a Resource> {
    let has_it = |resource: &&Resource| resource.ports.iter().any(|port| port == name);
    call.terms.resources.iter().find(has_it)
}

/// Returns the port that is already fixed for `me` under this name, because `me` has borrowed or kept it.
pub fn given(me: Contender, name: &str, holders: &[Contender]) -> Option<u16> {
    lent(me, name, holders).or_else(|| me.terms.ports.as_ref()?.kept.get(name).copied())
}

/// Returns how many ports `me` still has to choose.
pub fn wanted(me: Contender, holders: &[Contender]) -> usize {
    let names = me.terms.ports.iter().flat_map(|ports| &ports.names);
    names
        .filter(|name| given(me, name, holders).is_none())
        .count()
}

pub fn taken<'a>(
    range: PortRange,
    holders: impl IntoIterator<Item = &'a Contender<'a>>,
) -> BTreeSet<u16> {
    let ports = holders
        .into_iter()
        .flat_map(|holder| holder.allocation.ports.values());
    ports
        .copied()
        .filter(|&port| range.contains(port))
        .collect()
}

/// The holders that have a port in `range`.
pub fn owners(range: PortRange, holders: &[Contender]) -> Vec<Id> {
    let has_one = |holder: &&Contender| {
        holder
            .allocation
            .ports
            .values()
            .any(|&port| range.contains(port))
    };
    holders
        .iter()
        .filter(has_one)
        .map(|holder| holder.id)
        .collect()
}

/// Returns the holders that have the ports which `me` lacks.
pub(super) fn blockers(me: Contender, holders: &[Contender]) -> Vec<Id> {
    let Some(ports) = &me.terms.ports else {
        return Vec::new();
    };
    if taken(ports.range, holders).len() + wanted(me, holders) > ports.range.size() {
        return owners(ports.range, holders);
    }
    // A waiter of version 0.4 may ask for ports that it has kept. Any holder that has one of them blocks that waiter.
    let has_kept_port = |holder: &&Contender| {
        !me.is_inside(holder.id)
            && ports
                .kept
                .values()
                .any(|&port| holder.allocation.has_port(port))
    };
    holders
        .iter()
        .filter(has_kept_port)
        .map(|holder| holder.id)
        .collect()
}

/// Whether `me` would leave too few ports for `waiter`.
pub(super) fn are_too_few_for_both(
    me: Contender,
    waiter: Contender,
    holders: &[Contender],
) -> bool {
    let (Some(mine), Some(theirs)) = (&me.terms.ports, &waiter.terms.ports) else {
        return false;
    };
    let needed = taken(theirs.range, holders).len() + wanted(waiter, holders) + wanted(me, holders);
    mine.range.overlaps(theirs.range) && needed > theirs.range.size()
}

/// Whether no holder has a port that `me` has chosen. Ports that `me` borrows do not count.
pub(super) fn are_mine_alone(me: Contender, holders: &[Contender]) -> bool {
    me.allocation.ports.iter().all(|(name, &port)| {
        lent(me, name, holders) == Some(port)
            || !holders
                .iter()
                .any(|holder| holder.allocation.has_port(port))
    })
}
