//! Taking a call's stamps: digests of all that decides what its slots must hold.
//!
//! Each worktree has modification times of its own, so it is the contents that count.

use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use siphasher::sip128::{Hasher128, SipHasher24};

use super::asked::{EnvRule, StampSource};
use super::inputs::Snapshot;
use super::recipe::Recipe;
use crate::error::{Error, Result};
use crate::keys::workplace::Workplace;
use crate::record::Stamp;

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
            Some(inputs) => digest.add(Snapshot::take(&recipe.folder, inputs)?.digest()),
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
