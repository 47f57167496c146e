//! The error for a wait that could never end.

use crate::lock::admission::Refusal;
use crate::lock::holder::census::Holders;
use crate::lock::{Cause, Error, Listing};
use crate::record::{LockSpec, PortRange};

pub fn error(refusal: Refusal, mine: &LockSpec, holders: &Holders) -> Error {
    Error::from(match refusal {
        Refusal::ExclusiveInsideShared(run) => Cause::ExclusiveInsideShared(run),
        Refusal::LeaseInsideRun(run) => Cause::LeaseInsideRun(run),
        Refusal::AlreadyLeased(lease) => Cause::AlreadyLeased {
            holder: mine.holder.clone().unwrap_or_default(),
            lock: holders
                .get(lease)
                .map(|lease| lease.terms().keys.label_beside(&mine.keys))
                .unwrap_or_default(),
        },
        Refusal::Deadlock(blockers) => {
            let blockers = blockers.iter().filter_map(|&id| holders.get(id));
            Cause::deadlock(mine.keys.label(), blockers.map(Listing::of))
        }
        Refusal::NoPorts => Cause::NoPorts(
            mine.ports
                .as_ref()
                .map_or(PortRange::DEFAULT, |ports| ports.range),
        ),
    })
}
