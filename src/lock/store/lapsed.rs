//! Two files in `marks/` about lapsed leases: an index that lets other locks skip them, and a note for a holder
//! whose lease has been taken.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Part};
use crate::record::{Header, Id, Judged, Keys, LockSpec, text};

pub const INDEX: &str = "lapsed.index";
pub const LOSS_PREFIX: &str = "lost.";
/// With no more records than this, reading them all is as quick as reading the index.
pub const FEW: usize = 8;
const MAX_BYTES: u64 = 16 << 20;
const LOSSES_KEPT: usize = 64;

/// What one call cares about.
#[derive(Clone)]
pub struct Focus {
    pub keys: Keys,
    pub holder: Option<String>,
}

/// The index repeats only what never changes about a lease. So it stays true if any release renews that lease.
type Index = BTreeMap<Id, LockSpec>;

#[derive(Serialize, Deserialize)]
pub struct Loss {
    pub keys: Keys,
    pub lapsed_at: f64,
}

fn loss_name(user: u32, holder: &str) -> String {
    format!(
        "{LOSS_PREFIX}{:032x}",
        text::digest(format!("{user}\0{}", text::fold(holder)))
    )
}

impl Folder {
    /// Neither file is needed for safety, so one that cannot be read counts as empty.
    fn read_json<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let read = || {
            serde_json::from_slice(
                &self
                    .part(Part::Marks)
                    .ok()??
                    .read(name, MAX_BYTES)
                    .ok()??
                    .bytes,
            )
            .ok()
        };
        read().unwrap_or_default()
    }

    /// Drops the ids of the indexed leases that are on other locks and of other holders.
    pub(super) fn skip_unrelated(&self, ids: &mut Vec<Id>, focus: &Focus) {
        if ids.len() > FEW {
            let index: Index = self.read_json(INDEX);
            let matters = |lease: &LockSpec| {
                lease.keys.overlap(&focus.keys)
                    || focus
                        .holder
                        .as_deref()
                        .is_some_and(|holder| lease.is_lease_of(holder))
            };
            ids.retain(|id| index.get(id).is_none_or(matters));
        }
    }

    /// Adds leases to the index, which is begun only once there are enough of them.
    pub fn index_lapsed<'a>(&self, lapsed: impl Iterator<Item = &'a Judged>) {
        let lapsed: Vec<&Judged> = lapsed.collect();
        if !lapsed.is_empty() {
            let mut index: Index = self.read_json(INDEX);
            let before = index.len();
            index.extend(lapsed.iter().map(|lease| (lease.id, lease.terms().clone())));
            if index.len() > before && index.len() >= FEW {
                let _ = self.publish_mark(INDEX, &text::json_line(&index));
            }
        }
    }

    pub fn forget_index(&self) {
        if let Ok(Some(marks)) = self.part(Part::Marks) {
            let _ = marks.remove(INDEX);
        }
    }

    pub fn losses(&self, user: u32, holder: &str) -> Vec<Loss> {
        self.read_json(&loss_name(user, holder))
    }

    pub(super) fn note_loss(&self, lease: &Header, lapsed_at: f64) {
        let holder = lease.terms.holder.as_deref().unwrap_or_default();
        let mut losses = self.losses(lease.user, holder);
        losses.insert(
            0,
            Loss {
                keys: lease.terms.keys.clone(),
                lapsed_at,
            },
        );
        losses.truncate(LOSSES_KEPT);
        let _ = self.publish_mark(&loss_name(lease.user, holder), &text::json_line(&losses));
    }

    /// Forgets a holder's losses on `keys`, or on every lock.
    pub fn forget_losses(&self, user: u32, holder: &str, keys: Option<&Keys>) {
        let (mut losses, name) = (self.losses(user, holder), loss_name(user, holder));
        let before = losses.len();
        losses.retain(|loss| keys.is_some_and(|keys| !keys.overlap(&loss.keys)));
        if losses.len() < before && losses.is_empty() {
            let _ = self.marks().and_then(|marks| marks.remove(name));
        } else if losses.len() < before {
            let _ = self.publish_mark(&name, &text::json_line(&losses));
        }
    }
}
