//! Removing a run's private `TMPDIR`. One that a daemon still uses is emptied but kept, with a note in
//! `marks/tmp/` for the holder that finds the daemon gone.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::record::{Header, Id, text};
use crate::sys::{self, Dir, Domain, Process, Stat, process, remove, unless_missing, user};

const NOTES: &str = "tmp";
/// A note from another namespace names processes that cannot be judged here. After this, a search alone decides.
const FOREIGN_NOTE_KEPT: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
struct TmpNote {
    path: PathBuf,
    domain: Domain,
    daemons: Vec<Process>,
}

/// Whether `path` is a folder of this user's, with a name that runlock gives.
fn is_mine(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str()?.strip_prefix("run."))
        .is_some_and(|random| random.len() == 8)
        && Stat::at_link(path)
            .is_ok_and(|found| found.is_folder() && found.owner == user::effective())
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
    if sys::retry(|| is_mine(path).then_some(()).ok_or(())).is_err() {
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
    let names = notes.names().unwrap_or_default();
    for name in names
        .iter()
        .filter_map(|name| name.to_str())
        .filter(|name| name.parse::<Id>().is_ok())
    {
        let Ok(Some(found)) = notes.read(name, 1 << 20) else {
            continue;
        };
        let Ok(note) = serde_json::from_slice::<TmpNote>(&found.bytes) else {
            continue;
        };
        let have_ended = match note.domain == *here {
            true => note.daemons.iter().all(|daemon| daemon.has_ended()),
            false => found.stat.age() > FOREIGN_NOTE_KEPT,
        };
        // A daemon may have started another in its place.
        if found.stat.owner == user::effective() && have_ended && users_of(&note.path).is_empty() {
            let _ = (
                is_mine(&note.path).then(|| remove::remove_tree(&note.path)),
                notes.remove(name),
            );
        }
    }
    let _ = marks.remove_folder(NOTES);
}
