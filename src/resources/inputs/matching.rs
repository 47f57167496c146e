//! Finding the files that the entries of `inputs` match, without reading any of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::entry::{NamedPath, named_paths};
use super::failure::{InputsError, MAX_BYTES, MAX_FILES, Result};
use super::listing::{GitAnswer, Search, ask_git, below};
use crate::project::resolve::resolve;
use crate::project::workplace::Workplace;
use crate::sys::Stat;
use crate::sys::walk;
use crate::sys::walk::Metadata;

/// The files that the entries match. Paths are relative to the resource's folder, and links in them are not resolved.
#[derive(Default)]
pub struct Matches {
    pub files: BTreeMap<PathBuf, Metadata>,
    /// The folders in which a new file might be an input.
    pub folders: BTreeSet<PathBuf>,
    pub counts: Vec<(String, usize)>,
    bytes: u64,
}

pub fn find(folder: &Path, entries: &[String]) -> Result<Matches> {
    let named: Vec<Vec<NamedPath>> = entries
        .iter()
        .map(|entry| named_paths(folder, entry))
        .collect::<Result<_>>()?;
    let searches: Vec<Option<Search>> = named.iter().flatten().map(search_of).collect();
    let mut answers = ask_git(&Vec::from_iter(searches.iter().flatten()))?.into_iter();
    let mut searches = searches.iter();

    let mut matches = Matches::default();
    for (entry, named) in entries.iter().zip(&named) {
        let mut collector = Collector {
            entry,
            matches: &mut matches,
            matched: BTreeSet::new(),
            enclosing: Vec::new(),
        };
        for (named, search) in named.iter().zip(searches.by_ref()) {
            let name: PathBuf = below(folder, &named.path).components().collect();
            if let Some(search) = search {
                collector.add_folder(&name, search, answers.next().unwrap_or_default())?;
            } else if named.filter.matches(Path::new(""))
                && let Some(metadata) = Metadata::at(&named.path)?
            {
                collector.add_file(name, metadata)?;
            }
        }
        let count = collector.matched.len();
        if count == 0 {
            return Err(InputsError::NoMatch {
                entry: entry.clone(),
                folder: folder.to_owned(),
            });
        }
        matches.counts.push((entry.clone(), count));
    }
    Ok(matches)
}

/// Returns `None` unless the path is a folder.
fn search_of(named: &NamedPath) -> Option<Search<'_>> {
    let is_folder = Stat::at(&named.path).is_ok_and(|found| found.is_folder());
    is_folder.then(|| Search {
        folder: resolve(&named.path),
        prefix: PathBuf::new(),
        filter: &named.filter,
    })
}

/// Gathers the files of one entry.
struct Collector<'a> {
    entry: &'a str,
    matches: &'a mut Matches,
    matched: BTreeSet<PathBuf>,
    /// The folders that are being searched, outermost first. A link back to one of them is a loop.
    enclosing: Vec<PathBuf>,
}

impl Collector<'_> {
    /// Adds the matching files in a folder and its subfolders. `root` is the path of the folder that the entry names.
    fn add_folder(&mut self, root: &Path, search: &Search, answer: GitAnswer) -> Result<()> {
        self.enclosing.push(search.folder.clone());
        let mut candidates = answer.candidates;
        let listed_by_git = candidates.len();
        if !answer.is_complete {
            candidates.extend(children(search)?);
        }
        for (index, candidate) in candidates.into_iter().enumerate() {
            let path = search.folder.join(&candidate);
            let Some(metadata) = Metadata::at(&path)? else {
                continue;
            };
            let relative = search.prefix.join(&candidate);
            if metadata.stat.is_folder() {
                let inner = Search {
                    folder: resolve(&path),
                    prefix: relative,
                    filter: search.filter,
                };
                if self.is_loop(search, &path, &inner.folder) {
                    continue;
                }
                // A submodule, or the target of a link, has ignore rules of its own.
                let has_own_rules =
                    index < listed_by_git || inner.folder != path || is_repository(&path);
                let answer = if has_own_rules {
                    ask_git(&[&inner])?.remove(0)
                } else {
                    GitAnswer::default()
                };
                self.add_folder(root, &inner, answer)?;
            } else if search.filter.matches(&relative) {
                self.add_file(root.join(&relative), metadata)?;
                for (level, folder) in relative.ancestors().skip(1).enumerate() {
                    if level == 0 || search.filter.matches(folder) {
                        self.matches.folders.insert(root.join(folder));
                    }
                }
            }
        }
        self.enclosing.pop();
        Ok(())
    }

    fn is_loop(&self, search: &Search, path: &Path, target: &Path) -> bool {
        let leads_upward = path != target && path.starts_with(target);
        (leads_upward && target.starts_with(&search.folder))
            || self.enclosing.iter().any(|folder| folder == target)
    }

    /// Adds a regular file. Anything else is skipped, because reading a FIFO or a device could block for ever.
    fn add_file(&mut self, name: PathBuf, metadata: Metadata) -> Result<()> {
        if !metadata.stat.is_regular() {
            return Ok(());
        }
        self.matched.insert(name.clone());
        if self.matches.files.insert(name, metadata).is_none() {
            self.matches.bytes += metadata.stat.size;
        }
        if self.matches.files.len() > MAX_FILES || self.matches.bytes > MAX_BYTES {
            return Err(InputsError::TooLarge(self.entry.into()));
        }
        Ok(())
    }
}

/// Lists the candidates in a folder to which git's ignore rules do not apply.
fn children(search: &Search) -> Result<Vec<PathBuf>> {
    let counts = |name: &PathBuf| {
        search.may_match(name)
            && (search.enters_repository(name) || !is_repository(&search.folder.join(name)))
    };
    let names = walk::names_in(&search.folder)?.into_iter();
    Ok(names.map(PathBuf::from).filter(counts).collect())
}

fn is_repository(path: &Path) -> bool {
    [".git", ".jj"]
        .iter()
        .any(|name| Stat::at_link(&path.join(name)).is_ok())
        && Workplace::top_around(path).is_some_and(|top| top == path)
}
