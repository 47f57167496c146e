//! The value of `TOX_OVERRIDE` that gets a run's variables through tox.
//!
//! tox passes on only the variables that its setting `pass_env` lists. A project has one such list for all of its
//! environments, and each environment may replace that list with its own. Every list needs an override.

use std::collections::BTreeSet;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::inputs::expand_braces;
use crate::environment::OWN_PREFIX;
use crate::sys::files;

pub const OVERRIDE_VARIABLE: &str = "TOX_OVERRIDE";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Each override repeats the names of the variables, and the system limits the size of an environment variable.
const MAX_ENVIRONMENTS: usize = 100;

/// Returns `current` followed by overrides that add `names` and `RUNLOCK_*` to each list of the nearest tox project.
///
/// The overrides of an outer run are merged into the new ones, so nested calls do not make the value grow.
pub fn with_overrides<'a>(current: &'a str, mut names: BTreeSet<&'a str>) -> String {
    let own_start = format!("+={OWN_PREFIX}*,");
    let keys = keys_to_override();
    let mut overrides = Vec::new();
    for entry in current.split(';').filter(|entry| !entry.trim().is_empty()) {
        match entry.split_once(&own_start) {
            Some((key, outer_names)) if keys.iter().any(|own| own == key) => {
                names.extend(outer_names.split(','))
            }
            _ => overrides.push(entry.to_owned()),
        }
    }
    names.retain(|name| !name.starts_with(OWN_PREFIX) && *name != OVERRIDE_VARIABLE);
    let list = Vec::from_iter(names).join(",");
    overrides.extend(keys.iter().map(|key| format!("{key}{own_start}{list}")));
    overrides.join(";")
}

/// Returns the key of every `pass_env` list that needs an override. The project-wide list comes first, once for each of
/// tox's file formats. The lists of single environments follow.
fn keys_to_override() -> Vec<String> {
    let folder = files::current_folder().unwrap_or_default();
    let mut lists = folder.ancestors().find_map(lists_in).unwrap_or_default();
    // `passenv` is the older name of `pass_env`. Given an override of `pass_env`, tox 4.30 and earlier ignore a file's
    // `passenv`, so the suite would lose the variables that the project lists there.
    let common = lists.take("testenv.passenv");
    let mut keys = vec![
        common.unwrap_or_else(|| "testenv.pass_env".into()),
        "tool.tox.env_run_base.pass_env".into(),
        "env_run_base.pass_env".into(),
    ];
    // An override cannot name an environment whose name has one of these characters.
    lists.retain(|key| !keys.contains(key) && !key.contains([';', '=', '\0']));
    keys.extend(lists.into_iter().take(MAX_ENVIRONMENTS));
    keys
}

/// The keys of the lists in a folder's tox settings, or `None` if the folder has no such settings.
fn lists_in(folder: &Path) -> Option<BTreeSet<String>> {
    let read = |name| {
        let bytes = files::read(&folder.join(name), MAX_FILE_BYTES).ok()??;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let pyproject = read("pyproject.toml");
    // pyproject.toml may have the text of an INI file in its key `legacy_tox_ini`.
    let mut ini_texts = [read("tox.ini"), read("setup.cfg"), pyproject.clone()].into_iter();
    let ini = ini_texts.find_map(|text| text.filter(|text| text.contains("[testenv")));
    ini.map(|text| lists_in_ini(&text))
        .or_else(|| {
            let text = pyproject.filter(|text| text.contains("tool.tox"))?;
            lists_in_toml(&text, &["tool", "tox", "env"])
        })
        .or_else(|| lists_in_toml(&read("tox.toml")?, &["env"]))
}

fn lists_in_ini(text: &str) -> BTreeSet<String> {
    let (mut section, mut keys) = ("", BTreeSet::new());
    for line in text.lines().map(str::trim) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name;
        } else if let Some((key, _)) = line.split_once(['=', ':'])
            && let key @ ("pass_env" | "passenv") = key.trim_end()
        {
            keys.extend(sections_named_by(section).map(|section| format!("{section}.{key}")));
        }
    }
    keys
}

/// One header can stand for several environments, as `[testenv:py{312,313}-db, lint]` does.
fn sections_named_by(header: &str) -> impl Iterator<Item = String> {
    let names = header.strip_prefix("testenv:").and_then(|names| {
        let pattern = format!("testenv:{{{}}}", names.replace(' ', ""));
        expand_braces(&pattern).ok()
    });
    let common = (header == "testenv").then(|| header.to_owned());
    names.into_iter().flatten().chain(common)
}

/// `path` leads to the table of environments.
fn lists_in_toml(text: &str, path: &[&str]) -> Option<BTreeSet<String>> {
    let document = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let table = path
        .iter()
        .try_fold(&document, |table, key| Some(table.get(*key)?.get_ref()));
    let environments = table.and_then(DeValue::as_table).into_iter().flatten();
    let with_list =
        environments.filter(|(_, settings)| settings.get_ref().get("pass_env").is_some());
    let keys = with_list.map(|(name, _)| format!("{}.{name}.pass_env", path.join(".")));
    Some(keys.collect())
}
