//! Reads a folder of the project. What cannot be read counts as absent, because `init` is only looking for clues.

use std::path::{Component, Path, PathBuf};

use crate::resources::inputs::Snapshot;
use crate::resources::recipe::Inputs;
use crate::shell::words::quoted;
use crate::sys::{Stat, files, walk};
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// These folders hold other people's code or build output.
const SKIPPED: [&str; 6] = ["node_modules", "vendor", "venv", "target", "dist", "build"];

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into() }
    }

    pub fn has(&self, name: &str) -> bool {
        files::is_regular(&self.path.join(name))
    }

    pub fn read(&self, name: &str) -> Option<String> {
        let bytes = files::read(&self.path.join(name), MAX_FILE_BYTES).ok()??;
        Some(text::decode_file(&bytes))
    }

    /// Whether `entry` would be valid in `inputs`, which means that it matches a file.
    pub fn matches(&self, entry: &str) -> bool {
        let inputs = Inputs {
            entries: vec![entry.into()],
            place: String::new(),
        };
        Snapshot::take(&self.path, &inputs).is_ok()
    }

    /// The sorted names in this folder, other than hidden ones and those that TOML cannot hold.
    pub fn names(&self) -> Vec<String> {
        let names = walk::names_in(&self.path).unwrap_or_default().into_iter();
        let mut names: Vec<String> = names.filter_map(|name| name.into_string().ok()).collect();
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        names
    }

    /// The subfolders that belong to this project, which leaves out other worktrees and clones.
    pub fn subfolders(&self) -> Vec<Self> {
        self.names()
            .into_iter()
            .filter(|name| !SKIPPED.contains(&name.as_str()))
            .map(|name| self.path.join(name))
            .filter(|path| files::is_folder(path) && Stat::at_link(&path.join(".git")).is_err())
            .map(|path| Self { path })
            .collect()
    }

    /// The relative path from this folder to `path`, which is absolute or relative to this folder.
    pub fn route_to(&self, path: &Path) -> String {
        let target = self.path.join(path);
        let pairs = self.path.components().zip(target.components());
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let up = self.path.components().skip(shared);
        let route: PathBuf = up
            .map(|_| Component::ParentDir)
            .chain(target.components().skip(shared))
            .collect();
        text::decode(route)
    }

    /// The start of a shell line that moves from this folder to `other`. It is empty if they are the same.
    pub fn cd_to(&self, other: &Self) -> String {
        match self.route_to(&other.path).as_str() {
            "" => String::new(),
            route => format!("cd {} && ", shell_path(route)),
        }
    }
}

/// Writes a relative path as one shell word, which no program can mistake for an option.
pub fn shell_path(path: &str) -> String {
    let start = if path.starts_with('-') { "./" } else { "" };
    quoted(&[format!("{start}{path}")])
}
