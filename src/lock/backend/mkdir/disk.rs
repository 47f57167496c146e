//! The mkdir protocol's steps on a real file system.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::protocol::{Disk, Item, Name, Renamed};
use super::survey::{Blocker, LockEntry, PidFile, Script, Survey};
use crate::lock::backend::site::Claimant;
use crate::lock::store::spent;
use crate::lock::{Cause, Error, Result};
use crate::record::{Id, Judge, Judged, Record, text};
use crate::sys::{self, Dir, Errno, Pid, Process, SysError, unless_missing};

pub const PID: &str = "pid";
pub const PRIVATE_INFIX: &str = ".released-";
const MAX_NAME_BYTES: usize = 255;
const MAX_PID_BYTES: u64 = 4096;
/// The time that a script gets between its `mkdir` and its `echo $$ > pid`.
const SCRIPT_START: Duration = Duration::from_secs(2);

/// Where a mkdir lock is, or would be.
pub struct LockPlace {
    pub parent: Dir,
    pub name: OsString,
    /// Whether scripts know this lock too.
    pub is_public: bool,
}

/// What a contender has written there.
pub struct OwnerMarks {
    pub id: Id,
    /// The pids that it has put in `pid`.
    pub pids: Vec<Pid>,
    /// Its entry, if that could not be a hard link to its record.
    pub record_copy: Option<File>,
}

pub struct RealDisk<'a> {
    pub place: &'a LockPlace,
    pub claimant: &'a Claimant<'a>,
    pub marks: &'a mut OwnerMarks,
}

pub fn owner_name(id: Id) -> String {
    format!("owner.{id}")
}

fn leaving_name(id: Id) -> String {
    format!("leaving.{id}")
}

pub fn read_pid(folder: &Dir, name: impl AsRef<Path>) -> sys::Result<Option<(PidFile, Duration)>> {
    match folder.read(name, MAX_PID_BYTES) {
        Ok(found) => Ok(found.map(|found| (PidFile::parse(&found.bytes), found.stat.age()))),
        Err(error) if error.is_unfit_file() && !error.is(Errno::EISDIR) && !error.is_denied() => {
            Ok(Some((PidFile::Garbled, Duration::ZERO)))
        }
        Err(error) => Err(error),
    }
}

/// Replaces `pid` in one step, so that a script never finds it missing.
pub fn replace_pid(folder: &Dir, writer: Id, pid: Pid) -> sys::Result<File> {
    folder.publish(&writer.draft_name(), PID, format!("{pid}\n").as_bytes())
}

impl LockPlace {
    pub fn name_of(&self, name: Name) -> PathBuf {
        let mut full = self.name.clone();
        if let Name::Private(number) = name {
            if full.len() + PRIVATE_INFIX.len() >= MAX_NAME_BYTES {
                full = format!(".{:032x}", text::digest(full.as_encoded_bytes())).into();
            }
            full.push(format!("{PRIVATE_INFIX}{number}"));
        }
        full.into()
    }

    pub fn path_of(&self, name: Name) -> PathBuf {
        self.parent.path().join(self.name_of(name))
    }

    pub fn open(&self, name: Name) -> sys::Result<Option<Dir>> {
        unless_missing(self.parent.folder(self.name_of(name)))
    }

