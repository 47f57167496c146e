//! The mkdir backend. It never calls flock, so it also works on file systems that do not support flock.

mod disk;
mod place;
mod protocol;
#[cfg(test)]
mod search;
mod survey;

use std::fs::File;
use std::path::Path;

use self::disk::{OwnerFiles, RealDisk};
use self::place::{LockPlace, PRIVATE_INFIX};
use self::protocol::{Name, Released};
use self::survey::{Blocker, PID, PidFile};
use super::site::{Claimant, Occupant, Taken};
use crate::error::{Cause, Result};
use crate::lock::store::folder::Part;
use crate::lock::store::records::Store;
use crate::record::listing::{Listing, State};
use crate::record::{Id, Judge, Verdict};
use crate::sys;
use crate::sys::{Dir, Pid, unless_missing};
use crate::text;

const SUFFIX: &str = ".d";

pub struct MkdirLock {
    place: LockPlace,
    written: OwnerFiles,
}

/// Returns the digest in a file name from `locks/`, if the name is that of a mkdir lock or of a private copy of one.
pub fn own_name(name: &str) -> Option<&str> {
    name.split(PRIVATE_INFIX)
        .next()?
        .strip_suffix(SUFFIX)
        .filter(|digest| text::is_digest(digest))
}

fn own_place(name: &str, store: &Store) -> sys::Result<LockPlace> {
    Ok(LockPlace {
        parent: store.folder.part_or_create(Part::Locks)?,
        name: format!("{name}{SUFFIX}").into(),
        is_public: false,
    })
}

/// Returns the location of `FILE.d`, with the path spelled as a shell script would spell it.
fn public_place(file: &Path) -> sys::Result<LockPlace> {
    let mut path = file.as_os_str().to_owned();
    path.push(SUFFIX);
    let path = Path::new(&path);
    let parent = Dir::open(path.parent().unwrap_or(path))?;
    Ok(LockPlace {
        parent,
        name: path.file_name().unwrap_or_default().to_owned(),
        is_public: true,
    })
}

pub fn take_own(name: &str, claimant: &Claimant) -> Result<Taken<MkdirLock>> {
    take(own_place(name, claimant.store)?, claimant)
}

pub fn take_lock_file(file: &Path, claimant: &Claimant) -> Result<Taken<MkdirLock>> {
    take(public_place(file)?, claimant)
}

fn take(place: LockPlace, claimant: &Claimant) -> Result<Taken<MkdirLock>> {
    let mut written = OwnerFiles {
        id: claimant.header.id,
        pids: Vec::new(),
        record_copy: None,
    };
    let taken = protocol::take(&mut RealDisk {
        place: &place,
        claimant,
        written: &mut written,
    })?;
    Ok(taken
        .map(|_| MkdirLock { place, written })
        .map_err(|obstacle| Box::new(obstacle.into())))
}

pub fn occupant(file: &Path, judge: &Judge) -> Result<Option<Occupant>> {
    let Some(place) = unless_missing(public_place(file))? else {
        return Ok(None);
    };
    let Some(folder) = place.open(Name::Lock)? else {
        return Ok(None);
    };
    Ok(place
        .survey(&folder, judge, None)?
        .obstacle_to_entering()
        .map(Occupant::from))
}

pub fn break_in_own(name: &str, store: &Store, id: Id) -> Result<bool> {
    break_entry(&own_place(name, store)?, id, &store.judge)
}

pub fn break_in_lock_file(file: &Path, id: Id, judge: &Judge) -> Result<bool> {
    unless_missing(public_place(file))?.map_or(Ok(false), |place| break_entry(&place, id, judge))
}

/// Renames the entry of `id` to `broken.<id>`, which counts as gone. Returns whether there was one.
fn break_entry(place: &LockPlace, id: Id, judge: &Judge) -> Result<bool> {
    let Some(folder) = place.open(Name::Lock)? else {
        return Ok(false);
    };
    let survey = place.survey(&folder, judge, None)?;
    for (name, obstacle) in survey.obstacles() {
        match obstacle {
            Blocker::Run(run) if run.id == id && matches!(run.verdict, Verdict::Alive { .. }) => {
                return Err(Cause::NotBreakable(id).into());
            }
            Blocker::Run(run) if run.id == id => {}
            Blocker::Strange { id: strange, .. } if *strange == id => {}
            _ => continue,
        }
        folder.rename(name, format!("broken.{id}"))?;
        return Ok(true);
    }
    Ok(false)
}

impl From<Blocker> for Occupant {
    fn from(obstacle: Blocker) -> Self {
        let is_transient = matches!(&obstacle, Blocker::Run(run) if run.is_transient());
        let listing = match obstacle {
            Blocker::Run(run) => Listing::of(&run),
            Blocker::Script(pid) => Listing::of_other_tool(pid),
            Blocker::Strange { id, why } => Listing {
                id: Some(id),
                state: State::Unknown,
                reason: Some(why),
                ..Listing::default()
            },
        };
        Self {
            listing,
            is_transient,
        }
    }
}

impl MkdirLock {
    pub fn record_copy(&self) -> Option<&File> {
        self.written.record_copy.as_ref()
    }

    fn open_if_still_mine(&self) -> Option<Dir> {
        let folder = self.place.open(Name::Lock).ok()??;
        let (PidFile::Names(pid), _) = place::read_pid(&folder, PID).ok()?? else {
            return None;
        };
        folder.stat_of(disk::owner_name(self.written.id)).ok()??;
        self.written.pids.contains(&pid).then_some(folder)
    }

    pub fn refresh(&self) {
        if let Some(folder) = self.open_if_still_mine() {
            let _ = folder.touch(".");
            let _ = folder.touch(PID);
        }
    }

    pub fn adopt(&mut self, pid: Pid) {
        if let Some(folder) = self.open_if_still_mine() {
            self.written.pids.push(pid);
            let _ = disk::replace_pid(&folder, self.written.id, pid);
        }
    }

    pub fn release(mut self, claimant: &Claimant) -> Result<()> {
        let mut disk = RealDisk {
            place: &self.place,
            claimant,
            written: &mut self.written,
        };
        let released = match self.place.open(Name::Lock)? {
            Some(folder) => protocol::release(&mut disk, &folder)?,
            None => Released::TakenOver,
        };
        let how = match released {
            Released::Cleanly => return Ok(()),
            Released::TakenOver => {
                "was taken over or removed by another process, so runlock left it alone".into()
            }
            Released::PutBack => {
                "was taken over while runlock was releasing it, so runlock put it back".into()
            }
            Released::Stranded(copy) => format!(
                "was taken over while runlock was releasing it, and runlock could not put it back; it is now at {}",
                self.place.path_of(copy).display()
            ),
        };
        let path = self.place.path_of(Name::Lock);
        Err(Cause::Lost(format!("{} {how}", path.display())).into())
    }
}
