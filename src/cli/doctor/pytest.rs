//! Finds out whether a project that uses pytest has runlock's plugin. This only reads files, and runs no Python.

use std::path::{Path, PathBuf};

use crate::environment::variable;
use crate::project::workplace::Workplace;
use crate::sys::{files, walk};
use crate::text;

/// Files that only a project with pytest has.
const PYTEST_FILES: [&str; 4] = [
    "pytest.ini",
    "pytest.toml",
    "conftest.py",
    "tests/conftest.py",
];
/// Files that mention pytest if the project configures it or depends on it.
const PROJECT_FILES: [&str; 5] = [
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "requirements.txt",
    "requirements-dev.txt",
];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Returns a note if the project uses pytest, and the environment that has pytest lacks the plugin.
pub fn missing_plugin(workplace: &Workplace) -> Option<String> {
    let folder = workplace.project_folder().ok()?;
    let top = workplace.top().ok()?.unwrap_or(folder);
    let folders: Vec<&Path> = folder
        .ancestors()
        .take_while(|above| above.starts_with(top))
        .collect();
    if !folders.iter().copied().any(uses_pytest) {
        return None;
    }
    let packages = environments(&folders)
        .flat_map(|environment| entries(&environment.join("lib")))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        .find(|packages| files::is_folder(&packages.join("_pytest")))?;
    // pytest finds a plugin through its package's metadata, which an editable install has too.
    let is_plugin = |entry: &PathBuf| {
        let name = text::decode(entry.file_name().unwrap_or_default());
        name.starts_with("runlock-") && name.ends_with(".dist-info")
    };
    (!entries(&packages).iter().any(is_plugin)).then(|| {
        format!(
            "the pytest plugin is not installed beside pytest in {}, so a plain `pytest` takes no lock and gets no \
             resources, and pytest-xdist workers share one database; install runlock's Python package there",
            packages.display()
        )
    })
}

fn uses_pytest(folder: &Path) -> bool {
    let mentions_pytest = |name: &&str| {
        let contents = files::read(&folder.join(name), MAX_FILE_BYTES)
            .ok()
            .flatten();
        contents.is_some_and(|bytes| text::decode_bytes(&bytes).to_lowercase().contains("pytest"))
    };
    PYTEST_FILES
        .iter()
        .any(|name| files::is_regular(&folder.join(name)))
        || PROJECT_FILES.iter().any(mentions_pytest)
}

/// Returns the Python environments in which the project's pytest may be, starting with the most likely.
fn environments(folders: &[&Path]) -> impl Iterator<Item = PathBuf> {
    let on_path = which::which("pytest").ok().and_then(|program| {
        let program = program.canonicalize().ok()?;
        Some(program.parent()?.parent()?.to_owned())
    });
    folders
        .iter()
        .flat_map(|folder| [".venv", "venv"].map(|name| folder.join(name)))
        .chain(variable("VIRTUAL_ENV").map(PathBuf::from))
        .chain(on_path)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let names = walk::names_in(folder).unwrap_or_default();
    names.iter().map(|name| folder.join(name)).collect()
}
