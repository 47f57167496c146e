//! Ports, as far as the records tell. They are shared out among the runs of every lock.

use std::collections::BTreeSet;

use super::contender::Contender;
use crate::record::{Id, PortRange};

/// The port that a run or lease around `me` has under this name. A lease outlives those, so it borrows none.
pub fn lent(me: Contender, name: &str, holders: &[Contender]) -> Option<u16> {
    if me.terms.holder.is_some() {
        return None;
    }
    me.enclosing(holders)
        .find_map(|outer| outer.allotment.ports.get(name).copied())
}

/// How many ports `me` needs of its own.
pub(super) fn wanted(me: Contender, holders: &[Contender]) -> usize {
    let names = me.terms.ports.iter().flat_map(|ports| &ports.names);
    names
        .filter(|name| lent(me, name, holders).is_none())
        .count()
}

pub fn taken<'a>(
    range: PortRange,
    holders: impl IntoIterator<Item = &'a Contender<'a>>,
) -> BTreeSet<u16> {
    let ports = holders
        .into_iter()
        .flat_map(|holder| holder.allotment.ports.values());
    ports
        .copied()
        .filter(|&port| range.contains(port))
        .collect()
}

/// The holders that have a port in `range`.
pub fn owners(range: PortRange, holders: &[Contender]) -> Vec<Id> {
    let has_one = |holder: &&Contender| {
        holder
            .allotment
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

/// The holders that have the ports which `me` lacks.
pub(super) fn blockers(me: Contender, holders: &[Contender]) -> Vec<Id> {
    match &me.terms.ports {
        Some(ports)
            if taken(ports.range, holders).len() + wanted(me, holders) > ports.range.size() =>
        {
            owners(ports.range, holders)
        }
        _ => Vec::new(),
    }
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

/// Whether no holder has a port that `me` has chosen, other than by the same loan.
pub(super) fn are_mine_alone(me: Contender, holders: &[Contender]) -> bool {
    me.allotment.ports.iter().all(|(name, &port)| {
        lent(me, name, holders) == Some(port)
            || !holders.iter().any(|holder| holder.allotment.has_port(port))
    })
}
