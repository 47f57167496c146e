//! The variables that a project's code may see: those of the environment, and those of its `.env` files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::dotenv;
use crate::environment::{OWN_PREFIX, callers_variable};
use crate::error::Result;
use crate::project::workplace::Workplace;
use crate::shell::words::is_variable_name;
use crate::sys::{Errno, files};
use crate::text;

/// In order of precedence.
pub const ENV_FILES: [&str; 4] = [".env.test.local", ".env.test", ".env.local", ".env"];
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most `${NAME}` that are expanded in one value, including those in the values that it refers to. This ends a
/// cycle of references.
const MAX_REFERENCES: usize = 64;

struct InFile {
    /// The index of the file in `Definitions::files`.
    file: usize,
    entry: dotenv::Entry,
}

pub struct Definitions {
    /// The files that exist, in order of precedence.
    files: Vec<PathBuf>,
    /// The definitions of each variable, in order of precedence.
    in_files: BTreeMap<String, Vec<InFile>>,
}

/// One value of a variable.
pub struct Definition<'a> {
    pub value: String,
    /// The file that gives the value, or `None` for the environment.
    pub file: Option<&'a Path>,
}

impl Definitions {
    /// Reads the `.env` files from `folder` up to the top of the worktree, and then those at the same places in the
    /// main worktree, because a new worktree has none of the files that git ignores.
    pub fn read(folder: &Path, workplace: &Workplace) -> Result<Self> {
        let top = workplace
            .top()?
            .filter(|top| folder.starts_with(top))
            .unwrap_or(folder);
        let own: Vec<&Path> = folder
            .ancestors()
            .take_while(|above| above.starts_with(top))
            .collect();
        let mut folders: Vec<PathBuf> = own.iter().map(PathBuf::from).collect();
        for folder in own {
            folders.extend(workplace.in_main_worktree(folder)?);
        }
        let paths = folders
            .iter()
            .flat_map(|folder| ENV_FILES.map(|name| folder.join(name)));
        // `.env` is also a common name for the folder of a virtual environment.
        let files: Vec<PathBuf> = paths.filter(|path| files::is_regular(path)).collect();

        let mut in_files: BTreeMap<String, Vec<InFile>> = BTreeMap::new();
        for (file, path) in files.iter().enumerate() {
            let bytes = match files::read(path, MAX_FILE_BYTES) {
                // A sandbox may hide these files. The project's code cannot read them either then.
                Err(error) if error.is(Errno::EACCES) || error.is(Errno::EPERM) => continue,
                other => other?.unwrap_or_default(),
            };
            // Within a file, the last assignment counts.
            for entry in dotenv::parse(&text::decode_file(&bytes)).into_iter().rev() {
                in_files
                    .entry(entry.name.clone())
                    .or_default()
                    .push(InFile { file, entry });
            }
        }
        Ok(Self { files, in_files })
    }

    /// The names of all variables, other than runlock's own.
    pub fn names(&self) -> Vec<String> {
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let mut names: Vec<String> = inherited.chain(self.in_files.keys().cloned()).collect();
        names.retain(|name| !name.starts_with(OWN_PREFIX) && is_variable_name(name));
        names.sort();
        names.dedup();
        names
    }

    /// Every value of a variable that is not blank, in order of precedence.
    pub fn of(&self, name: &str) -> impl Iterator<Item = Definition<'_>> + use<'_> {
        let inherited = inherited(name).map(|value| Definition { value, file: None });
        let in_files = self
            .in_files
            .get(name)
            .into_iter()
            .flatten()
            .map(|found| Definition {
                value: self.expanded(&found.entry.value, found, &mut { MAX_REFERENCES }),
                file: Some(&self.files[found.file]),
            });
        let all = inherited.into_iter().chain(in_files);
        all.filter(|definition| !definition.value.trim().is_empty())
    }

    /// Expands `${NAME}`, `${NAME:-default}` and `$NAME` in `text`, which is the value of `found` or a part of it. The
    /// last form stays as it is if there is no such variable, because a password may contain a `$`. `\$` is a plain `$`.
    fn expanded(&self, text: &str, found: &InFile, budget: &mut usize) -> String {
        let mut rest = text;
        let mut result = String::new();
        while let Some((before, after)) = rest.split_once('$')
            && !found.entry.is_literal
            && *budget > 0
            && result.len() < MAX_FILE_BYTES as usize
        {
            *budget -= 1;
            result += before;
            if before.ends_with('\\') {
                result.pop();
                result.push('$');
                rest = after;
            } else if let Some((reference, tail)) = in_braces(after) {
                let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
                let value = self
                    .referenced(name, found, budget)
                    .filter(|value| !value.is_empty());
                result += &value.unwrap_or_else(|| self.expanded(default, found, budget));
                rest = tail;
            } else {
                let tail =
                    after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                let name = &after[..after.len() - tail.len()];
                result += &self
                    .referenced(name, found, budget)
                    .unwrap_or_else(|| format!("${name}"));
                rest = tail;
            }
        }
        result + rest
    }

    /// The value that a reference in `from` stands for. Its own file comes before the other files.
    fn referenced(&self, name: &str, from: &InFile, budget: &mut usize) -> Option<String> {
        if !is_variable_name(name) {
            return None;
        }
        inherited(name).or_else(|| {
            let others = self
                .in_files
                .get(name)?
                .iter()
                .filter(|other| !std::ptr::eq(*other, from));
            let best = others.min_by_key(|other| other.file != from.file)?;
            Some(self.expanded(&best.entry.value, best, budget))
        })
    }
}

/// Splits text that starts with `{` into what the braces enclose, and the rest. Braces may be nested.
fn in_braces(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('{')?;
    let mut depth = 1;
    let end = inner.find(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0
    })?;
    Some((&inner[..end], &inner[end + 1..]))
}

fn inherited(name: &str) -> Option<String> {
    callers_variable(name)
        .map(text::decode)
        .filter(|value| !value.trim().is_empty())
}
