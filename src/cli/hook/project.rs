//! The project around a folder, and the commands that its settings list.

use std::path::{Path, PathBuf};

use super::catalogue::name_of;
use super::meaning::Interpretation;
use crate::cli::settings::file::SettingsFile;
use crate::lock::Workplace;
use crate::lock::environment::expand_home;
use crate::sys::files;

/// A broken settings file blocks nothing here: the prefix will name its flaw.
pub struct ProjectRules {
    pub folder: PathBuf,
    pub top: Option<PathBuf>,
    pub settings: SettingsFile,
}

impl ProjectRules {
    pub fn of(folder: &Path) -> Self {
        let workplace = Workplace::at(folder);
        Self {
            folder: folder.to_owned(),
            top: workplace.top().ok().flatten().map(Path::to_owned),
            settings: SettingsFile::of(&workplace).unwrap_or_default(),
        }
    }

    /// An entry with a `/` names one file of the project, or matches as it is written. Any other
    /// names a program, wherever it is.
    pub fn lists(&self, entries: &[Vec<String>], reading: &Interpretation) -> bool {
        let is_same = |listed: &str, typed: &str| match &self.top {
            Some(top) if listed.contains('/') => [&self.folder, top]
                .iter()
                .any(|base| resolved(base, typed) == resolved(top, listed)),
            _ => listed == typed,
        };
        let matches = |entry: &[String], words: &[&str]| {
            let is_program = is_same(&entry[0], words[0]) || entry[0] == name_of(words[0]);
            is_program
                && words.len() >= entry.len()
                && entry
                    .iter()
                    .zip(words)
                    .skip(1)
                    .all(|(listed, typed)| is_same(listed, typed))
        };
        entries
            .iter()
            .any(|entry| reading.commands.iter().any(|words| matches(entry, words)))
    }
}

pub fn other_project(here: &ProjectRules, place: &str) -> Option<ProjectRules> {
    let place = resolved(&here.folder, place);
    let folder = place.ancestors().find(|folder| files::is_folder(folder))?;
    let there = ProjectRules {
        folder: here.folder.clone(),
        ..ProjectRules::of(folder)
    };
    (there.top.is_some() && there.top != here.top).then_some(there)
}

pub fn resolved(folder: &Path, typed: &str) -> PathBuf {
    crate::lock::resolve(&folder.join(expand_home(typed.as_ref())))
}
