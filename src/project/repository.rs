//! Finding the git repository around a folder, without git and without `GIT_*`.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git_config;
use super::resolve::resolve;
use crate::error::{Cause, Error, Result};
use crate::sys;
use crate::sys::{Errno, Stat, files};
use crate::text;

const MAX_CONFIG_BYTES: u64 = 16 << 20;
pub const MAX_POINTER_BYTES: u64 = 1 << 20;

pub struct Repository {
    /// The top of this worktree, or for a bare repository its folder.
    pub top: PathBuf,
    /// The folder that all worktrees of the clone share.
    pub common: PathBuf,
    /// This worktree's own git folder.
    pub git_dir: PathBuf,
    is_linked: bool,
    clone: String,
    worktree: String,
    origin_urls: OnceCell<Vec<Vec<u8>>>,
}

fn broken(why: impl ToString) -> Error {
    Cause::Repository(why.to_string()).into()
}

fn if_present<T>(result: sys::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(Errno::ENOENT) || error.is(Errno::ENOTDIR) => Ok(None),
        other => other.map(Some).map_err(broken),
    }
}

pub fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    Ok(if_present(files::read(path, limit))?.flatten())
}

pub fn cached<T>(cell: &OnceCell<T>, find: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(known) = cell.get() {
        return Ok(known);
    }
    let found = find()?;
    Ok(cell.get_or_init(|| found))
}

pub fn path_in(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes.trim_ascii()))
}

