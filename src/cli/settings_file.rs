//! `.runlock.toml`. A repository is untrusted input, so no key names a folder, a file, a server or another lock.

use std::path::PathBuf;

use toml::de::{DeTable, DeValue};

use super::values::{self, Parse};
use crate::lock::{Cause, Result, Workplace};
use crate::record::text;
use crate::sys::files;

pub const NAME: &str = ".runlock.toml";
const MAX_BYTES: u64 = 64 * 1024;
const COMMANDS: &str = "commands";

/// Each value goes through the function that its flag does.
const KEYS: &[(&str, Parse<()>)] = &[
    ("scope", |value| {
        text::chosen(values::SCOPES, value).map(drop)
    }),
    ("slots", |value| values::slots(value).map(drop)),
    ("wait", |value| values::wait(value).map(drop)),
    ("priority", |value| {
        text::chosen(values::PRIORITIES, value).map(drop)
    }),
    ("fit", |value| values::switch(value).map(drop)),
    ("memory", |value| values::size(value).map(drop)),
    ("cpus", |value| values::millicpus(value).map(drop)),
    ("time-limit", |value| values::limit(value).map(drop)),
    ("idle-limit", |value| values::limit(value).map(drop)),
    ("grace", |value| values::duration(value).map(drop)),
    ("leftovers", |value| {
        text::chosen(values::LEFTOVERS, value).map(drop)
    }),
    ("private-tmp", |value| values::switch(value).map(drop)),
];

#[derive(Debug, Default)]
pub struct SettingsFile {
    pub path: PathBuf,
    /// Each key comes with its value as text, and its line.
    settings: Vec<(String, String, usize)>,
    /// The project's own suites, as words, for the hook.
    pub commands: Vec<Vec<String>>,
}

impl SettingsFile {
    pub fn of(workplace: &Workplace) -> Result<Option<Self>> {
        let Some(path) = workplace.top()?.map(|top| top.join(NAME)) else {
            return Ok(None);
        };
        let Some(bytes) = files::read(&path, MAX_BYTES)? else {
            return Ok(None);
        };
        match Self::parse(&encoding_rs::UTF_8.decode(&bytes).0) {
            Ok(file) => Ok(Some(Self { path, ..file })),
            Err((line, problem)) => Err(Cause::Settings {
                path,
                line,
                problem,
            }
            .into()),
        }
    }

    /// Fails with a line and what is wrong there.
    fn parse(source: &str) -> std::result::Result<Self, (usize, String)> {
        let line_at = |offset: usize| {
            source
                .bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count()
                + 1
        };
        let table = DeTable::parse(source).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let key = source
                .lines()
                .nth(line - 1)
                .and_then(|text| text.split_once('='))
                .map(|(key, _)| format!("{:.40}: ", key.trim()));
            (
                line,
                format!("{}{}", key.unwrap_or_default(), error.message()),
            )
        })?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut file = Self::default();
        for (typed, value) in entries {
            let (key, line) = (
                typed.get_ref().trim().to_lowercase().replace('_', "-"),
                line_at(typed.span().start),
            );
            file.add(key, value.get_ref(), line)
                .map_err(|why| (line, format!("{:.40}: {why}", typed.get_ref())))?;
        }
        Ok(file)
    }

    fn add(
        &mut self,
        key: String,
        value: &DeValue,
        line: usize,
    ) -> std::result::Result<(), String> {
        if let Some((_, first)) = self.get(&key) {
            return Err(format!("line {first} has set this already"));
        }
        let text = match (KEYS.iter().find(|(known, _)| *known == key), value) {
            (None, _) if key == COMMANDS => {
                let words = |item: &toml::Spanned<DeValue>| {
                    shlex::split(item.get_ref().as_str()?).filter(|words| !words.is_empty())
                };
                let commands = value
                    .as_array()
                    .and_then(|items| items.iter().map(words).collect());
                self.commands =
                    commands.ok_or(r#"write a list of commands, such as ["./e2e.sh"]"#)?;
                String::new()
            }
            (None, _) => {
                let known: Vec<&str> = KEYS.iter().map(|(known, _)| *known).collect();
                return Err(format!(
                    "there is no such key; the keys are {} and {COMMANDS}",
                    known.join(", ")
                ));
            }
            (Some((_, check)), value) => {
                let text = match value {
                    DeValue::String(text) => text.to_string(),
                    DeValue::Integer(number) => number.to_string(),
                    DeValue::Float(number) => number.to_string(),
                    DeValue::Boolean(switch) => switch.to_string(),
                    _ => return Err("write one value here".into()),
                };
                check(&text).map(|()| text)?
            }
        };
        self.settings.push((key, text, line));
        Ok(())
    }

    /// A value and its line.
    pub fn get(&self, key: &str) -> Option<(&str, usize)> {
        self.settings
            .iter()
            .find(|(known, ..)| known == key)
            .map(|(_, value, line)| (value.as_str(), *line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    #[test]
    fn a_fuzzed_file_holds_only_good_values_or_names_one_of_its_lines() {
        let seed = b"priority = \"auto\"\nfit = true\nTime_Limit = 1.5\nmemory = '2 GiB'\ncommands = [\"./e2e.sh -x\"]\n";
        for mut random in cases() {
            let source = String::from_utf8_lossy(&mutated(&mut random, seed)).into_owned();
            match SettingsFile::parse(&source) {
                Ok(file) => assert!(KEYS.iter().all(|(key, check)| {
                    file.get(key).is_none_or(|(value, _)| check(value).is_ok())
                })),
                Err((line, _)) => assert!(
                    (1..=source.split('\n').count()).contains(&line),
                    "{source:?}"
                ),
            }
        }
    }
}
