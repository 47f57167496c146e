//! The project's package manager: its lock file, how it runs an installed tool, and how the tests are started.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::folder::Folder;
use super::stack::{Stack, Tool};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    Node,
    Ruby,
    Go,
    Rust,
}
use Language::{Go, Node, Python, Ruby, Rust};

/// The files that show which language a folder's code is in.
const MANIFESTS: [(&str, Language); 8] = [
    ("pyproject.toml", Python),
    ("requirements.txt", Python),
    ("Pipfile", Python),
    ("setup.py", Python),
    ("Gemfile", Ruby),
    ("go.mod", Go),
    ("Cargo.toml", Rust),
    ("package.json", Node),
];

/// Each lock file, with the prefix that runs an installed tool. The first that exists counts.
const LOCK_FILES: [(&str, Language, &str); 13] = [
    ("uv.lock", Python, "uv run "),
    ("poetry.lock", Python, "poetry run "),
    ("pdm.lock", Python, "pdm run "),
    // Pipenv would otherwise let `.env` override the variables that runlock sets.
    (
        "Pipfile.lock",
        Python,
        "env PIPENV_DONT_LOAD_ENV=1 pipenv run ",
    ),
    ("requirements.txt", Python, ""),
    ("pnpm-lock.yaml", Node, "pnpm exec "),
    ("yarn.lock", Node, "yarn "),
    ("bun.lock", Node, "bun run "),
    ("bun.lockb", Node, "bun run "),
    ("package-lock.json", Node, "npx "),
    ("Gemfile.lock", Ruby, "bundle exec "),
    ("go.sum", Go, ""),
    ("Cargo.lock", Rust, ""),
];

impl Language {
    pub fn of(folder: &Folder) -> Option<Self> {
        let found = MANIFESTS.iter().find(|(name, _)| folder.has(name));
        found.map(|&(_, language)| language)
    }

    fn default_runner(self) -> &'static str {
        match self {
            Node => "npx ",
            Ruby => "bundle exec ",
            Python | Go | Rust => "",
        }
    }
}

pub struct Packages {
    pub lock_file: Option<PathBuf>,
    /// The prefix that runs an installed tool. It is empty or ends in a space.
    pub runner: &'static str,
    /// The line that runs the tests under runlock, in the stack's folder.
    pub test_command: String,
}

impl Packages {
    /// Searches from the stack's folder up to `top`, because a workspace has one lock file for all of its packages.
    pub fn find(stack: &Stack, top: &Path) -> Self {
        let language = match stack.tool {
            Some(Tool::Alembic | Tool::Django) => Some(Python),
            Some(Tool::Prisma | Tool::Drizzle) => Some(Node),
            Some(Tool::Rails) => Some(Ruby),
            Some(Tool::Sql) | None => Language::of(&stack.folder),
        };
        let folders = stack.folder.path.ancestors();
        let found = folders
            .take_while(|folder| folder.starts_with(top))
            .flat_map(|folder| LOCK_FILES.map(|row| (folder, row)))
            .find(|&(folder, (name, of, _))| Some(of) == language && Folder::new(folder).has(name));
        let runner = match found {
            Some((_, (.., runner))) => runner,
            None => language.map_or("", Language::default_runner),
        };
        Self {
            lock_file: found.map(|(folder, (name, ..))| folder.join(name)),
            runner,
            test_command: test_command(stack, language, runner),
        }
    }
}

fn test_command(stack: &Stack, language: Option<Language>, runner: &str) -> String {
    let folder = &stack.folder;
    let suite = match language {
        Some(Python) if stack.tool == Some(Tool::Django) && !uses_pytest(folder) => {
            format!("{runner}python3 manage.py test")
        }
        Some(Python) => format!("{runner}pytest"),
        Some(Ruby) if folder.has(".rspec") => format!("{runner}rspec"),
        Some(Ruby) if stack.tool == Some(Tool::Rails) => format!("{runner}rails test"),
        Some(Ruby) => format!("{runner}rake test"),
        Some(Go) => "go test ./...".into(),
        Some(Rust) => "cargo test".into(),
        Some(Node) => return node_test_command(folder, runner),
        None => "YOUR TEST COMMAND".into(),
    };
    format!("runlock -- {suite}")
}

fn uses_pytest(folder: &Folder) -> bool {
    let mentions_it = |name| {
        folder
            .read(name)
            .is_some_and(|text| text.contains("pytest"))
    };
    let others = ["pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt"];
    folder.has("pytest.ini") || folder.has("conftest.py") || others.into_iter().any(mentions_it)
}

fn node_test_command(folder: &Folder, runner: &str) -> String {
    let text = folder.read("package.json").unwrap_or_default();
    let package: Value = serde_json::from_str(&text).unwrap_or_default();
    let Some(script) = package["scripts"]["test"].as_str() else {
        let has = |name: &str| package["devDependencies"][name].is_string();
        return match (has("vitest"), has("jest")) {
            (true, _) => format!("runlock -- {runner}vitest run"),
            (_, true) => format!("runlock -- {runner}jest"),
            _ => "runlock -- node --test".into(),
        };
    };
    let manager = match runner {
        "npx " => "npm ",
        other => other.trim_end_matches("exec "),
    };
    let has_prefix = script.starts_with("runlock ");
    let prefix = if has_prefix { "" } else { "runlock -- " };
    format!("{prefix}{manager}test")
}
