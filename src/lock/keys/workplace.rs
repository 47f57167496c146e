//! Where a call is made: the current folder, its repository and its project. Each is looked up at most once.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::project::Project;
use super::repository::{Repository, Rules};
use crate::lock::{Cause, Result};
use crate::record::{Signature, text};
use crate::sys::{Errno, files};

#[derive(Default)]
pub struct Workplace {
    folder: OnceCell<PathBuf>,
    repository: OnceCell<Option<Repository>>,
    project: OnceCell<Option<Project>>,
}

fn cached<T>(cell: &OnceCell<T>, find: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(known) => Ok(known),
        None => find().map(|found| cell.get_or_init(|| found)),
    }
}

impl Workplace {
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: super::resolve::resolve(folder).into(),
            ..Self::default()
        }
    }

    pub fn folder(&self) -> Result<&Path> {
        let find = || match files::current_folder() {
            Err(error) if error.is(Errno::ENOENT) => Err(Cause::FolderRemoved.into()),
            other => Ok(other?),
        };
        cached(&self.folder, find).map(PathBuf::as_path)
    }

    pub(super) fn repository(&self) -> Result<Option<&Repository>> {
        cached(&self.repository, || Repository::around(self.folder()?)).map(Option::as_ref)
    }

    pub(super) fn project(&self) -> Result<Option<&Project>> {
        let find = || {
            self.repository()?
                .map(|repository| Project::of(repository, Rules::Current))
                .transpose()
        };
        cached(&self.project, find).map(Option::as_ref)
    }

    /// The top of the worktree.
    pub fn top(&self) -> Result<Option<&Path>> {
        Ok(self
            .repository()?
            .map(|repository| repository.top.as_path()))
    }

    /// What makes this project the same one in every clone.
    pub fn project_identity(&self) -> Result<Option<&str>> {
        Ok(self.project()?.map(|project| project.identity.as_str()))
    }

    /// How the history knows a command here. A repository that cannot be read counts as none.
    pub fn signature(&self, command: &[OsString]) -> Signature {
        let project = self.project_identity().ok().flatten().unwrap_or_default();
        let folder = self.folder().unwrap_or(Path::new(""));
        let below_top = self
            .top()
            .ok()
            .flatten()
            .and_then(|top| folder.strip_prefix(top).ok());
        let mut whole = format!("{project}\0{}", text::decode(below_top.unwrap_or(folder)));
        command
            .iter()
            .for_each(|word| whole.extend(["\0", &text::mask_passwords(&text::decode(word))]));
        let short_digest = |text: &str| format!("{:016x}", text::digest(text) as u64);
        Signature {
            project: short_digest(project),
            command: short_digest(&whole),
        }
    }
}
