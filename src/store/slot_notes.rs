//! What is known of each slot of a resource, in `marks/slot.DIGEST.SLOT`.
//!
//! Only the holder of a slot writes its note, and the calls that borrow it take turns, so no two writers meet.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::folder::Folder;
use crate::admission::readiness::SlotState;
use crate::record::{Id, Resource, Slot, SlotNote, text};
use crate::sys;
use crate::sys::files;

const PREFIX: &str = "slot.";
const GENERATION_PREFIX: &str = "fresh.";
/// In a clone's git folder, this says which lock folder was the last to have each slot.
const IN_CLONE: &str = "runlock";
const MAX_BYTES: u64 = 64 * 1024;
/// After this, a slot counts as one that nobody has had.
pub const KEPT: Duration = Duration::from_secs(90 * 24 * 3600);

fn name(resource: &Resource, slot: Slot) -> String {
    format!("{PREFIX}{:032x}.{slot}", text::digest(&resource.key))
}

fn generation_name(resource: &Resource) -> String {
    format!("{GENERATION_PREFIX}{:032x}", text::digest(&resource.key))
}

fn path_in_clone(git_folder: &Path, resource: &Resource, slot: Slot) -> PathBuf {
    git_folder.join(IN_CLONE).join(name(resource, slot))
}

pub fn is_name(name: &str) -> bool {
    let parts = name
        .strip_prefix(PREFIX)
        .and_then(|rest| rest.split_once('.'));
    parts.is_some_and(|(digest, slot)| text::is_digest(digest) && slot.parse::<Slot>().is_ok())
}

impl Folder {
    pub fn slot_note(&self, resource: &Resource, slot: Slot) -> Option<SlotNote> {
        let found = self.read_mark(&name(resource, slot), MAX_BYTES)?;
        let of_earlier_release = |_| SlotNote {
            worktree: text::decode_bytes(&found.bytes),
            at: found
                .stat
                .modified
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs_f64(),
            ..SlotNote::default()
        };
        Some(serde_json::from_slice(&found.bytes).unwrap_or_else(of_earlier_release))
    }

    pub fn slot_state(
        &self,
        resource: &Resource,
        slot: Slot,
        git_folder: Option<&Path>,
    ) -> SlotState {
        let last_folder = git_folder.and_then(|git_folder| {
            files::read(&path_in_clone(git_folder, resource, slot), MAX_BYTES).ok()?
        });
        SlotState {
            slot,
            note: self.slot_note(resource, slot),
            was_taken_elsewhere: last_folder.is_some_and(|last| last != self.identity()),
        }
    }

    pub fn write_slot_note(
        &self,
        resource: &Resource,
        slot: Slot,
        note: &SlotNote,
    ) -> sys::Result<()> {
        self.publish_mark(&name(resource, slot), &text::json_line(note))
            .map(drop)
    }

    /// Tells callers that see another lock folder, as in a sandbox, that what they know of the slot no longer holds.
    /// The git folder may well be read-only.
    pub fn note_slot_in_clone(
        &self,
        resource: &Resource,
        slot: Slot,
        git_folder: &Path,
    ) -> sys::Result<()> {
        files::write_if_changed(&path_in_clone(git_folder, resource, slot), &self.identity())
    }

    /// Two private `/tmp` give two lock folders one path.
    fn identity(&self) -> Vec<u8> {
        let (device, inode) = self.stat.identity;
        format!("{device:x}.{inode:x}\n").into_bytes()
    }

    pub fn generation(&self, resource: &Resource) -> Option<Id> {
        self.read_json_mark(&generation_name(resource))
    }

    /// Takes the stamp from all of a resource's slots at once, those that are in use too.
    pub fn begin_generation(&self, resource: &Resource, id: Id) -> sys::Result<()> {
        let file = self.publish_mark(&generation_name(resource), &text::json_line(&id))?;
        // If a cleaner of `/tmp` removed it, the older stamps would count again.
        sys::keep_until(&file, KEPT);
        Ok(())
    }
}
