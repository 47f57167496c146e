//! The project around a folder, as a prefix that is typed there would see it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::keys::workplace::Workplace;
use crate::settings::file::SettingsFile;
use crate::shell::catalogue::name_of;
use crate::shell::meaning::Interpretation;
use crate::shell::tool::lists;
use crate::shell::walk::resolved;
use crate::sys::files;

const MAX_MANIFEST_BYTES: u64 = 1 << 20;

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

/// The folder that a command names as its project's, or that has the file which it names.
pub fn named_folder(folder: &Path, place: &str) -> Option<PathBuf> {
    let place = resolved(folder, place);
    place
        .ancestors()
        .find(|folder| files::is_folder(folder))
        .map(Path::to_owned)
}

/// The text of the script in `package.json` that a package manager runs.
pub fn package_script(reading: &Interpretation, folder: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Manifest {
        scripts: BTreeMap<String, String>,
    }

    let is_manager = |words: &&[&str]| lists("npm pnpm yarn bun", name_of(words[0]));
    let name = reading
        .task
        .filter(|_| reading.commands.iter().any(is_manager))?;
    let read =
        |folder: &Path| files::read(&folder.join("package.json"), MAX_MANIFEST_BYTES).ok()?;
    let manifest = folder.ancestors().find_map(read)?;
    serde_json::from_slice::<Manifest>(&manifest)
        .ok()?
        .scripts
        .remove(name)
}
