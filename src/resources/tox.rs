//! The value of `TOX_OVERRIDE` that gets a run's variables through tox.
//!
//! tox passes on only the variables that its setting `pass_env` lists. A project has one such list for all of its
//! environments, and each environment may replace that list with its own. Every list needs an override.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::inputs::expand_braces;
use crate::environment::{OWN_PREFIX, variable};
use crate::sys::files;
use crate::text;

pub const OVERRIDE_VARIABLE: &str = "TOX_OVERRIDE";
/// The files in which tox looks for its settings, in order.
const FILE_NAMES: [&str; 4] = ["tox.ini", "setup.cfg", "pyproject.toml", "tox.toml"];
/// The ends of an open range of Python versions, such as `3{12-}`. They depend on tox's version, so these are generous.
const OPEN_RANGE: (u8, u8) = (7, 25);
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Each override repeats the names of the variables, and the system limits the size of an environment variable.
const MAX_ENVIRONMENTS: usize = 100;

/// Returns `current` followed by overrides that add `names` and `RUNLOCK_*` to each list of the tox project that
/// `command` chooses, or else of the nearest one.
///
/// The overrides of an outer run are merged into the new ones, so nested calls do not make the value grow.
pub fn with_overrides<'a>(
    current: &'a str,
    mut names: BTreeSet<&'a str>,
    command: &[String],
) -> String {
    let own_start = format!("+={OWN_PREFIX}*,");
    let keys = keys_to_override(command);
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
fn keys_to_override(command: &[String]) -> Vec<String> {
    let lists = match chosen_settings(command) {
        Some(path) if files::is_folder(&path) => lists_in_folder(&path),
        Some(path) => lists_in_file(&path),
        None => files::current_folder()
            .unwrap_or_default()
            .ancestors()
            .find_map(lists_in_folder),
    };
    let mut lists = lists.unwrap_or_default();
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

/// The file or folder that is given to tox with `-c`, `--conf` or that option's variable.
fn chosen_settings(command: &[String]) -> Option<PathBuf> {
    let mut words = command
        .iter()
        .skip_while(|word| !Path::new(word).ends_with("tox"))
        .take_while(|word| *word != "--");
    while let Some(word) = words.next() {
        match word
            .strip_prefix("--conf")
            .or_else(|| word.strip_prefix("-c"))
        {
            Some("") => return words.next().map(PathBuf::from),
            Some(rest) => return Some(rest.strip_prefix('=').unwrap_or(rest).into()),
            None => {}
        }
    }
    variable("TOX_CONFIG_FILE").map(PathBuf::from)
}

fn lists_in_folder(folder: &Path) -> Option<BTreeSet<String>> {
    FILE_NAMES
        .iter()
        .find_map(|name| lists_in_file(&folder.join(name)))
}

/// The keys of the lists in a file, or `None` if it has no settings for tox.
fn lists_in_file(path: &Path) -> Option<BTreeSet<String>> {
    let text = text::decode_file(&files::read(path, MAX_FILE_BYTES).ok()??);
    // This also finds the INI text that pyproject.toml may have in its key `legacy_tox_ini`.
    if text.contains("[testenv") {
        Some(lists_in_ini(&text))
    } else if path.ends_with("pyproject.toml") {
        text.contains("tool.tox")
            .then(|| lists_in_toml(&text, &["tool", "tox", "env"]))?
    } else {
        (path.extension()? == "toml").then(|| lists_in_toml(&text, &["env"]))?
    }
}

fn lists_in_ini(text: &str) -> BTreeSet<String> {
    let (mut section, mut keys) = ("", BTreeSet::new());
    for line in text.lines().map(str::trim) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name;
        } else if let Some((key, _)) = line.split_once(['=', ':'])
            && let key @ ("pass_env" | "passenv") = key.trim_end().to_lowercase().as_str()
        {
            keys.extend(sections_named_by(section).map(|section| format!("{section}.{key}")));
        }
    }
    keys
}

/// One header can stand for several environments, as `[testenv:py{312,313}-db, lint]` does.
fn sections_named_by(header: &str) -> impl Iterator<Item = String> {
    let names = header.strip_prefix("testenv:").and_then(|names| {
        let pattern = format!("testenv:{{{}}}", expand_ranges(&names.replace(' ', "")));
        expand_braces(&pattern).ok()
    });
    let common = (header == "testenv").then(|| header.to_owned());
    names.into_iter().flatten().chain(common)
}

/// Turns `py3{10-12}` into `py3{10,11,12}`.
fn expand_ranges(names: &str) -> String {
    let numbers = |range: &str| {
        let (first, last) = range.split_once('-')?;
        let end = |text: &str, open| {
            if text.is_empty() {
                Some(open)
            } else {
                text.parse().ok()
            }
        };
        let (first, last) = (end(first, OPEN_RANGE.0)?, end(last, OPEN_RANGE.1)?);
        let all = first.min(last)..=first.max(last);
        Some(Vec::from_iter(all.map(|number| number.to_string())).join(","))
    };
    let expand = |piece: &str| {
        let (choice, delimiter) = piece.split_at(piece.find([',', '}'])?);
        Some(numbers(choice)? + delimiter)
    };
    names
        .split_inclusive(['{', ',', '}'])
        .map(|piece| expand(piece).unwrap_or_else(|| piece.into()))
        .collect()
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
