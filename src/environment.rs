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

/// The start of the names of runlock's own variables.
pub const OWN_PREFIX: &str = "RUNLOCK_";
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

/// The prefix under which a run saves the caller's value of a variable that it changes. A nested call then reads the
/// same value as the run did.
pub const CALLERS_PREFIX: &str = "RUNLOCK_CALLERS_";
/// These would override the variables that point libpq at a run's database.
pub const REMOVED_VARIABLES: [&str; 2] = ["PGSERVICE", "PGHOSTADDR"];

/// The value that a variable had before any enclosing run changed it.
pub fn callers_variable(name: &str) -> Option<OsString> {
    std::env::var_os(format!("{CALLERS_PREFIX}{name}")).or_else(|| std::env::var_os(name))
}

/// The variables that a command must not inherit: those whose value `variables` saves without giving a new one.
pub fn removed_by(variables: &Variables) -> Vec<&'static str> {
    let is_removed = |name: &&str| {
        variables.contains_key(&format!("{CALLERS_PREFIX}{name}")) && !variables.contains_key(*name)
    };
    REMOVED_VARIABLES.into_iter().filter(is_removed).collect()
}

/// Appends a name to the start of a variable's name. Characters other than ASCII letters and digits become `_`, so that
/// a shell can read the variable.
pub fn variable_for(prefix: &str, name: &str) -> String {
    let letter = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_uppercase()
        } else {
            '_'
        }
    };
    let name: String = text::fold(name).chars().map(letter).collect();
    format!("{prefix}{name}")
}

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
