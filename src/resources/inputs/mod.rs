//! Which files are a resource's `inputs`, and whether they have changed.

mod entry;
mod failure;
mod listing;
mod matching;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use siphasher::sip128::{Hasher128, SipHasher24};

pub use self::entry::expand_braces;
use super::recipe::Inputs;
use crate::error::{Error, Result};
use crate::sys;
use crate::sys::clock;
use crate::sys::walk;
use crate::sys::walk::Metadata;

/// The coarsest file system clock, FAT's, ticks this often. Two writes within one tick can leave the same times.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// The files that a resource's `inputs` matched at one moment.
#[derive(Clone)]
pub struct Snapshot {
    taken_at: SystemTime,
    files: BTreeMap<PathBuf, FileState>,
    folders: BTreeMap<PathBuf, FolderState>,
    counts: Vec<(String, usize)>,
    digest: String,
}

#[derive(Clone, PartialEq)]
struct FileState {
    metadata: Metadata,
    contents: u128,
}

#[derive(Clone)]
struct FolderState {
    modified: SystemTime,
    /// Everything in the folder that is not an input file, such as `__pycache__`.
    others: BTreeMap<PathBuf, Option<Metadata>>,
}

impl Snapshot {
    /// Fails if an entry matches nothing, or if the files exceed the limits. Errors name the settings file and line.
    pub fn take(folder: &Path, inputs: &Inputs) -> Result<Self> {
        Self::read(folder, inputs, None)
    }

    /// Takes a new snapshot of the same inputs, and reads only the files that may have been written since this one.
    pub fn take_again(&self, folder: &Path, inputs: &Inputs) -> Result<Self> {
        Self::read(folder, inputs, Some(self))
    }

    /// A digest of the files' relative names and contents. It is the same in every worktree that has the same files.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// A file that was added or removed, or whose contents differ. The path is relative to the resource's folder.
    pub fn first_changed(&self, earlier: &Self) -> Option<PathBuf> {
        let contents = |snapshot: &Self, name| snapshot.files.get(name).map(|file| file.contents);
        let mut names = self.files.keys().chain(earlier.files.keys());
        names
            .find(|&name| contents(self, name) != contents(earlier, name))
            .cloned()
    }

    /// As `first_changed`, but also a file that was written again with the same contents, or a folder in which
    /// something was added and removed again.
    pub fn first_written(&self, earlier: &Self) -> Option<PathBuf> {
        let rewritten = || {
            let mut files = self.files.iter();
            let (name, _) = files.find(|&(name, file)| earlier.files.get(name) != Some(file))?;
            Some(name.clone())
        };
        // A folder's new modification time counts only if no change to an ignored file explains it.
        let disturbed = || {
            let (name, _) = self.folders.iter().find(|&(name, now)| {
                let then = earlier.folders.get(name);
                then.is_some_and(|then| then.modified != now.modified && then.others == now.others)
            })?;
            let is_top = name.as_os_str().is_empty();
            Some(if is_top { ".".into() } else { name.clone() })
        };
        self.first_changed(earlier)
            .or_else(rewritten)
            .or_else(disturbed)
    }

    /// Each entry as it is written, with the number of files that it matched.
    pub fn counts(&self) -> &[(String, usize)] {
        &self.counts
    }

    fn read(folder: &Path, inputs: &Inputs, earlier: Option<&Self>) -> Result<Self> {
        Self::read_entries(folder, &inputs.entries, earlier)
            .map_err(|why| Error::invalid(format!("{}: inputs: {why}", inputs.place)))
    }

    fn read_entries(
        folder: &Path,
        entries: &[String],
        earlier: Option<&Self>,
    ) -> failure::Result<Self> {
        let taken_at = clock::now();
        let matches = matching::find(folder, entries)?;
        let mut files = BTreeMap::new();
        let mut digest = SipHasher24::new();
        for (name, metadata) in matches.files {
            let contents = match earlier.and_then(|earlier| earlier.contents_of(&name, metadata)) {
                Some(known) => known,
                None => hash_file(&folder.join(&name))?,
            };
            digest.write(name.as_os_str().as_bytes());
            digest.write(b"\0");
            digest.write(&contents.to_le_bytes());
            files.insert(name, FileState { metadata, contents });
        }
        let folders = matches.folders.into_iter().filter_map(|name| {
            let state = FolderState::read(folder, &name, &files)?;
            Some((name, state))
        });
        Ok(Self {
            taken_at,
            folders: folders.collect(),
            files,
            counts: matches.counts,
            digest: format!("{:032x}", digest.finish128().as_u128()),
        })
    }

    /// The hash of a file's contents, if its metadata proves that it has not been written since this snapshot.
    fn contents_of(&self, name: &Path, metadata: Metadata) -> Option<u128> {
        let file = self.files.get(name)?;
        let was_settled = metadata.changed + CLOCK_TICK < self.taken_at;
        (file.metadata == metadata && was_settled).then_some(file.contents)
    }
}

impl FolderState {
    fn read(top: &Path, name: &Path, files: &BTreeMap<PathBuf, FileState>) -> Option<Self> {
        let metadata_of = |name: &Path| Metadata::at(&top.join(name)).ok().flatten();
        let modified = metadata_of(name)?.stat.modified;
        let others = walk::names_in(&top.join(name))
            .ok()?
            .into_iter()
            .map(|child| name.join(child))
            .filter(|child| !files.contains_key(child))
            .map(|child| (child.clone(), metadata_of(&child)))
            .collect();
        Some(Self { modified, others })
    }
}

fn hash_file(path: &Path) -> sys::Result<u128> {
    let mut hasher = SipHasher24::new();
    walk::read_in_pieces(path, |piece| hasher.write(piece))?;
    Ok(hasher.finish128().as_u128())
}
