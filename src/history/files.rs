//! The files that store the history. For each kind of row, each user has a current file and the previous, rotated file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use crate::error::Result;
use crate::lock::store::folder::{Location, Part};
use crate::record::Id;
use crate::sys;
use crate::sys::{Access, Context, Dir, Errno, Stat, unless_missing, user};

pub const ROWS_KEPT: usize = 1000;
/// Lines are counted only when a file grows past a multiple of this, so that most runs just append.
const COUNT_EVERY_BYTES: u64 = 64 * 1024;
/// The most that is read from one file, because another user may have written a file of any size.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// A rotation marker that is older than this was left by a writer that was killed.
const ROTATION_PATIENCE: Duration = Duration::from_secs(60);

/// The kinds of row. Each kind has its own files, so that many rows of one kind do not push out the rows of another.
#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    Run,
    Lease,
    /// A call that gave up or left the queue. A script that polls for the lock produces many of these.
    Refusal,
}

impl RowKind {
    /// Returns the names of a user's two files, the older one first.
    fn file_names(self, user: u32) -> [String; 2] {
        let name = match self {
            Self::Run => user.to_string(),
            Self::Lease => format!("{user}.leases"),
            Self::Refusal => format!("{user}.refusals"),
        };
        [format!("{name}.old"), name]
    }
}

pub struct HistoryFolder(Dir);

impl HistoryFolder {
    pub fn open(location: &Location) -> Result<Option<Self>> {
        let Some(folder) = location.open()? else {
            return Ok(None);
        };
        Ok(folder.part(Part::History)?.map(Self))
    }

    pub fn open_or_create(location: &Location) -> Result<Self> {
        Ok(Self(
            location.open_or_create()?.part_or_create(Part::History)?,
        ))
    }

    /// Returns the ids of the users who have a history here.
    pub fn users(&self) -> sys::Result<BTreeSet<u32>> {
        let names = self.0.names()?;
        Ok(names
            .iter()
            .filter_map(|name| name.to_str()?.split('.').next()?.parse().ok())
            .collect())
    }

    /// Visits a user's lines, oldest first.
    pub fn for_each_line(
        &self,
        kind: RowKind,
        user: u32,
        mut visit: impl FnMut(&[u8]),
    ) -> sys::Result<()> {
        for name in kind.file_names(user) {
            self.for_each_line_of(&name, &mut visit)?;
        }
        Ok(())
    }

    fn for_each_line_of(&self, name: &str, mut visit: impl FnMut(&[u8])) -> sys::Result<()> {
        let file = match unless_missing(self.0.open_file(name, Access::Read)) {
            Err(error) if error.is_unfit_file() => None,
            other => other?,
        };
        let Some(file) = file else { return Ok(()) };
        let mut reader = BufReader::with_capacity(32 * 1024, file.take(MAX_FILE_BYTES));
        let mut line = Vec::new();
        while reader
            .read_until(b'\n', &mut line)
            .is_ok_and(|length| length > 0)
        {
            if line != b"\n" {
                visit(&line);
            }
            line.clear();
        }
        Ok(())
    }

    /// Appends a line to the current user's file, and rotates the file if it is full.
    pub fn append(&self, kind: RowKind, line: &[u8]) -> sys::Result<()> {
        // Start with a newline, so that an earlier line that was cut short does not corrupt this one.
        let line = [b"\n", line].concat();
        let [old, name] = kind.file_names(user::real());
        let (mut file, before) = self.open_own(&name)?;
        file.write_all(&line)
            .at("write", self.0.path().join(&name))?;
        let size = before.size + line.len() as u64;
        if size / COUNT_EVERY_BYTES > before.size / COUNT_EVERY_BYTES {
            let mut count = 0;
            self.for_each_line_of(&name, |_| count += 1)?;
            if count >= ROWS_KEPT || size > MAX_FILE_BYTES / 2 {
                self.rotate(&name, &old, &before)?;
            }
        }
        Ok(())
    }

    /// Opens the user's own file. In a shared folder, somebody else may have put a file or a link at that name. Such a
    /// file is moved aside and never written to.
    fn open_own(&self, name: &str) -> sys::Result<(File, Stat)> {
        match self.open_or_create_file(name) {
            Ok((file, stat)) if self.is_own(name, &stat) => return Ok((file, stat)),
            Err(error) if !error.is_unfit_file() => return Err(error),
            _ => {}
        }
        self.0
            .rename(name, format!("{name}.set-aside.{}", Id::random()))?;
        self.open_or_create_file(name)
    }

    fn open_or_create_file(&self, name: &str) -> sys::Result<(File, Stat)> {
        let file = match unless_missing(self.0.open_file(name, Access::Append))? {
            Some(file) => file,
            None => match self.0.create(name, b"") {
                Err(error) if error.is(Errno::EEXIST) => self.0.open_file(name, Access::Append)?,
                created => created?,
            },
        };
        let stat = Stat::of(&file, self.0.path())?;
        Ok((file, stat))
    }

    fn is_own(&self, name: &str, stat: &Stat) -> bool {
        // Accept a file with several hard links if it starts like a history, because a backup may have linked to the
        // real file.
        let begins_as_history = || {
            let mut start = [0; 11];
            let file = self.0.open_file(name, Access::Read);
            file.is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
                && &start == b"\n{\"format\":"
        };
        stat.is_regular()
            && stat.owner == user::effective()
            && (stat.links == 1 || begins_as_history())
    }

    /// Renames the full file to `old`. A marker file lets only one writer do so at a time, because a second writer
    /// would replace the full file with the new one.
    fn rotate(&self, name: &str, old: &str, full: &Stat) -> sys::Result<()> {
        let marker = format!("{name}.rotating");
        if self
            .0
            .stat_of(&marker)?
            .is_some_and(|stale| stale.age() > ROTATION_PATIENCE && stale.size == 0)
        {
            self.0.remove(&marker)?;
        }
        if self.0.create(&marker, b"").is_err() {
            return Ok(());
        }
        if matches!(self.0.stat_of(name), Ok(Some(now)) if now.identity == full.identity) {
            let _ = self.0.rename(name, old);
        }
        self.0.remove(&marker).map(drop)
    }
}
