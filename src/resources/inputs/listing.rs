//! Listing what counts in the folders that entries name: what git lists, or else everything.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::entry::Filter;
use super::failure::Result;
use crate::keys::workplace::Workplace;
use crate::sys::git::Git;
use crate::sys::{Stat, walk};

/// Up to this many matches of a wildcard are passed to git by name, so that `*.lock` does not list the whole worktree.
const MAX_NAMED_CHILDREN: usize = 16;

/// A folder to list.
pub struct Search<'a> {
    /// The folder, with all links resolved.
    pub folder: PathBuf,
    /// Where the folder is below the one that the entry names. It is empty, except behind a link or in a submodule.
    pub prefix: PathBuf,
    pub filter: &'a Filter,
}

/// Each search's candidates, relative to its folder. A candidate is a file, a link or a submodule, and may be missing.
/// `None` means that git has no say, because the folder is ignored or in no repository, or git is not installed.
///
/// All searches in one repository share one `git ls-files`.
pub fn ask_git(searches: &[&Search]) -> Result<Vec<Option<Vec<PathBuf>>>> {
    let mut by_repository: BTreeMap<PathBuf, Vec<usize>> = BTreeMap::new();
    for (index, search) in searches.iter().enumerate() {
        if let Some(top) = Workplace::top_around(&search.folder) {
            by_repository.entry(top).or_default().push(index);
        }
    }
    let mut answers = vec![None; searches.len()];
    for (top, indices) in by_repository {
        let Some(git) = git_at(top) else { continue };
        if lacks_refs(&git.top) {
            for index in indices {
                let search = searches[index];
                let listed = walk::paths_not_ignored(&search.folder);
                answers[index] = Some(search.candidates(&search.folder, &listed));
            }
            continue;
        }
        let mut paths = Vec::new();
        for &index in &indices {
            paths.extend(searches[index].paths_for_git()?);
        }
        let paths: Vec<&Path> = paths.iter().map(|path| below(&git.top, path)).collect();
        let Some(listed) = git.list_files(&paths)? else {
            continue;
        };
        // git lists nothing that is untracked in an ignored folder. So a folder can be an ignored one that matters
        // only if git has left something out, and only then is git asked a second question.
        let mut in_doubt = Vec::new();
        for index in indices {
            let search = searches[index];
            let folder = below(&git.top, &search.folder);
            let candidates = search.candidates(folder, &listed);
            if search.folder != git.top && search.has_more_than(&candidates) {
                in_doubt.push((index, folder));
            }
            answers[index] = Some(candidates);
        }
        let folders: Vec<&Path> = in_doubt.iter().map(|&(_, folder)| folder).collect();
        let ignored = BTreeSet::from_iter(git.ignored_among(&folders)?);
        for (index, folder) in in_doubt {
            if ignored.contains(folder) {
                answers[index] = None;
            }
        }
    }
    Ok(answers)
}

/// git refuses a repository that has no `refs` folder, so there the ignore files alone decide.
fn lacks_refs(top: &Path) -> bool {
    let worktree = Workplace::at(top).worktree().unwrap_or_default();
    worktree
        .git_folder
        .is_some_and(|folder| Stat::at(&folder.join("refs")).is_err())
}

/// Returns `None` for a bare repository, which has no files of its own to list.
fn git_at(top: PathBuf) -> Option<Git> {
    let has_index = Stat::at_link(&top.join(".git")).is_ok();
    let git_dir = if has_index {
        top.join(".git")
    } else {
        Workplace::at(&top).worktree().ok()?.git_folder?
    };
    (git_dir != top).then_some(Git {
        top,
        git_dir,
        has_index,
    })
}

pub fn below<'a>(folder: &Path, path: &'a Path) -> &'a Path {
    path.strip_prefix(folder).unwrap_or(path)
}

impl Search<'_> {
    pub fn may_match(&self, path: &Path) -> bool {
        self.filter.may_match_below(&self.prefix.join(path))
    }

    /// Whether to enter another worktree or clone. Only a wildcard that matches the folder itself does so.
    pub fn enters_repository(&self, path: &Path) -> bool {
        self.filter.selects_child(&self.prefix.join(path))
    }

    fn paths_for_git(&self) -> Result<Vec<PathBuf>> {
        if let Filter::Children(_) = self.filter {
            let mut names = walk::names_in(&self.folder)?;
            names.retain(|name| self.may_match(name.as_ref()));
            if (1..=MAX_NAMED_CHILDREN).contains(&names.len()) {
                return Ok(names.iter().map(|name| self.folder.join(name)).collect());
            }
        }
        Ok(vec![self.folder.clone()])
    }

    /// Picks this search's part of git's list. `folder` is relative to the top of the worktree, as the list is.
    fn candidates(&self, folder: &Path, listed: &[PathBuf]) -> Vec<PathBuf> {
        let pick = |listed: &PathBuf| {
            let path = listed.strip_prefix(folder).ok()?;
            let is_repository = listed.as_os_str().as_bytes().ends_with(b"/");
            let counts = !path.as_os_str().is_empty()
                && self.may_match(path)
                && (!is_repository || self.enters_repository(path));
            counts.then(|| path.to_owned())
        };
        listed.iter().filter_map(pick).collect()
    }

    /// Whether the folder holds anything else that might match.
    fn has_more_than(&self, candidates: &[PathBuf]) -> bool {
        let mut folders = BTreeSet::from([Path::new("")]);
        folders.extend(candidates.iter().flat_map(|path| path.ancestors().skip(1)));
        let files: BTreeSet<&Path> = candidates.iter().map(PathBuf::as_path).collect();
        folders.iter().any(|folder| {
            let names = walk::names_in(&self.folder.join(folder)).unwrap_or_default();
            names.iter().map(|name| folder.join(name)).any(|path| {
                !files.contains(&*path) && !folders.contains(&*path) && self.may_match(&path)
            })
        })
    }
}
