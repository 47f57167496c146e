//! How a resource's slot is made ready for a run, and cleared after it.

use std::path::PathBuf;

use super::postgres::settings::PostgresSettings;
use super::readiness::Reuse;

/// A *script* is one of a resource's three commands.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ScriptKind {
    #[error("setup")]
    Setup,
    #[error("before")]
    Before,
    #[error("after")]
    After,
}

/// A resource's scripts, and the settings that decide when `setup` must run again.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// The folder of the resource's file. Commands run there, and inputs are found from there.
    pub folder: PathBuf,
    pub setup: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
    pub inputs: Option<Inputs>,
    pub reuse: Reuse,
    pub postgres: Option<PostgresSettings>,
}

/// The files, folders and globs that decide what `setup` makes.
#[derive(Clone, Debug)]
pub struct Inputs {
    pub entries: Vec<String>,
    /// The settings file and line that list the entries, for error messages.
    pub place: String,
}

impl Recipe {
    pub fn script(&self, kind: ScriptKind) -> Option<&str> {
        match kind {
            ScriptKind::Setup => self.setup.as_deref(),
            ScriptKind::Before => self.before.as_deref(),
            ScriptKind::After => self.after.as_deref(),
        }
    }

    pub fn has_scripts(&self) -> bool {
        self.setup.is_some() || self.before.is_some() || self.after.is_some()
    }
}
