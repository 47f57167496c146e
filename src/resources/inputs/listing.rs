//! Asks git which files count in the folders that entries name. Where git has no answer, every file counts.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::entry::Filter;
use super::failure::Result;
use crate::project::workplace::Workplace;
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

/// What git says about a search. The default is for a folder in no repository, or a machine without git.
#[derive(Clone, Default)]
pub struct GitAnswer {
    /// Files, links and submodules, relative to the search's folder. A tracked file may be missing from the disk.
    pub candidates: Vec<PathBuf>,
    /// If this is false, everything else in the folder counts too.
    pub is_complete: bool,
}

/// Returns one answer for each search. All searches in one repository share one `git ls-files`.
pub fn ask_git(searches: &[&Search]) -> Result<Vec<GitAnswer>> {
    let mut by_repository: BTreeMap<PathBuf, Vec<usize>> = BTreeMap::new();
    for (index, search) in searches.iter().enumerate() {
        if let Some(top) = Workplace::top_around(&search.folder) {
            by_repository.entry(top).or_default().push(index);
        }
    }
    let mut answers = vec![GitAnswer::default(); searches.len()];
    for (top, indices) in by_repository {
        let Some(git) = git_at(top) else { continue };
        let mut paths = Vec::new();
        for &index in &indices {
            paths.extend(searches[index].paths_for_git()?);
        }
        let paths: Vec<&Path> = paths.iter().map(|path| below(&git.top, path)).collect();
        let Some(mut listed) = git.list_files(&paths)? else {
            continue;
        };
        listed.sort();
        // Find out which of the folders are themselves ignored, because git lists no untracked file in such a folder.
        // That takes a second git command, so ask only about folders in which git has left something out.
        let mut maybe_ignored = Vec::new();
        for index in indices {
            let search = searches[index];
            let folder = below(&git.top, &search.folder);
            answers[index] = search.answer(folder, &listed);
            if search.folder != git.top && search.has_more_than(&answers[index].candidates) {
                maybe_ignored.push((index, folder));
            }
        }
        let folders: Vec<&Path> = maybe_ignored.iter().map(|&(_, folder)| folder).collect();
        let ignored = BTreeSet::from_iter(git.ignored_among(&folders)?);
        for (index, folder) in maybe_ignored {
            answers[index].is_complete = !ignored.contains(folder);
        }
    }
    Ok(answers)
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

    /// Picks this search's part of git's sorted list. `folder` is relative to the top of the worktree, as the list is.
    fn answer(&self, folder: &Path, listed: &[PathBuf]) -> GitAnswer {
        let pick = |listed: &PathBuf| {
            let path = below(folder, listed);
            let is_repository = listed.as_os_str().as_bytes().ends_with(b"/");
            let counts = !path.as_os_str().is_empty()
                && self.may_match(path)
                && (!is_repository || self.enters_repository(path));
            counts.then(|| path.to_owned())
        };
        let start = listed.partition_point(|path| path.as_path() < folder);
        let inside = listed[start..]
            .iter()
            .take_while(|path| path.starts_with(folder));
        GitAnswer {
            candidates: inside.filter_map(pick).collect(),
            is_complete: true,
        }
    }

    /// Whether the folder holds anything else that might match. Python's bytecode cache is in most folders of
    /// migrations and never decides a schema, so it alone is no reason to start git again.
    fn has_more_than(&self, candidates: &[PathBuf]) -> bool {
        let mut folders = BTreeSet::from([Path::new("")]);
        folders.extend(candidates.iter().flat_map(|path| path.ancestors().skip(1)));
        let files: BTreeSet<&Path> = candidates.iter().map(PathBuf::as_path).collect();
        folders.iter().any(|folder| {
            let mut names = walk::names_in(&self.folder.join(folder)).unwrap_or_default();
            names.retain(|name| name != "__pycache__");
            names.iter().map(|name| folder.join(name)).any(|path| {
                !files.contains(&*path) && !folders.contains(&*path) && self.may_match(&path)
            })
        })
    }
}
