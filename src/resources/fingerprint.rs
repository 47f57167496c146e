//! Computes a call's fingerprints. A fingerprint is a digest of the `setup` script and the inputs, which together
//! decide what a slot must contain.
//!
//! The part that depends on the slot is added in `values_digest`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::inputs::Snapshot;
use super::recipe::{Inputs, Recipe};
use crate::error::Result;
use crate::project::workplace::Workplace;
use crate::record::Fingerprint;
use crate::text;
use crate::text::secrets;

pub struct Fingerprinter {
    workplace: Workplace,
    /// The digest that identifies the call's command in the history.
    command: String,
    /// The latest snapshot of each resource's inputs. It saves the next snapshot from reading unchanged files again.
    snapshots: RefCell<BTreeMap<String, Snapshot>>,
}

pub struct InputChanges {
    /// An input that was added, removed or written, even if its contents are the same again now.
    pub written: Option<String>,
    /// An input that was added or removed, or whose contents are different now.
    pub changed: Option<String>,
}

impl Fingerprinter {
    pub fn new(workplace: Workplace, command: String) -> Self {
        Self {
            workplace,
            command,
            snapshots: RefCell::default(),
        }
    }

    fn inputs_digest(&self, resource: &str, folder: &Path, inputs: &Inputs) -> Result<String> {
        let mut snapshots = self.snapshots.borrow_mut();
        let snapshot = match snapshots.get(resource) {
            Some(last) => last.take_again(folder, inputs)?,
            None => Snapshot::take(folder, inputs)?,
        };
        let digest = snapshot.digest().to_owned();
        snapshots.insert(resource.into(), snapshot);
        Ok(digest)
    }

    /// Reports how a resource's inputs have changed since the fingerprint `last` was computed, or since the previous
    /// call of this method.
    pub fn changes(
        &self,
        resource: &str,
        recipe: &Recipe,
        last: &Fingerprint,
    ) -> Result<InputChanges> {
        let before = self.snapshots.borrow().get(resource).cloned();
        let now = self.fingerprint(resource, recipe)?;
        let Some(before) = before else {
            let has_moved = (&now.sources, &now.commit) != (&last.sources, &last.commit);
            let changed = has_moved.then(|| "the commit that is checked out".to_owned());
            return Ok(InputChanges {
                written: changed.clone(),
                changed,
            });
        };
        let after = &self.snapshots.borrow()[resource];
        let name = |file: PathBuf| file.display().to_string();
        Ok(InputChanges {
            written: after.first_written(&before).map(name),
            changed: after.first_changed(&before).map(name),
        })
    }

    pub fn fingerprint(&self, resource: &str, recipe: &Recipe) -> Result<Fingerprint> {
        let top = self.workplace.top()?.unwrap_or(Path::new("/"));
        let folder = recipe.folder.strip_prefix(top).unwrap_or(&recipe.folder);
        // If there are no inputs, use the worktree and its branch, because nothing else shows that two worktrees or two
        // branches need the same schema.
        let contents = match &recipe.inputs {
            Some(inputs) => self.inputs_digest(resource, &recipe.folder, inputs)?,
            None => {
                self.workplace.worktree()?.identity
                    + &text::decode_bytes(&self.workplace.checkout()?)
            }
        };
        let setup = recipe.setup.as_deref().map(masked_script);
        let mut sources = text::json_line(&(setup, folder.as_os_str().as_bytes(), contents));
        // A run on a copy prepares nothing in the slot, so the slot must not look ready if the key is removed.
        if recipe.postgres.is_some() {
            sources.extend(b"postgres");
        }
        let follows_command = recipe.setup.is_none() && recipe.postgres.is_none();
        let follows_commit = recipe.setup.is_some() && recipe.inputs.is_none();
        let commit = follows_commit
            .then(|| self.workplace.commit())
            .transpose()?;
        Ok(Fingerprint {
            sources: format!("{:032x}", text::digest(sources)),
            command: follows_command.then(|| self.command.clone()),
            commit: commit.as_deref().map(text::decode_bytes),
            variables: None,
        })
    }
}

/// A script with every recognisable password masked.
pub fn masked_script(script: &str) -> String {
    secrets::masked_words(&["-c", script]).skip(1).collect()
}
