//! Which worktree was the last to have each slot of a resource, in `marks/slot.DIGEST.SLOT`.
//!
//! Only the holder of a slot writes its file, so no two writers meet.

use std::time::{Duration, SystemTime};

use super::folder::{Folder, Part};
use crate::record::{Resource, Slot, text};
use crate::sys;
use crate::sys::{Access, clock};

const PREFIX: &str = "slot.";
/// After this, a slot counts as one that nobody has had.
pub const KEPT: Duration = Duration::from_secs(90 * 24 * 3600);

pub struct LastUse {
    pub slot: Slot,
    pub worktree: String,
    pub at: SystemTime,
}

fn name(resource: &Resource, slot: Slot) -> String {
    format!("{PREFIX}{:032x}.{slot}", text::digest(&resource.key))
}

pub fn is_name(name: &str) -> bool {
    let parts = name
        .strip_prefix(PREFIX)
        .and_then(|rest| rest.split_once('.'));
    parts.is_some_and(|(digest, slot)| text::is_digest(digest) && slot.parse::<Slot>().is_ok())
}

impl Folder {
    /// The last uses of those of `slots` that anybody is known to have had.
    pub fn last_uses(&self, resource: &Resource, slots: &[Slot]) -> Vec<LastUse> {
        let Ok(Some(marks)) = self.part(Part::Marks) else {
            return Vec::new();
        };
        let last_use = |&slot: &Slot| {
            let found = marks.read(name(resource, slot), 64).ok()??;
            Some(LastUse {
                slot,
                worktree: text::decode_bytes(&found.bytes),
                at: found.stat.modified,
            })
        };
        slots.iter().filter_map(last_use).collect()
    }

    pub fn was_last_used_by(&self, resource: &Resource, slot: Slot, worktree: &str) -> bool {
        self.last_uses(resource, &[slot])
            .iter()
            .any(|last_use| last_use.worktree == worktree)
    }

    /// This comes before another worktree uses the slot, so that no crash can leave it warm for the wrong one.
    pub fn forget_use(&self, resource: &Resource, slot: Slot) -> sys::Result<()> {
        self.marks()?.remove(name(resource, slot)).map(drop)
    }

    pub fn note_use(&self, resource: &Resource, slot: Slot, worktree: &str) {
        let name = name(resource, slot);
        let file = if self.was_last_used_by(resource, slot, worktree) {
            self.marks()
                .and_then(|marks| marks.open_file(&name, Access::Read))
        } else {
            self.publish_mark(&name, worktree.as_bytes())
        };
        // The time that the kernel would give the file is too coarse to order quick runs.
        if let Ok(file) = file {
            let _ = file.set_modified(clock::now());
        }
    }
}
