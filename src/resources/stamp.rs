//! Taking a call's stamps: digests of all that decides what its slots must hold.
//!
//! Each worktree has modification times of its own, so it is the contents that count.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use siphasher::sip128::{Hasher128, SipHasher24};

use super::asked::{EnvRule, StampSource};
use super::recipe::{Inputs, Recipe};
use crate::error::{Error, Result};
use crate::keys::workplace::Workplace;
use crate::record::Stamp;
use crate::sys::walk;

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;

pub struct Stamper {
    pub workplace: Workplace,
    /// The digest by which the history knows the call's command.
    pub command: String,
}

#[derive(Default)]
struct Digest(SipHasher24);

impl Digest {
    /// The length keeps two parts from running together.
    fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.write(&(part.as_ref().len() as u64).to_le_bytes());
        self.0.write(part.as_ref());
    }

    fn finish(&self) -> String {
        format!("{:032x}", self.0.finish128().as_u128())
    }
}

impl StampSource for Stamper {
    fn stamp(&self, recipe: &Recipe, env: &[&EnvRule]) -> Result<Stamp> {
        let mut digest = Digest::default();
        digest.add(recipe.setup.as_deref().unwrap_or_default());
        for rule in env {
            digest.add(&rule.name);
            digest.add(
                rule.value
                    .with_callers_variables()
                    .map_err(Error::invalid)?
                    .to_string(),
            );
        }
        let top = self.workplace.top()?.unwrap_or(Path::new("/"));
        digest.add(below(top, &recipe.folder));
        match &recipe.inputs {
            Some(inputs) => add_inputs(&mut digest, &recipe.folder, inputs)
                .map_err(|why| Error::invalid(format!("{}: inputs: {why}", inputs.place)))?,
            None => {
                digest.add(self.workplace.worktree()?.identity);
                digest.add(self.workplace.checkout()?);
            }
        }
        Ok(Stamp {
            sources: digest.finish(),
            command: recipe.setup.is_none().then(|| self.command.clone()),
        })
    }
}

fn below<'a>(folder: &Path, path: &'a Path) -> &'a [u8] {
    path.strip_prefix(folder)
        .unwrap_or(path)
        .as_os_str()
        .as_bytes()
}

fn add_inputs(
    digest: &mut Digest,
    folder: &Path,
    inputs: &Inputs,
) -> std::result::Result<(), String> {
    for path in list(folder, &inputs.entries)? {
        let mut contents = Digest::default();
        walk::read_in_pieces(&path, |piece| contents.0.write(piece))
            .map_err(|error| error.to_string())?;
        digest.add(below(folder, &path));
        digest.add(contents.finish());
    }
    Ok(())
}

/// The limits are checked before anything is read.
fn list(folder: &Path, entries: &[String]) -> std::result::Result<BTreeSet<PathBuf>, String> {
    let mut paths = BTreeSet::new();
    let mut bytes = 0;
    for entry in entries {
        let mut has_matched = false;
        for file in walk::matching(folder, entry)? {
            let file = file?;
            has_matched = true;
            if paths.insert(file.path) {
                bytes += file.size;
            }
            if paths.len() > MAX_FILES || bytes > MAX_BYTES {
                return Err(format!(
                    "with '{entry}' there are more than 100,000 files or 1 GiB; name only what decides the set-up"
                ));
            }
        }
        if !has_matched {
            return Err(format!(
                "'{entry}' matches no file in {}, but for any that git ignores",
                folder.display()
            ));
        }
    }
    Ok(paths)
}
