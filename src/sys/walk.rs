//! The files that a name or a glob stands for, less what git ignores.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;

use super::{Context, Result, Stat, retry};

pub struct FoundFile {
    pub path: PathBuf,
    pub size: u64,
}

/// A glob, as it applies below the last folder that it names in full.
#[derive(Clone)]
struct Pattern {
    base: PathBuf,
    /// This is `None` if the base is all that there is.
    rest: Option<GlobMatcher>,
    /// One for each level down to the first `**`, so that the walk enters no folder that cannot match.
    levels: Vec<GlobMatcher>,
}

fn glob(text: &Path) -> std::result::Result<GlobMatcher, globset::Error> {
    let text = text.to_string_lossy();
    Ok(GlobBuilder::new(&text)
        .literal_separator(true)
        .build()?
        .compile_matcher())
}

impl Pattern {
    fn parse(folder: &Path, entry: &str) -> std::result::Result<Self, globset::Error> {
        let mut pattern = Self {
            base: folder.join(entry),
            rest: None,
            levels: Vec::new(),
        };
        // A name that exists means itself, whatever signs it has.
        if Stat::at_link(&pattern.base).is_ok() {
            return Ok(pattern);
        }
        let has =
            |part: &Component, signs: &[char]| part.as_os_str().to_string_lossy().contains(signs);
        let parts: Vec<Component> = Path::new(entry).components().collect();
        let Some(first_glob) = parts
            .iter()
            .position(|part| has(part, &['*', '?', '[', '{']))
        else {
            return Ok(pattern);
        };
        let (named, rest) = parts.split_at(first_glob);
        pattern.base = folder.join(PathBuf::from_iter(named));
        pattern.rest = Some(glob(&PathBuf::from_iter(rest))?);
        // Braces may have a `/` between them.
        for part in rest
            .iter()
            .take_while(|part| part.as_os_str() != "**" && !has(part, &['{']))
        {
            pattern.levels.push(glob(part.as_ref())?);
        }
        Ok(pattern)
    }

    fn may_match_at(&self, entry: &ignore::DirEntry) -> bool {
        let level = entry
            .depth()
            .checked_sub(1)
            .and_then(|depth| self.levels.get(depth));
        entry.file_name() != ".git" && level.is_none_or(|level| level.is_match(entry.file_name()))
    }

    /// A glob that matches a folder takes all that is in it.
    fn matches(&self, file: &Path) -> bool {
        let below = file.strip_prefix(&self.base).unwrap_or(file);
        let mut parts = below
            .ancestors()
            .filter(|part| !part.as_os_str().is_empty());
        self.rest
            .as_ref()
            .is_none_or(|rest| parts.any(|part| rest.is_match(part)))
    }
}

/// A link that leads nowhere, or back to a folder above it, adds no contents.
fn adds_nothing(error: &ignore::Error) -> bool {
    match error {
        ignore::Error::Loop { .. } => true,
        ignore::Error::WithPath { path, err } => adds_nothing(err) || is_dead_end(path),
        ignore::Error::WithDepth { err, .. } => adds_nothing(err),
        _ => false,
    }
}

fn is_dead_end(path: &Path) -> bool {
    use nix::errno::Errno::{ELOOP, ENOENT, ENOTDIR};
    Stat::at(path).is_err_and(|error| error.is_any(&[ELOOP, ENOENT, ENOTDIR]))
}

/// The regular files that `entry` matches from `folder`. What it names in full counts even if git ignores it.
pub fn matching(
    folder: &Path,
    entry: &str,
) -> std::result::Result<impl Iterator<Item = std::result::Result<FoundFile, String>>, String> {
    let pattern = Pattern::parse(folder, entry).map_err(|error| error.to_string())?;
    let pruner = pattern.clone();
    let walk = WalkBuilder::new(&pattern.base)
        .hidden(false)
        .ignore(false)
        .follow_links(true)
        .filter_entry(move |entry| pruner.may_match_at(entry))
        .build();
    let found = move |entry: ignore::DirEntry| {
        if !entry.file_type().is_some_and(|kind| kind.is_file()) || !pattern.matches(entry.path()) {
            return Ok(None);
        }
        Ok(Some(FoundFile {
            size: entry.metadata()?.len(),
            path: entry.into_path(),
        }))
    };
    Ok(walk.filter_map(move |entry| match entry.and_then(&found) {
        Err(error) if adds_nothing(&error) => None,
        other => other.map_err(|error| error.to_string()).transpose(),
    }))
}

/// A file that has been removed meanwhile counts as empty.
pub fn read_in_pieces(path: &Path, mut visit: impl FnMut(&[u8])) -> Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other.at("read", path)?,
    };
    let mut piece = [0; 16 * 1024];
    loop {
        match retry(|| file.read(&mut piece)).at("read", path)? {
            0 => return Ok(()),
            length => visit(&piece[..length]),
        }
    }
}
