//! The project around a folder, as a prefix that is typed there would see it.

use std::path::{Path, PathBuf};

use crate::keys::workplace::Workplace;
use crate::settings::file::SettingsFile;
use crate::shell::meaning::Interpretation;

/// A broken settings file blocks nothing here: the prefix will name its flaw.
pub struct ProjectRules {
    /// The folder of the nearest settings file, or else the top of the worktree. Calls with one home are alike.
    pub home: Option<PathBuf>,
    pub settings: SettingsFile,
}

impl ProjectRules {
    pub fn of(folder: &Path) -> Self {
        let workplace = Workplace::at(folder);
        let settings = SettingsFile::of(&workplace).unwrap_or_default();
        let nearest_file = settings.paths.last().and_then(|path| path.parent());
        let top = workplace.top().ok().flatten();
        Self {
            home: nearest_file.or(top).map(Path::to_owned),
            settings,
        }
    }

    pub fn lists_as_suite(&self, reading: &Interpretation, folder: &Path) -> bool {
        let of_resources = self
            .settings
            .resources
            .iter()
            .map(|resource| &resource.commands);
        of_resources
            .chain([&self.settings.commands])
            .any(|list| list.has(reading, folder))
    }
}
