//! Makes the key for `--path`. Every spelling of a path, in every worktree of a clone, gives the same key.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::project::repository::Repository;
use crate::project::resolve::resolve_from;
use crate::record::Key;
use crate::sys::machine;
use crate::text;

/// No supported system can open a longer path.
const MAX_PATH_BYTES: usize = 4096;

pub fn check_length(option: &str, path: &Path) -> Result<()> {
    match path.as_os_str().len() {
        ..=MAX_PATH_BYTES => Ok(()),
        length => Err(Error::invalid(format!(
            "{option} has {length} bytes; the limit is {MAX_PATH_BYTES}"
        ))),
    }
}

/// The part of `path` below the nearest worktree of this clone.
fn within_clone(repository: &Repository, path: &Path) -> Option<PathBuf> {
    let is_same_clone = |other: Repository| other.clone_id() == repository.clone_id();
    let is_worktree = |top: &&Path| {
        *top == repository.top
            || Repository::at(top)
                .ok()
                .flatten()
                .is_some_and(is_same_clone)
    };
    let top = path.ancestors().find(is_worktree)?;
    path.strip_prefix(top).ok().map(Path::to_owned)
}

/// Returns the last part of a path's key, and the label that users see.
fn parts_and_label(relative: &Path) -> (String, String) {
    let label = text::compose(&text::decode(relative));
    if label.is_empty() {
        (String::new(), ".".into())
    } else if machine::FOLDS_PATH_CASE {
        (text::fold(&label) + "/", label)
    } else {
        (format!("{label}/"), label)
    }
}

pub fn key(repository: Option<&Repository>, cwd: &Path, path: &Path) -> Result<Key> {
    check_length("--path", path)?;
    let refuse = |why: &str| {
        Error::invalid(format!(
            "--path {} {why}; use --name or --lock-file",
            path.display()
        ))
    };
    let repository = repository
        .ok_or_else(|| refuse("needs a git repository, and this folder is not in one"))?;
    if path.as_os_str().is_empty() {
        return Err(Error::invalid(
            "the path is blank; for the whole clone, use --path .",
        ));
    }
    // A symbolic link that points out of the clone still counts as a file of the clone.
    let as_link = || Some(resolve_from(cwd, path.parent()?).join(path.file_name()?));
    let relative = within_clone(repository, &resolve_from(cwd, path))
        .or_else(|| within_clone(repository, &as_link()?))
        .ok_or_else(|| {
            refuse(&format!(
                "is outside the repository {}",
                repository.top.display()
            ))
        })?;
    let (parts, label) = parts_and_label(&relative);
    Ok(Key::new(
        format!("path/{}/{parts}", repository.clone_id()),
        label,
    ))
}
