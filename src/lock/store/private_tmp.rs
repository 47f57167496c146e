//! Removes a run's private `TMPDIR`. If a daemon still uses the folder, it is emptied but kept. A note in
//! `marks/tmp/` then lets a later holder remove it once the daemon has ended.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::record::{Header, Id};
use crate::sys;
use crate::sys::{Dir, Domain, Process, Stat, process, remove, unless_missing, user};
use crate::text;

const NOTES: &str = "tmp";
const MAX_NOTE_BYTES: u64 = 1 << 20;
/// How long to keep a folder whose note comes from another namespace, where the daemons' pids cannot be checked.
/// After this time, only a search for processes that use the folder decides.
const FOREIGN_NOTE_KEPT: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
struct TmpNote {
    path: PathBuf,
    domain: Domain,
    daemons: Vec<Process>,
}

/// Whether `path` is a folder of this user's, with a name that runlock gives.
fn is_mine(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    let random_part = name.and_then(|name| name.strip_prefix("run."));
    let is_my_folder = |found: Stat| found.is_folder() && found.owner == user::effective();
    random_part.is_some_and(|part| part.len() == 8) && Stat::at_link(path).is_ok_and(is_my_folder)
}

fn users_of(path: &Path) -> Vec<Process> {
    let setting = format!("TMPDIR={}", path.display());
    let all = process::started_since(0).unwrap_or_default();
    all.iter()
        .map(|info| info.process)
        .filter(|process| process.has_variable(&setting))
        .collect()
}

pub fn remove(
    folder: &Folder,
    run: &Header,
    path: &Path,
    may_have_daemons: bool,
) -> sys::Result<()> {
    // Retry the check, so that one temporary failure does not leave the folder behind.
    let confirm = || if is_mine(path) { Ok(()) } else { Err(()) };
    if sys::retry(confirm).is_err() {
        return Ok(());
    }
    let daemons = if may_have_daemons {
        users_of(path)
    } else {
        Vec::new()
    };
    if daemons.is_empty() {
        return remove::remove_tree(path);
    }
    let marks = folder.marks()?;
    let note = TmpNote {
        path: path.to_owned(),
        domain: Domain::current()?,
        daemons,
    };
    let _ = marks.make_folder(NOTES);
    marks.folder(NOTES)?.publish(
        &run.id.draft_name(),
        run.id.to_string(),
        &text::json_line(&note),
    )?;
    remove::empty_tree(path)
}

/// Removes the kept folders that nothing uses any more.
pub fn remove_unused(marks: &Dir, here: &Domain) {
    let Ok(Some(notes)) = unless_missing(marks.folder(NOTES)) else {
        return;
    };
    for name in notes.names().unwrap_or_default() {
        let is_note = name.to_str().is_some_and(|name| name.parse::<Id>().is_ok());
        if is_note && let Some(path) = unused_folder(&notes, &name, here) {
            if is_mine(&path) {
                let _ = remove::remove_tree(&path);
            }
            let _ = notes.remove(name);
        }
    }
    let _ = marks.remove_folder(NOTES);
}

/// The folder that a note of this user names, if no daemon uses it any more.
fn unused_folder(notes: &Dir, name: &OsStr, here: &Domain) -> Option<PathBuf> {
    let found = notes.read(name, MAX_NOTE_BYTES).ok()??;
    let note: TmpNote = serde_json::from_slice(&found.bytes).ok()?;
    let have_daemons_ended = if note.domain == *here {
        note.daemons.iter().all(|daemon| daemon.has_ended())
    } else {
        found.stat.age() > FOREIGN_NOTE_KEPT
    };
    if found.stat.owner != user::effective() || !have_daemons_ended {
        return None;
    }
    // Search again, because a daemon may have started a successor before it ended.
    users_of(&note.path).is_empty().then_some(note.path)
}
