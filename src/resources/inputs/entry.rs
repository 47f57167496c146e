//! Resolving an entry of `inputs` into the files and folders that it names.
//!
//! An entry has two halves. The first half names paths, and git has no say in it: `plugins/*/migrations` names a
//! folder in every plugin, even an ignored one. The second half starts at a `**`, or is a wildcard in the last
//! component. It only filters the files that count in each named folder, so `migrations/*` leaves out `__pycache__`.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use super::failure::{InputsError, MAX_ALTERNATIVES, Result};
use crate::sys::{Stat, walk};

/// A path that an entry names. It may not exist.
pub struct NamedPath {
    pub path: PathBuf,
    pub filter: Filter,
}

/// The second half of an entry. Its methods take paths that are relative to the named folder.
#[derive(Clone)]
pub enum Filter {
    Everything,
    /// A wildcard in the entry's last component.
    Children(GlobMatcher),
    /// A glob that starts with `**`.
    Descendants(GlobMatcher),
}

impl Filter {
    /// A glob that matches a folder matches everything in it.
    pub fn matches(&self, path: &Path) -> bool {
        match self {
            Self::Everything => true,
            Self::Children(glob) => path.iter().next().is_some_and(|name| glob.is_match(name)),
            Self::Descendants(glob) => path
                .ancestors()
                .any(|part| !part.as_os_str().is_empty() && glob.is_match(part)),
        }
    }

    pub fn may_match_below(&self, path: &Path) -> bool {
        matches!(self, Self::Descendants(_)) || self.matches(path)
    }

    /// Whether a wildcard such as `plugins/*` matches exactly this path.
    pub fn selects_child(&self, path: &Path) -> bool {
        matches!(self, Self::Children(glob) if glob.is_match(path))
    }
}

pub fn named_paths(folder: &Path, entry: &str) -> Result<Vec<NamedPath>> {
    let path = folder.join(entry);
    // Take a path that exists literally, even if it looks like a glob, as Next.js's `[id]` does.
    if !is_glob(entry) || Stat::at_link(&path).is_ok() {
        let filter = Filter::Everything;
        return Ok(vec![NamedPath { path, filter }]);
    }
    glob(entry)?;
    let mut named = Vec::new();
    for pattern in expand_braces(entry)? {
        named.extend(expand_wildcards(folder, &pattern)?);
    }
    Ok(named)
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

fn glob(text: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(text).literal_separator(true).build()?;
    Ok(glob.compile_matcher())
}

fn expand_wildcards(folder: &Path, pattern: &str) -> Result<Vec<NamedPath>> {
    let parts: Vec<_> = Path::new(pattern)
        .iter()
        .map(|part| part.to_string_lossy())
        .collect();
    let mut paths = vec![folder.to_owned()];
    let mut filter = Filter::Everything;
    for (index, part) in parts.iter().enumerate() {
        if part == "**" {
            filter = Filter::Descendants(glob(&parts[index..].join("/"))?);
            break;
        } else if !is_glob(part) {
            paths.iter_mut().for_each(|path| path.push(&**part));
        } else if index + 1 == parts.len() {
            filter = Filter::Children(glob(part)?);
        } else {
            paths = matching_folders(&paths, &glob(part)?)?;
        }
    }
    let with_filter = |path| NamedPath {
        path,
        filter: filter.clone(),
    };
    Ok(paths.into_iter().map(with_filter).collect())
}

/// Returns the subfolders of `parents` that match `glob`. It skips folders that this user cannot enter, such as a
/// database container's volume beside the code.
fn matching_folders(parents: &[PathBuf], glob: &GlobMatcher) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for parent in parents {
        let names = walk::names_in(parent)?.into_iter();
        folders.extend(
            names
                .filter(|name| glob.is_match(name))
                .map(|name| parent.join(name))
                .filter(|path| Stat::at(&path.join(".")).is_ok()),
        );
    }
    Ok(folders)
}

/// Turns `{a,b/c}/d` into `a/d` and `b/c/d`, so that each pattern can be split at its slashes.
pub fn expand_braces(entry: &str) -> Result<Vec<String>> {
    let mut pending = vec![entry.to_owned()];
    let mut patterns = Vec::new();
    while let Some(pattern) = pending.pop() {
        match innermost_braces(&pattern).as_deref() {
            Some(marks @ [open, .., close]) => pending.extend(marks.windows(2).map(|pair| {
                let choice = &pattern[pair[0] + 1..pair[1]];
                [&pattern[..*open], choice, &pattern[close + 1..]].concat()
            })),
            _ => patterns.push(pattern),
        }
        if patterns.len() > MAX_ALTERNATIVES {
            return Err(InputsError::TooManyAlternatives(entry.into()));
        }
    }
    Ok(patterns)
}

/// The positions of the `{`, the commas and the `}` of the first group that closes.
fn innermost_braces(pattern: &str) -> Option<Vec<usize>> {
    let mut marks = Vec::new();
    let mut bytes = pattern.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            // Skip a character class. Its first character never closes it, even if that character is `]`.
            b'[' => drop(bytes.by_ref().skip(1).find(|&(_, byte)| byte == b']')),
            b'{' => marks = vec![position],
            b',' | b'}' if !marks.is_empty() => {
                marks.push(position);
                if byte == b'}' {
                    return Some(marks);
                }
            }
            _ => {}
        }
    }
    None
}
