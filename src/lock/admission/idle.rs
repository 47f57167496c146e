//! Which idle runs must give way.

use super::contender::Contender;
use super::decide::{Decision, decide};
use crate::record::{Capacity, Id};

/// Returns a minimal set of `idle` holders whose end would let a waiter go. It does so for the first waiter that
/// stopping idle holders can help.
///
/// `idle` is in the order in which the holders should be stopped. `ending` lists the holders that are already ending.
pub fn must_give_way(
    idle: &[Id],
    ending: &[Id],
    holders: &[Contender],
    waiters: &[Contender],
    budget: Capacity,
) -> Vec<Id> {
    for (index, &waiter) in waiters.iter().enumerate() {
        let others = [&waiters[..index], &waiters[index + 1..]].concat();
        let could_go_without = |stopped: &[Id]| {
            let stays = |holder: &Contender| {
                !stopped
                    .iter()
                    .chain(ending)
                    .any(|&id| holder.id == id || holder.is_inside(id))
            };
            let staying: Vec<Contender> = holders.iter().copied().filter(stays).collect();
            matches!(decide(waiter, &staying, &others, budget), Decision::Go(_))
        };
        if could_go_without(&[]) || !could_go_without(idle) {
            continue;
        }
        let mut needed = idle.to_vec();
        for spared in idle.iter().rev() {
            let fewer: Vec<Id> = needed.iter().copied().filter(|id| id != spared).collect();
            if could_go_without(&fewer) {
                needed = fewer;
            }
        }
        return needed;
    }
    Vec::new()
}
