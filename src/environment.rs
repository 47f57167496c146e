//! Reads environment variables, including the two defaults that the command and the library both take from them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::{Cause, Result};
use crate::record::BackendKind;
use crate::sys::machine;
use crate::text;

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

pub const DIR_VARIABLE: &str = "RUNLOCK_DIR";
pub const NAME_VARIABLE: &str = "RUNLOCK_NAME";
pub const BACKEND_VARIABLE: &str = "RUNLOCK_BACKEND";
pub const AUTO_BACKEND: BackendKind = if machine::PREFERS_FLOCK {
    BackendKind::Flock
} else {
    BackendKind::Mkdir
};
pub const BACKENDS: &[(&str, BackendKind)] = &[
    ("auto", AUTO_BACKEND),
    ("flock", BackendKind::Flock),
    ("mkdir", BackendKind::Mkdir),
];

/// Returns the value of an environment variable. A blank variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

pub fn parsed_variable<T>(
    name: &'static str,
    parse: impl FnOnce(&str) -> std::result::Result<T, String>,
) -> Result<Option<T>> {
    let Some(value) = variable(name).map(text::decode) else {
        return Ok(None);
    };
    parse(&value)
        .map(Some)
        .map_err(|why| Cause::Variable { name, value, why }.into())
}

pub fn backend() -> Result<Option<BackendKind>> {
    parsed_variable(BACKEND_VARIABLE, |name| text::chosen(BACKENDS, name))
}

/// Expands a leading `~`, because no shell does so in `--dir=~/locks` or in a CI variable.
pub fn expand_home(path: &Path) -> PathBuf {
    if let Ok(below) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(below);
    }
    path.to_owned()
}
