//! Describes where a call is made: the current folder, its repository and its project.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::head;
use super::identity::Project;
use super::repository::{Repository, cached};
use super::resolve::resolve;
use crate::error::{Cause, Error, Result};
use crate::record::Signature;
use crate::sys::{Errno, Stat, files};
use crate::text;
use crate::text::secrets;

/// The place where a call is made. Each fact is looked up when it is first needed, and then cached.
#[derive(Default)]
pub struct Workplace {
    folder: OnceCell<PathBuf>,
    /// The folder from `--project`. If it is set, the search for the repository starts there and not in the current
    /// folder.
    project_folder: Option<PathBuf>,
    repository: OnceCell<Option<Repository>>,
    project: OnceCell<Option<Project>>,
}

/// A worktree, or a plain folder outside any repository.
#[derive(Clone, Default)]
pub struct Worktree {
    pub path: String,
    /// A hash of the path and the creation time, which distinguishes this worktree from every other.
    pub identity: String,
    /// Whether a later worktree at the same path would get another identity. This is false if the file system records
    /// no creation times.
    pub is_certain: bool,
    /// The git folder that all worktrees of its clone share.
    pub git_folder: Option<PathBuf>,
}

impl Workplace {
    /// Describes a call that is made in `folder`, which must be absolute.
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: resolve(folder).into(),
            ..Self::default()
        }
    }

    /// Describes a call that is made in the current folder, but for the project at `folder`.
    pub fn of_project(folder: &Path) -> Result<Self> {
        let refusal = |why: &str| Error::invalid(format!("--project {}: {why}", folder.display()));
        match Stat::at(folder) {
            Ok(found) if found.is_folder() => {}
            Ok(_) => return Err(refusal("that is not a folder")),
            Err(error) if error.is(Errno::ENOENT) => {
                return Err(refusal("there is no such folder"));
            }
            Err(error) => return Err(refusal(&error.reason())),
        }
        Ok(Self {
            project_folder: Some(resolve(&files::absolute(folder)?)),
            ..Self::default()
        })
    }

    /// Returns the folder from `--project`, or else the current folder.
    pub fn project_folder(&self) -> Result<&Path> {
        self.project_folder
            .as_deref()
            .map_or_else(|| self.folder(), Ok)
    }

    pub fn folder(&self) -> Result<&Path> {
        let find = || match files::current_folder() {
            Err(error) if error.is(Errno::ENOENT) => Err(Cause::FolderRemoved.into()),
            other => Ok(other?),
        };
        cached(&self.folder, find).map(PathBuf::as_path)
    }

    pub fn repository(&self) -> Result<Option<&Repository>> {
        cached(&self.repository, || {
            Repository::around(self.project_folder()?)
        })
        .map(Option::as_ref)
    }

    pub fn project(&self) -> Result<Option<&Project>> {
        let find = || self.repository()?.map(Project::of).transpose();
        cached(&self.project, find).map(Option::as_ref)
    }

    /// Returns the worktree's top folder, or `None` outside a repository.
    pub fn top(&self) -> Result<Option<&Path>> {
        Ok(self
            .repository()?
            .map(|repository| repository.top.as_path()))
    }

    /// Returns the path that has the same place in the clone's main worktree as `path` has in this worktree.
    ///
    /// The result is `None` in the main worktree itself, in a bare clone's worktrees, and for a path outside this worktree.
    pub fn in_main_worktree(&self, path: &Path) -> Result<Option<PathBuf>> {
        Ok(self.repository()?.and_then(|repository| {
            let below_top = path.strip_prefix(&repository.top).ok()?;
            Some(repository.main_worktree()?.join(below_top))
        }))
    }

    /// Returns the top of the worktree that contains `folder`. Returns `None` if there is no repository or it cannot be
    /// read.
    pub fn top_around(folder: &Path) -> Option<PathBuf> {
        let repository = Repository::around(&resolve(folder)).ok()??;
        Some(repository.top)
    }

    /// Identifies the current worktree. Outside a repository, the project folder takes the worktree's place.
    pub fn worktree(&self) -> Result<Worktree> {
        let (top, own_folder) = match self.repository()? {
            Some(repository) => (repository.top.as_path(), repository.git_dir.as_path()),
            None => (self.project_folder()?, self.project_folder()?),
        };
        // Include the creation time, because a new worktree can reuse a removed worktree's path and inode.
        let birth =
            files::birth_time(own_folder).and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let path = text::decode(top);
        Ok(Worktree {
            identity: format!(
                "{:032x}",
                text::digest(format!("{path}\0{}", birth.unwrap_or_default().as_nanos()))
            ),
            is_certain: birth.is_some(),
            git_folder: self
                .repository()?
                .map(|repository| repository.common.clone()),
            path,
        })
    }

    /// Returns bytes that identify the current branch, or the current commit if HEAD is detached. They are read again
    /// on each call, and are empty outside a repository.
    pub fn checkout(&self) -> Result<Vec<u8>> {
        self.repository()?
            .map_or(Ok(Vec::new()), Repository::checkout)
    }

    /// Returns the id of the commit that HEAD points at now, or other bytes that change with each commit where there is
    /// no such id. The result is empty outside a repository.
    pub fn commit(&self) -> Result<Vec<u8>> {
        self.repository()?.map_or(Ok(Vec::new()), head::commit)
    }

    /// Returns the string that identifies this project in all of its clones.
    pub fn project_identity(&self) -> Result<Option<&str>> {
        Ok(self.project()?.map(|project| project.identity.as_str()))
    }

    /// Returns the hashes under which the history records `command` when it runs here. A repository that cannot be read
    /// is treated as no repository.
    pub fn signature(&self, command: &[OsString]) -> Signature {
        let project = self.project_identity().ok().flatten().unwrap_or_default();
        let folder = self.folder().unwrap_or(Path::new(""));
        let top = self.top().ok().flatten();
        // Make paths relative to the worktree, so that a command has the same signature in every worktree.
        let below_top = |path: &Path| {
            let relative = top.and_then(|top| path.strip_prefix(top).ok());
            text::decode(relative.unwrap_or(path))
        };
        let mut whole = format!("{project}\0{}", below_top(folder));
        let words: Vec<String> = command
            .iter()
            .map(|word| below_top(word.as_ref()))
            .collect();
        for word in secrets::masked_words(&words) {
            whole.push('\0');
            whole.push_str(&word);
        }
        let short_digest = |text: &str| format!("{:016x}", text::digest(text) as u64);
        Signature {
            project: short_digest(project),
            command: short_digest(&whole),
        }
    }
}
