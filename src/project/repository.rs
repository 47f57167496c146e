//! Finds the git repository that contains a folder. This reads git's files directly, and ignores the `GIT_*` variables.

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
/// The size limit for small files that name a path or a ref, such as `.git`, `commondir` and `HEAD`.
pub const MAX_POINTER_BYTES: u64 = 1 << 20;

pub struct Repository {
    /// The top of this worktree, or the repository's own folder if it is bare.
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

/// Reads one of git's files. Returns `None` if it does not exist.
pub fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    Ok(if_present(files::read(path, limit))?.flatten())
}

/// Returns the value in `cell`, and calls `find` to fill it if it is empty. An error is not cached.
pub fn cached<T>(cell: &OnceCell<T>, find: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(known) = cell.get() {
        return Ok(known);
    }
    let found = find()?;
    Ok(cell.get_or_init(|| found))
}

/// Interprets a file's contents as a path, without surrounding whitespace.
pub fn path_in(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes.trim_ascii()))
}

/// Identifies a folder by its device and inode, which are the same through any link or bind mount. `head` describes a
/// file in the repository.
///
/// On an overlay whose layers are on two file systems, a folder's inode number changes whenever it leaves the cache, so
/// this hashes the path instead. Such an overlay can be recognised because a folder and its files have different
/// devices.
fn folder_id(folder: &Path, head: &Stat) -> Result<String> {
    let (device, inode) = Stat::at(folder).map_err(broken)?.identity;
    if head.identity.0 == device {
        return Ok(format!("{device:x}.{inode:x}"));
    }
    let digest = text::digest(resolve(folder).as_os_str().as_bytes());
    Ok(format!("{digest:032x}"))
}

impl Repository {
    /// Finds the nearest repository at or above `folder`.
    pub fn around(folder: &Path) -> Result<Option<Self>> {
        folder
            .ancestors()
            .find_map(|top| Self::at(top).transpose())
            .transpose()
    }

    /// Returns the repository whose top folder is exactly `top`, if there is one.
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
            // A `.git` folder looks like a bare repository. Skip it, so that the search continues up to its worktree.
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
            None => Err(broken(format!(
                "{} does not point to a git repository",
                dot_git.display()
            ))),
        }
    }

    /// Recognises a Jujutsu workspace. It has no `.git`, and counts as a worktree of the git repository that its store
    /// names.
    fn jujutsu_workspace(top: &Path) -> Result<Option<Self>> {
        let own = top.join(".jj");
        let mut repo = own.join("repo");
        let Some(found) = if_present(Stat::at(&repo))? else {
            return Ok(None);
        };
        // `.jj/repo` is a folder only in the first workspace. In the others, it is a file that holds that folder's
        // path.
        if !found.is_folder() {
            repo = own.join(path_in(
                &read(&repo, MAX_POINTER_BYTES)?.unwrap_or_default(),
            ));
        }
        let store = repo.join("store");
        let Some(target) = read(&store.join("git_target"), MAX_POINTER_BYTES)? else {
            return Err(broken(format!(
                "{} does not point to a git repository",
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
            // Skip an empty `.git` folder, as git does, because sandboxes create them. If the folder has `objects`, it
            // is a damaged repository.
            if git_dir == dot_git && !files::is_folder(&git_dir.join("objects")) {
                return Ok(None);
            }
            return Err(broken(format!(
                "{} does not point to a git repository: {} is missing",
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

    /// Returns an id that all worktrees of this clone share.
    pub fn clone_id(&self) -> &str {
        &self.clone
    }

    pub fn worktree_id(&self) -> &str {
        &self.worktree
    }

    /// Returns bytes that change when the worktree switches to another branch, or to another commit while HEAD is
    /// detached.
    pub fn checkout(&self) -> Result<Vec<u8>> {
        // With a reftable, the HEAD file does not name the branch, and Jujutsu has no HEAD. Read their own files too,
        // which change at least as often as the branch does.
        let mut state = Vec::new();
        for file in ["HEAD", "reftable/tables.list", "working_copy/checkout"] {
            state.extend(read(&self.git_dir.join(file), MAX_POINTER_BYTES)?.unwrap_or_default());
        }
        Ok(state)
    }

    pub fn objects(&self) -> PathBuf {
        self.common.join("objects")
    }

    /// Returns the clone's main worktree, or its git folder if the main worktree cannot be determined.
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

    /// Returns the URL that git fetches from for the remote `origin`. That is the first URL in the config, except that
    /// an empty value discards all the URLs before it.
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
