//! Reads and writes the files that describe each slot. The main one is the slot's note, `marks/slot.DIGEST.SLOT`.
//!
//! A note never has two writers at once, because only the slot's holder and the calls that borrow the slot write it,
//! and they take turns.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::readiness::SlotState;
use crate::lock::store::folder::{Folder, Part};
use crate::lock::store::marks::{Mark, SLOT_KEPT};
use crate::record::{Id, Resource, Slot, SlotNote};
use crate::sys;
use crate::sys::{Access, Dir, Stat, files, user};
use crate::text;

/// The name of a folder inside a clone's git folder. Its files say which lock folder last used each slot.
const IN_CLONE: &str = "runlock";
const MAX_BYTES: u64 = 64 * 1024;

fn name(resource: &Resource, slot: Slot) -> String {
    format!("{}.{slot}", Mark::Slot.name_by_digest(&resource.key))
}

/// The name of a slot's `setup` log. Each user has a separate log, because no other user may read it.
fn log_name(resource: &Resource, slot: Slot) -> String {
    let subject = format!("{}\0{}", resource.key, user::effective());
    format!("{}.{slot}", Mark::SetupLog.name_by_digest(subject))
}

/// Returns the marks that record who last used a slot's values. Each comes as its name, and the contents that this
/// resource would write to it. All projects share the first mark, and the branches of this project share the second.
/// See `Resource::same_slot_as`.
fn last_user_marks(resource: &Resource, slot: Slot) -> Vec<(String, Vec<u8>)> {
    let Some(values) = resource.slot_digest(slot) else {
        return Vec::new();
    };
    let names = resource.names_digest.as_deref().unwrap_or_default();
    let in_project = format!("{} {names} {values}", resource.project());
    let name = |subject: &str| Mark::SlotProject.name_by_digest(subject);
    vec![
        (name(values), resource.project().into()),
        (name(&in_project), text::json_line(&resource.numbering())),
    ]
}

fn generation_name(resource: &Resource) -> String {
    Mark::Generation.name_by_digest(&resource.key)
}

fn last_lock_folder(git_folder: &Path, resource: &Resource, slot: Slot) -> Option<Vec<u8>> {
    let path = git_folder.join(IN_CLONE).join(name(resource, slot));
    files::read(&path, MAX_BYTES).ok()?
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
        let last_folder =
            git_folder.and_then(|git_folder| last_lock_folder(git_folder, resource, slot));
        let names_other = |(name, own): &(String, Vec<u8>)| {
            let last = self.read_mark(name, MAX_BYTES);
            last.is_some_and(|last| last.bytes != *own)
        };
        SlotState {
            was_taken_by_other_resource: last_user_marks(resource, slot).iter().any(names_other),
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

    /// Tells other projects and branches that name the same database that this resource has used it.
    pub fn note_slots_user(&self, resource: &Resource, slot: Slot) -> sys::Result<()> {
        for (name, own) in last_user_marks(resource, slot) {
            match self.read_mark(&name, MAX_BYTES) {
                Some(last) if last.bytes == own => sys::touch(&last.file),
                _ => drop(self.publish_mark(&name, &own)?),
            }
        }
        Ok(())
    }

    /// The output of the slot's last `setup`, if this user has one.
    pub fn setup_log(&self, resource: &Resource, slot: Slot) -> Option<File> {
        let marks = self.part(Part::Marks).ok()??;
        let log = marks
            .open_file(log_name(resource, slot), Access::ReadAppend)
            .ok()?;
        let stat = Stat::of(&log, marks.path()).ok()?;
        // Use only a private regular file of this user. In a shared folder, another user may have put a file or a link
        // there.
        let is_own = stat.is_regular() && stat.owner == user::effective() && stat.links == 1;
        (is_own && stat.mode & 0o077 == 0).then_some(log)
    }

    pub fn setup_log_path(&self, resource: &Resource, slot: Slot) -> Option<PathBuf> {
        self.setup_log(resource, slot)?;
        Some(self.marks().ok()?.path().join(log_name(resource, slot)))
    }

    /// Returns an empty log for a `setup` that is about to run. The old file is reused, so that runlock can still trim
    /// the output of a server that an earlier `setup` started.
    pub fn new_setup_log(&self, resource: &Resource, slot: Slot) -> sys::Result<File> {
        if let Some(log) = self.setup_log(resource, slot)
            && log.set_len(0).is_ok()
        {
            return Ok(log);
        }
        let marks = self.marks()?;
        let name = log_name(resource, slot);
        marks.remove_any(&name)?;
        marks.create_private(name, b"")
    }

    /// Returns a random key that only this user can read. If the key cannot be stored, each call gets a new one, so a
    /// slot whose fingerprint includes the key is never ready.
    pub fn private_key(&self) -> String {
        let name = Mark::Key.name(user::effective());
        let stored = || {
            let key = self.read_mark(&name, MAX_BYTES)?;
            let is_own = key.stat.owner == user::effective() && !key.bytes.is_empty();
            is_own.then(|| text::decode_bytes(&key.bytes))
        };
        stored().unwrap_or_else(|| {
            let key = [Id::random(), Id::random(), Id::random()]
                .map(|id| id.to_string())
                .concat();
            match self
                .marks()
                .and_then(|marks| marks.create_private(&name, key.as_bytes()))
            {
                Ok(_) => key,
                // Another call may have created it at the same moment.
                Err(_) => stored().unwrap_or(key),
            }
        })
    }

    /// Records in the git folder that this lock folder used the slot last. Callers with another lock folder, as in a
    /// sandbox, then know that their note on the slot is out of date. This fails if the git folder is read-only, which
    /// is common.
    pub fn note_slot_in_clone(
        &self,
        resource: &Resource,
        slot: Slot,
        git_folder: &Path,
    ) -> sys::Result<()> {
        if last_lock_folder(git_folder, resource, slot) == Some(self.identity()) {
            return Ok(());
        }
        let draft = Id::random().draft_name();
        Dir::open(git_folder)?.publish_for_owner(
            IN_CLONE,
            &draft,
            &name(resource, slot),
            &self.identity(),
        )
    }

    /// The id of the last call that invalidated all of the resource's slots. A slot is ready only if its note has the
    /// same id.
    pub fn generation(&self, resource: &Resource) -> Option<Id> {
        self.read_json_mark(&generation_name(resource))
    }

    /// Invalidates all of a resource's slots at once, including those that are in use.
    pub fn begin_generation(&self, resource: &Resource, id: Id) -> sys::Result<()> {
        let file = self.publish_mark(&generation_name(resource), &text::json_line(&id))?;
        // Protect the file from cleaners of `/tmp`. If it were removed, the older fingerprints would count again.
        sys::keep_until(&file, SLOT_KEPT);
        Ok(())
    }
}