    pub fn survey(&self, folder: &Dir, judge: &Judge, me: Option<Id>) -> sys::Result<Survey> {
        let mut survey = Survey::default();
        let mut has_pid = false;
        let mut known_pids = Vec::new();
        for name in folder.names()? {
            let (kind, id) = name
                .to_str()
                .and_then(|name| name.split_once('.'))
                .unwrap_or_default();
            let obstacle = match (kind, id.parse::<Id>()) {
                _ if name == PID => {
                    has_pid = true;
                    continue;
                }
                ("owner" | "leaving", Ok(id)) if Some(id) == me => {
                    survey.is_mine = true;
                    continue;
                }
                ("owner" | "leaving" | "broken", Ok(id)) => {
                    let Some(found) = examine(folder, &name, id, judge)? else {
                        // Renamed since the listing, perhaps from `owner.` to `leaving.`, so list again.
                        return self.survey(folder, judge, me);
                    };
                    known_pids.extend(
                        found
                            .record
                            .iter()
                            .flat_map(Record::processes)
                            .map(|process| process.pid),
                    );
                    (kind != "broken" && !found.verdict.is_over())
                        .then(|| Blocker::Run(Box::new(found)))
                }
                _ if Id::is_draft_name(&name) => None,
                _ => Some(strange(folder, &name, "is not part of a lock")),
            };
            survey.others.push(LockEntry { name, obstacle });
        }
        // Once in, my own `pid` is no news, and neither is the age that my entry gave the folder.
        if has_pid || !survey.is_mine {
            survey.script = self.script(folder, &survey, &known_pids)?;
        }
        Ok(survey)
    }

    fn script(&self, folder: &Dir, survey: &Survey, known_pids: &[Pid]) -> sys::Result<Script> {
        let is_bare = survey.others.is_empty();
        let starting = |age| {
            if is_bare && self.is_public && age < SCRIPT_START {
                Script::Starting
            } else {
                Script::Absent
            }
        };
        Ok(match read_pid(folder, PID)? {
            None => starting(folder.stat()?.age()),
            Some((PidFile::Empty, age)) => starting(age),
            Some((PidFile::Names(pid), _))
                if self.is_public
                    && !known_pids.contains(&pid)
                    && Process::find(pid)?.is_some() =>
            {
                Script::Present(Blocker::Script(Some(pid)))
            }
            Some((PidFile::Garbled, _)) if is_bare && self.is_public => {
                Script::Present(strange(folder, PID.as_ref(), "holds no pid"))
            }
            Some(_) => Script::Absent,
        })
    }
}

/// A holder may put its command on record just before it dies, so a death counts only if the entry is unchanged.
fn examine(folder: &Dir, name: &OsStr, id: Id, judge: &Judge) -> sys::Result<Option<Judged>> {
    let examine = || judge.examine(folder, Path::new(name), id);
    let mut found = examine()?;
    while let Some(first) = found.as_ref().filter(|found| found.verdict.is_over()) {
        let second = examine()?;
        if second
            .as_ref()
            .is_some_and(|second| second.record == first.record)
        {
            break;
        }
        found = second;
    }
    Ok(found)
}

fn strange(folder: &Dir, name: &OsStr, problem: &str) -> Blocker {
    let why = format!("{} {problem}", folder.path().join(name).display());
    Blocker::Strange {
        id: Id::derived_from(name.as_encoded_bytes()),
        why,
    }
}

impl RealDisk<'_> {
    fn in_lock(&self, name: &str) -> PathBuf {
        self.place.name_of(Name::Lock).join(name)
    }

    fn name_owner(&self, error: SysError) -> Error {
        match self.place.parent.stat_of(&self.place.name) {
            Ok(Some(lock)) if error.is_denied() && lock.owner != sys::user::effective() => {
                Cause::OthersFolder {
                    error,
                    owner: lock.owner,
                }
                .into()
            }
            _ => error.into(),
        }
    }
}

