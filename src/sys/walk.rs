//! Lists folders and reads files, to compute the fingerprint of a resource's inputs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{Context, Errno, Result, Stat, retry};

/// A file's or folder's metadata. Every write changes it, unless the file system's clock has not ticked since the
/// previous write.
#[derive(Clone, Copy)]
pub struct Metadata {
    pub stat: Stat,
    /// The inode's change time. Unlike the modification time, no program can set it back.
    pub changed: SystemTime,
}

impl Metadata {
    /// Reads the metadata at `path`, following links. Returns `None` if nothing is there, for example behind a broken
    /// link.
    #[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let found = if_present(rustix::fs::stat(path).at("examine", path))?;
        Ok(found.map(|raw| Self {
            changed: SystemTime::UNIX_EPOCH
                + Duration::new(
                    (raw.st_ctime as i64).max(0) as u64,
                    raw.st_ctime_nsec as u32,
                ),
            stat: raw.into(),
        }))
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        let key = |Self { stat, changed }: Self| (stat.identity, stat.size, stat.modified, changed);
        key(*self) == key(*other)
    }
}

fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_any(&[Errno::ENOENT, Errno::ENOTDIR, Errno::ELOOP]) => Ok(None),
        other => other.map(Some),
    }
}

/// Lists the names in a folder, except `.git`. The list is empty if the path is not a folder.
pub fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    if_present(std::fs::read_dir(folder).at("list", folder))?
        .into_iter()
        .flatten()
        .map(|entry| Ok(entry.at("list", folder)?.file_name()))
        .filter(|name| !name.as_ref().is_ok_and(|name| name == ".git"))
        .collect()
}

/// Reads a file, and passes each piece to `visit`. A file that has been removed meanwhile counts as empty.
pub fn read_in_pieces(path: &Path, mut visit: impl FnMut(&[u8])) -> Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other.at("read", path)?,
    };
    let mut piece = [0; 16 * 1024];
    loop {
        match retry(|| file.read(&mut piece)).at("read", path)? {
            0 => return Ok(()),
            length => visit(&piece[..length]),
        }
    }
}