/// The device and the inode, which no link or bind mount changes.
///
/// On an overlay with layers on two file systems, a folder's inode number changes whenever it leaves the
/// cache, so the path is used. Such an overlay shows itself by giving a folder and its files different devices.
fn folder_id(folder: &Path, head: &Stat) -> Result<String> {
    let (device, inode) = Stat::at(folder).map_err(broken)?.identity;
    if head.identity.0 == device {
        return Ok(format!("{device:x}.{inode:x}"));
    }
    let digest = text::digest(resolve(folder).as_os_str().as_bytes());
    Ok(format!("{digest:032x}"))
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Option<Self>> {
        folder
            .ancestors()
            .find_map(|top| Self::at(top).transpose())
            .transpose()
    }

    pub fn at(top: &Path) -> Result<Option<Self>> {
        let dot_git = top.join(".git");
        let Some(found) = if_present(Stat::at_link(&dot_git))? else {
            if let Some(workspace) = Self::jujutsu_workspace(top)? {
                return Ok(Some(workspace));
            }
            let is_bare = files::is_regular(&top.join("HEAD"))
                && ["objects", "refs"]
                    .iter()
                    .all(|part| files::is_folder(&top.join(part)));
            // From inside a `.git` folder, the walk goes on to its worktree.
            return if is_bare && !top.ends_with(".git") {
                Self::new(top, top.to_owned())
            } else {
                Ok(None)
            };
        };
        if found.is_folder() || files::is_folder(&dot_git) {
            return Self::new(top, dot_git);
        }
        match read(&dot_git, MAX_POINTER_BYTES)?
            .unwrap_or_default()
            .strip_prefix(b"gitdir:")
        {
            Some(git_dir) => Self::new(top, top.join(path_in(git_dir))),
            None => Err(broken(format!("{} leads nowhere", dot_git.display()))),
        }
    }

    /// A workspace of Jujutsu has no `.git`, and is a worktree of the git repository that its store names.
    fn jujutsu_workspace(top: &Path) -> Result<Option<Self>> {
        let own = top.join(".jj");
        let mut repo = own.join("repo");
        let Some(found) = if_present(Stat::at(&repo))? else {
            return Ok(None);
        };
        // Only the first workspace has the folder itself. The others have its path there.
        if !found.is_folder() {
            repo = own.join(path_in(
                &read(&repo, MAX_POINTER_BYTES)?.unwrap_or_default(),
            ));
        }
        let store = repo.join("store");
        let Some(target) = read(&store.join("git_target"), MAX_POINTER_BYTES)? else {
            return Err(broken(format!(
                "{} leads to no git repository",
                own.display()
            )));
        };
        let Some(git) = Self::new(top, resolve(&store.join(path_in(&target))))? else {
            return Ok(None);
        };
        Ok(Some(Self {
            worktree: folder_id(&own, &found)?,
            git_dir: own,
            is_linked: !found.is_folder(),
            ..git
        }))
    }

    fn new(top: &Path, git_dir: PathBuf) -> Result<Option<Self>> {
        let dot_git = top.join(".git");
        let head = git_dir.join("HEAD");
        let Some(head) = if_present(Stat::at_link(&head))? else {
            // Sandboxes make empty `.git` folders, which git passes over. One with objects is a damaged repository.
            if git_dir == dot_git && !files::is_folder(&git_dir.join("objects")) {
                return Ok(None);
            }
            return Err(broken(format!(
                "{} leads nowhere: there is no {}",
                dot_git.display(),
                head.display()
            )));
        };
        let worktree = folder_id(&git_dir, &head)?;
        let linked_to = read(&git_dir.join("commondir"), MAX_POINTER_BYTES)?
            .map(|text| resolve(&git_dir.join(path_in(&text))));
        let clone = match &linked_to {
            Some(common) => folder_id(common, &head)?,
            None => worktree.clone(),
        };
        Ok(Some(Self {
            top: top.to_owned(),
            is_linked: linked_to.is_some(),
            common: linked_to.unwrap_or_else(|| git_dir.clone()),
            git_dir,
            clone,
            worktree,
            origin_urls: OnceCell::new(),
        }))
    }

    pub fn clone_id(&self) -> &str {
        &self.clone
    }

    pub fn worktree_id(&self) -> &str {
        &self.worktree
    }

    /// Bytes that change when the worktree goes to another branch, or with no branch to another commit.
    pub fn checkout(&self) -> Result<Vec<u8>> {
        // A reftable's HEAD names no branch, and Jujutsu has none. Their own files change at least as often.
        let mut state = Vec::new();
        for file in ["HEAD", "reftable/tables.list", "working_copy/checkout"] {
            state.extend(read(&self.git_dir.join(file), MAX_POINTER_BYTES)?.unwrap_or_default());
        }
        Ok(state)
    }

    pub fn objects(&self) -> PathBuf {
        self.common.join("objects")
    }

    /// The clone's main worktree, or its folder if that cannot be told.
    pub fn home(&self) -> &Path {
        match self.common.parent() {
            Some(main_worktree) if self.common.ends_with(".git") => main_worktree,
            _ if !self.is_linked => &self.top,
            _ if self.common.ends_with(".jj/repo/store/git") => {
                self.common.ancestors().nth(4).unwrap_or(&self.common)
            }
            _ => &self.common,
        }
    }

    /// Returns the top of the clone's main worktree, unless this is that worktree or the clone has none.
    pub fn main_worktree(&self) -> Option<&Path> {
        let home = self.home();
        (self.is_linked && home != self.common).then_some(home)
    }

    /// The URL of the remote `origin` that git fetches from. That is the first, but an empty one clears the list.
    pub fn origin(&self) -> Result<Option<&[u8]>> {
        let mut urls = cached(&self.origin_urls, || self.read_origin_urls())?.as_slice();
        if let Some(last_empty) = urls.iter().rposition(Vec::is_empty) {
            urls = &urls[last_empty..];
        }
        Ok(urls.iter().map(Vec::as_slice).find(|url| !url.is_empty()))
    }

    fn read_origin_urls(&self) -> Result<Vec<Vec<u8>>> {
        let path = self.common.join("config");
        let config = read(&path, MAX_CONFIG_BYTES)?.unwrap_or_default();
        git_config::origin_urls(&config)
            .map_err(|why| broken(format!("{} is malformed ({why})", path.display())))
    }
}
