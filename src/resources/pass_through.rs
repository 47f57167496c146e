//! Getting a run's variables through tox and turbo, which drop every variable that their settings do not list.
//!
//! A suite that loses its variables falls back to the developer's own database.

use std::collections::BTreeSet;
use std::path::Path;

use super::variables::WARM_VARIABLE;
use crate::environment::Variables;
use crate::environment::variable;
use crate::sys::files;
use crate::text;

const TOX_OVERRIDE: &str = "TOX_OVERRIDE";
const TURBO_ENV_MODE: &str = "TURBO_ENV_MODE";
const OWN_PREFIX: &str = "RUNLOCK_";
const MAX_TOX_FILE_BYTES: u64 = 1 << 20;

/// Adds the settings that make tox and turbo pass on all of `variables`, and `RUNLOCK_*`.
///
/// Call this again after adding more variables. A call with no resource and only runlock's own variables gets no
/// settings, because turbo's loose mode would be a needless change there.
pub fn add_to(variables: &mut Variables) {
    let has_resources = variables.contains_key(WARM_VARIABLE);
    if !has_resources && variables.keys().all(|name| name.starts_with(OWN_PREFIX)) {
        return;
    }
    let current = |name| {
        let given = variables.get(name).cloned();
        given.or_else(|| variable(name).map(text::decode))
    };
    let has_turbo_mode = current(TURBO_ENV_MODE).is_some();
    let names = variables.keys().map(String::as_str);
    let overrides = tox_override(&current(TOX_OVERRIDE).unwrap_or_default(), names, ini_key());
    variables.insert(TOX_OVERRIDE.into(), overrides);
    if !has_turbo_mode {
        variables.insert(TURBO_ENV_MODE.into(), "loose".into());
    }
}

/// Returns `current` followed by one override for each of tox's file formats.
///
/// The overrides of an outer run are merged into the new ones, so nested calls do not make the value grow.
fn tox_override<'a>(
    current: &'a str,
    names: impl Iterator<Item = &'a str>,
    ini_key: &str,
) -> String {
    let own_start = format!("+={OWN_PREFIX}*,");
    // Pass turbo's setting on too, because a tox environment may itself run turbo.
    let mut names: BTreeSet<&str> = names.chain([TURBO_ENV_MODE]).collect();
    let keys = [
        ini_key,
        "tool.tox.env_run_base.pass_env",
        "env_run_base.pass_env",
    ];
    let mut overrides = Vec::new();
    for entry in current.split(';').filter(|entry| !entry.trim().is_empty()) {
        match entry.split_once(&own_start) {
            Some((key, outer_names)) if keys.contains(&key) => names.extend(outer_names.split(',')),
            _ => overrides.push(entry.to_owned()),
        }
    }
    names.retain(|name| !name.starts_with(OWN_PREFIX) && *name != TOX_OVERRIDE);
    let list = Vec::from_iter(names).join(",");
    overrides.extend(keys.map(|key| format!("{key}{own_start}{list}")));
    overrides.join(";")
}

/// Returns the key to override in an INI file, spelled as the nearest such file spells it.
///
/// `passenv` is the older name of `pass_env`. Given an override of `pass_env`, tox 4.30 and earlier ignore a file's
/// `passenv`, so the suite would lose the variables that the project lists there.
fn ini_key() -> &'static str {
    let tox_settings_in = |folder: &Path| {
        ["tox.ini", "setup.cfg", "pyproject.toml"]
            .iter()
            .filter_map(|name| files::read(&folder.join(name), MAX_TOX_FILE_BYTES).ok()?)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .find(|text| text.contains("[testenv"))
    };
    let settings = files::current_folder()
        .ok()
        .and_then(|folder| folder.ancestors().find_map(tox_settings_in))
        .unwrap_or_default();
    let has = |key| settings.lines().any(|line| line.starts_with(key));
    if has("passenv") && !has("pass_env") {
        "testenv.passenv"
    } else {
        "testenv.pass_env"
    }
}
