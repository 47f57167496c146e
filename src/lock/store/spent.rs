//! Defers the removal of a mkdir lock's emptied folder. Removing a folder can wait for the disk, which would make a
//! hand-off about a quarter slower. So the folder is moved aside, and the next holder removes it while its own
//! command runs.

use std::ffi::OsStr;

use super::folder::Folder;
use super::tidy;
use crate::record::Id;
use crate::sys;
use crate::sys::{Dir, Errno};

const NAME: &str = "spent";

/// Moves the folder `name` aside. It must be a private name, so that the folder is no longer anybody's lock. A folder
/// that was set aside earlier is replaced only if it is empty.
pub fn set_aside(folder: &Folder, parent: &Dir, name: impl AsRef<OsStr>) -> sys::Result<()> {
    parent.move_into(name.as_ref(), &folder.marks()?, NAME)
}

pub fn remove(marks: &Dir) {
    let removed = marks.remove_folder(NAME);
    // A late contender may have entered the folder, and been killed there.
    if removed.is_err_and(|error| error.is(Errno::ENOTEMPTY))
        && let Ok(spent) = marks.folder(NAME)
    {
        for name in tidy::old_names(&spent) {
            if is_part_of_a_lock(&name) {
                let _ = spent.remove(name);
            }
        }
    }
}

fn is_part_of_a_lock(name: &str) -> bool {
    let ends_in_id = name
        .rsplit_once('.')
        .is_some_and(|(_, id)| id.parse::<Id>().is_ok());
    name == "pid" || ends_in_id
}
