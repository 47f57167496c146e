//! The steps for taking and releasing a mkdir lock.
//!
//! The lock is a folder `L` that contains `pid` and an entry `owner.<id>`. It passes through three states:
//!
//! - **Taken:** the holder's entry is in `L`, every other entry belongs to a holder that is gone, and `L/pid` has
//!   been read back. A takeover happens in place, so the name `L` is never free, even for an instant.
//! - **Leaving:** the holder renames its entry to `leaving.<id>`. Success proves that it still had the lock, and the
//!   renamed entry keeps others out.
//! - **Private:** `L` is renamed to a private name, verified once more, and only then removed.

use super::survey::{Blocker, Survey};
use crate::error::Result;
use crate::sys;

/// The number of private names. It is small, so that a later holder can check each name for an abandoned copy without
/// listing the parent folder.
pub const PRIVATE_NAMES: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Name {
    Lock,
    Private(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Renamed {
    Done,
    NameTaken,
    Denied,
}

/// The file system as one contender sees it. This is a trait so that tests can search every interleaving.
pub trait Disk {
    /// An open folder, which stays the same folder when it is renamed.
    type Folder;

    /// Runs `mkdir L`. Returns false if the folder exists.
    fn make(&mut self) -> Result<bool>;
    fn open(&mut self, name: Name) -> Result<Option<Self::Folder>>;
    fn survey(&mut self, folder: &Self::Folder) -> sys::Result<Survey>;
    /// Adds this contender's `owner.` entry. Returns false if the folder has been removed.
    fn add_owner(&mut self, folder: &Self::Folder) -> Result<bool>;
    /// Whether the path `L/owner.<me>` exists.
    fn has_owner(&mut self) -> sys::Result<bool>;
    fn write_pid_and_read_it_back(&mut self, folder: &Self::Folder) -> Result<()>;
    /// Whether the path `L/pid` names a process that does not belong to this contender.
    fn pid_is_anothers(&mut self) -> bool;
    /// Renames the path `L/owner.<me>` to `L/leaving.<me>`. Returns false if there is no such entry.
    fn rename_to_leaving(&mut self) -> sys::Result<bool>;
    /// Renames the folder. This never replaces anything, except an empty folder that has a private name.
    fn rename(&mut self, from: Name, to: Name) -> sys::Result<Renamed>;
    fn remove(&mut self, folder: &Self::Folder, item: Item) -> sys::Result<()>;
    /// Removes the folder if it is empty, and otherwise does nothing.
    fn remove_folder(&mut self, name: Name);
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Pid,
    MyOwner,
    MyLeaving,
    Named(&'a std::ffi::OsStr),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Released {
    Cleanly,
    /// The lock is someone else's now, and was not touched.
    TakenOver,
    /// The lock changed hands between the check and the rename, so the folder was renamed back.
    PutBack,
    /// The lock changed hands, but `L` had been created again, so the folder stays under this private name.
    Stranded(Name),
}

pub fn take<D: Disk>(disk: &mut D) -> Result<std::result::Result<D::Folder, Blocker>> {
    loop {
        // 1. Create the folder, or check that it contains only dead holders.
        let is_new = disk.make()?;
        let opened = disk
            .open(Name::Lock)
            .inspect_err(|_| undo_make(disk, is_new));
        let Some(folder) = opened? else { continue };
        if !is_new && let Some(obstacle) = disk.survey(&folder)?.obstacle_to_entering() {
            return Ok(Err(obstacle));
        }
        match enter(disk, &folder) {
            Ok(Entered::Alone(survey)) => return occupy(disk, folder, &survey).map(Ok),
            outcome => {
                let withdrawn = disk.remove(&folder, Item::MyOwner);
                // If this contender came too late, the folder with that name now belongs to somebody else and must
                // stay.
                undo_make(disk, is_new && !matches!(outcome, Ok(Entered::TooLate)));
                let outcome = outcome?;
                withdrawn?;
                if let Entered::Beside(obstacle) = outcome {
                    return Ok(Err(obstacle));
                }
            }
        }
    }
}

enum Entered {
    Alone(Survey),
    Beside(Blocker),
    /// The folder is no longer the lock.
    TooLate,
}

fn enter<D: Disk>(disk: &mut D, folder: &D::Folder) -> Result<Entered> {
    // 2. Add this contender's entry.
    if !disk.add_owner(folder)? {
        return Ok(Entered::TooLate);
    }
    // 3. List the folder. If two contenders enter at once, at least one sees the other.
    let survey = disk.survey(folder)?;
    if let Some(obstacle) = survey.obstacle() {
        return Ok(Entered::Beside(obstacle));
    }
    // 4. Check by path that the folder is still the lock. Its last holder may have renamed it away.
    Ok(if disk.has_owner()? {
        Entered::Alone(survey)
    } else {
        Entered::TooLate
    })
}

/// Step 5 of taking the lock: writes `pid`, and then removes the entries of dead holders. In this order, `pid` always
/// names a process that some entry accounts for.
fn occupy<D: Disk>(disk: &mut D, folder: D::Folder, survey: &Survey) -> Result<D::Folder> {
    if let Err(error) = disk.write_pid_and_read_it_back(&folder) {
        let _ = leave(disk, &folder);
        return Err(error);
    }
    for name in survey.dead() {
        let _ = disk.remove(&folder, Item::Named(name));
    }
    for name in (0..PRIVATE_NAMES).map(Name::Private) {
        if let Ok(Some(copy)) = disk.open(name)
            && let Ok(survey) = disk.survey(&copy)
            && survey.obstacle().is_none()
        {
            let _ = empty_and_remove(disk, &copy, name, &survey);
        }
    }
    Ok(folder)
}

fn undo_make(disk: &mut impl Disk, is_new: bool) {
    if is_new {
        disk.remove_folder(Name::Lock);
    }
}

pub fn release<D: Disk>(disk: &mut D, folder: &D::Folder) -> Result<Released> {
    if disk.pid_is_anothers() {
        Ok(Released::TakenOver)
    } else {
        leave(disk, folder)
    }
}

fn leave<D: Disk>(disk: &mut D, folder: &D::Folder) -> Result<Released> {
    // 1. Rename this holder's entry. If it is missing, the lock belongs to somebody else and must not be touched.
    if !disk.rename_to_leaving()? {
        return Ok(Released::TakenOver);
    }
    // 2. Rename the folder to a private name. In a sticky parent folder only its owner can, so others empty it in
    // place.
    let Some(private) = rename_to_private(disk)? else {
        disk.remove(folder, Item::Pid)?;
        disk.remove(folder, Item::MyLeaving)?;
        return Ok(Released::Cleanly);
    };
    // 3. Verify the folder under its private name, where nobody can change it, and remove only that copy.
    let Some(copy) = disk.open(private)? else {
        return Ok(Released::TakenOver);
    };
    let survey = disk.survey(&copy)?;
    if survey.is_mine {
        empty_and_remove(disk, &copy, private, &survey)?;
        return Ok(Released::Cleanly);
    }
    Ok(match disk.rename(private, Name::Lock) {
        Ok(Renamed::Done) => Released::PutBack,
        _ => Released::Stranded(private),
    })
}

fn rename_to_private(disk: &mut impl Disk) -> sys::Result<Option<Name>> {
    for name in (0..PRIVATE_NAMES).map(Name::Private) {
        match disk.rename(Name::Lock, name)? {
            Renamed::Done => return Ok(Some(name)),
            Renamed::NameTaken => {}
            Renamed::Denied => break,
        }
    }
    Ok(None)
}

fn empty_and_remove<D: Disk>(
    disk: &mut D,
    copy: &D::Folder,
    name: Name,
    survey: &Survey,
) -> sys::Result<()> {
    disk.remove(copy, Item::Pid)?;
    for dead in survey.dead() {
        disk.remove(copy, Item::Named(dead))?;
    }
    if survey.is_mine {
        disk.remove(copy, Item::MyLeaving)?;
    }
    disk.remove_folder(name);
    Ok(())
}
