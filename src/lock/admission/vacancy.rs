//! Checks whether a call's keys, resources and ports are free, given the current holders.

use super::conflict::Vacancy;
use super::contender::Contender;
use super::{conflict, ports, resources};

/// Checks the keys and the resources together, because a call takes all of them or none.
pub(super) fn of_locks(me: Contender, holders: &[Contender]) -> Vacancy {
    let vacancy = conflict::vacancy(me, holders);
    let mut blockers = vacancy.clone().err().unwrap_or_default();
    for resource in &me.terms.resources {
        if let Err(users) = resources::free_slots(me, resource, holders) {
            blockers.extend(users);
        }
    }
    blockers.sort();
    blockers.dedup();
    if blockers.is_empty() {
        vacancy
    } else {
        Err(blockers)
    }
}

pub(super) fn of_locks_and_ports(me: Contender, holders: &[Contender]) -> Vacancy {
    let slots = of_locks(me, holders)?;
    let blockers = ports::blockers(me, holders);
    if blockers.is_empty() {
        Ok(slots)
    } else {
        Err(blockers)
    }
}

/// The holders that `me` competes with, whether or not it would fit beside them.
pub fn rivals<'a>(
    me: Contender,
    holders: &'a [Contender<'a>],
) -> impl Iterator<Item = &'a Contender<'a>> {
    holders.iter().filter(move |other| {
        let uses_too = |resource| resources::both_use(me, other, resource, holders);
        conflict::competes(me, other, holders) || me.terms.resources.iter().any(uses_too)
    })
}
