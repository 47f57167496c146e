//! Finds the project and the settings that runlock would use if it were started in a given folder.

use std::path::{Path, PathBuf};

use crate::project::workplace::Workplace;
use crate::settings::file::SettingsFile;
use crate::shell::meaning::Interpretation;

/// The settings that apply in one folder. A broken settings file counts as empty, so that it blocks no command.
/// runlock reports the error when the suite is run.
pub struct ProjectRules {
    /// The project's *home*: the folder of the nearest settings file, or else the top of the worktree. Calls with the
    /// same home get the same lock and settings.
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

    /// Whether the file's `commands`, or those of one of its resources, include the command.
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