impl Disk for RealDisk<'_> {
    type Folder = Dir;

    fn make(&mut self) -> Result<bool> {
        match self.place.parent.make_folder(&self.place.name) {
            Ok(()) => Ok(true),
            Err(error) if error.is(Errno::EEXIST) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn open(&mut self, name: Name) -> Result<Option<Dir>> {
        self.place.open(name).or_else(|error| {
            // If it is empty, its maker was killed before opening it to others.
            let is_own = !self.place.is_public;
            let is_cleared = error.is_denied()
                && is_own
                && self
                    .place
                    .parent
                    .remove_folder(self.place.name_of(name))
                    .is_ok();
            if is_cleared {
                Ok(None)
            } else {
                Err(self.name_owner(error))
            }
        })
    }

    fn survey(&mut self, folder: &Dir) -> sys::Result<Survey> {
        self.place
            .survey(folder, &self.claimant.store.judge, Some(self.marks.id))
    }

    fn add_owner(&mut self, folder: &Dir) -> Result<bool> {
        let id = self.marks.id;
        self.marks.record_copy = None;
        // A link is the cheaper by far, but cannot cross file systems.
        if self.claimant.link_record(folder, &owner_name(id)).is_err() {
            let copy = folder.publish(
                &id.draft_name(),
                owner_name(id),
                &self.claimant.header.to_line(),
            );
            self.marks.record_copy =
                unless_missing(copy).map_err(|error| self.name_owner(error))?;
            return Ok(self.marks.record_copy.is_some());
        }
        Ok(true)
    }

    fn has_owner(&mut self) -> sys::Result<bool> {
        Ok(self
            .place
            .parent
            .stat_of(self.in_lock(&owner_name(self.marks.id)))?
            .is_some())
    }

    fn write_pid_and_read_it_back(&mut self, folder: &Dir) -> Result<()> {
        let pid = self.claimant.header.process.pid;
        match folder.create(PID, format!("{pid}\n").as_bytes()) {
            Err(error) if error.is(Errno::EEXIST) => replace_pid(folder, self.marks.id, pid),
            created => created,
        }?;
        self.marks.pids = vec![pid];
        let why = match read_pid(&self.place.parent, self.in_lock(PID))? {
            Some((found, _)) if found == PidFile::Names(pid) => return Ok(()),
            Some((PidFile::Empty, _)) => "it is empty",
            Some(_) => "it holds something else",
            None => "it has vanished",
        };
        Err(Cause::ReadBack {
            path: folder.path().join(PID),
            why: why.into(),
        }
        .into())
    }

    fn pid_is_anothers(&mut self) -> bool {
        let found = read_pid(&self.place.parent, self.in_lock(PID));
        matches!(found, Ok(Some((PidFile::Names(pid), _))) if !self.marks.pids.contains(&pid))
    }

    fn mark_leaving(&mut self) -> sys::Result<bool> {
        let owner = owner_name(self.marks.id);
        let leaving = leaving_name(self.marks.id);
        Ok(unless_missing(
            self.place
                .parent
                .rename(self.in_lock(&owner), self.in_lock(&leaving)),
        )?
        .is_some())
    }

    fn rename(&mut self, from: Name, to: Name) -> sys::Result<Renamed> {
        let parent = &self.place.parent;
        let old = self.place.name_of(from);
        let new = self.place.name_of(to);
        let renamed = if to == Name::Lock {
            parent.rename_no_replace(old, new)
        } else {
            parent.rename(old, new)
        };
        match renamed {
            Ok(()) => Ok(Renamed::Done),
            Err(error)
                if [Errno::EEXIST, Errno::ENOTEMPTY, Errno::ENOTDIR]
                    .iter()
                    .any(|&errno| error.is(errno)) =>
            {
                Ok(Renamed::NameTaken)
            }
            Err(error) if error.is_denied() || error.is(Errno::ENAMETOOLONG) => Ok(Renamed::Denied),
            Err(error) => Err(error),
        }
    }

    fn remove(&mut self, folder: &Dir, item: Item) -> sys::Result<()> {
        let name: OsString = match item {
            Item::Pid => PID.into(),
            Item::MyOwner => owner_name(self.marks.id).into(),
            Item::MyLeaving => leaving_name(self.marks.id).into(),
            Item::Named(name) => name.into(),
        };
        folder.remove_any(name).map(drop)
    }

    fn remove_folder(&mut self, name: Name) {
        let parent = &self.place.parent;
        let is_private = !self.place.is_public && name != Name::Lock;
        if !is_private
            || spent::set_aside(
                &self.claimant.store.folder,
                parent,
                self.place.name_of(name),
            )
            .is_err()
        {
            let _ = parent.remove_folder(self.place.name_of(name));
        }
    }
}
