//! Locates a mkdir lock, and examines the entries inside it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::protocol::Name;
use super::survey::{Blocker, LockEntry, PID, PidFile, Script, Survey};
use crate::record::{Id, Judge, Judged};
use crate::sys;
use crate::sys::{Dir, Errno, Pid, Process, unless_missing};
use crate::text;

pub const PRIVATE_INFIX: &str = ".released-";
const MAX_NAME_BYTES: usize = 255;
const MAX_PID_BYTES: u64 = 4096;
/// How long a shell script may take between its `mkdir` and its `echo $$ > pid`.
const SCRIPT_START: Duration = Duration::from_secs(2);

/// Where a mkdir lock is, or would be.
pub struct LockPlace {
    pub parent: Dir,
    pub name: OsString,
    /// Whether shell scripts may take this lock too, as they may with `--lock-file`.
    pub is_public: bool,
}

/// What a name in a lock's folder stands for.
enum EntryKind {
    Pid,
    /// `owner.ID`, or `leaving.ID`.
    Owner(Id),
    Broken(Id),
    Draft,
    Strange,
}

impl EntryKind {
    fn of(name: &OsStr) -> Self {
        let (prefix, id) = name
            .to_str()
            .and_then(|name| name.split_once('.'))
            .unwrap_or_default();
        match (prefix, id.parse()) {
            ("owner" | "leaving", Ok(id)) => Self::Owner(id),
            ("broken", Ok(id)) => Self::Broken(id),
            _ if name == PID => Self::Pid,
            _ if Id::is_draft_name(name) => Self::Draft,
            _ => Self::Strange,
        }
    }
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
            let kind = EntryKind::of(&name);
            let obstacle = match kind {
                EntryKind::Pid => {
                    has_pid = true;
                    continue;
                }
                EntryKind::Owner(id) if Some(id) == me => {
                    survey.is_mine = true;
                    continue;
                }
                EntryKind::Owner(id) | EntryKind::Broken(id) => {
                    let Some(found) = examine(folder, &name, id, judge)? else {
                        // List again, because the entry has been renamed since the listing, perhaps from `owner.` to
                        // `leaving.`.
                        return self.survey(folder, judge, me);
                    };
                    if let Ok(record) = &found.record {
                        known_pids.extend(record.processes().iter().map(|process| process.pid));
                    }
                    let is_gone = matches!(kind, EntryKind::Broken(_)) || found.verdict.is_over();
                    if is_gone {
                        None
                    } else {
                        Some(Blocker::Run(Box::new(found)))
                    }
                }
                EntryKind::Draft => None,
                EntryKind::Strange => Some(strange(folder, &name, "is not part of a lock")),
            };
            survey.others.push(LockEntry { name, obstacle });
        }
        // Skip the check for a script if this contender has entered and there is no `pid`. Its own entry has made the
        // folder look new, which would be mistaken for a script that is starting.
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
                Script::Present(strange(folder, PID.as_ref(), "does not contain a pid"))
            }
            Some(_) => Script::Absent,
        })
    }
}

/// Reads and judges an entry. A holder counts as dead only if a second read finds the entry unchanged, because the
/// holder may have recorded its command just before it died.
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
