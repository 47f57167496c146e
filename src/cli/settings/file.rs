//! `.runlock.toml`. A repository is untrusted input, so no key names a folder, a file, a server or another lock.

use std::path::PathBuf;

use super::resources::ResourceTable;
use super::table::{
    CommandSettings, Group, RunSettings, ScopeSettings, Source, Sources, WaitSettings,
};
use super::toml_input::{self, Assignment, Flaw};
use crate::lock::{Cause, Result, Workplace};
use crate::sys::files;

const MAX_BYTES: u64 = 64 * 1024;

#[derive(Debug, Default)]
pub struct SettingsFile {
    /// This is `None` if there is no such file.
    pub path: Option<PathBuf>,
    pub(super) lines: Sources,
    pub(super) scope: ScopeSettings,
    pub(super) wait: WaitSettings,
    pub(super) run: RunSettings,
    pub(super) command: CommandSettings,
    /// The project's own suites, as words, for the hook.
    pub commands: Vec<Vec<String>>,
    /// The suites that the hook lets through.
    pub except: Vec<Vec<String>>,
    pub resources: Vec<ResourceTable>,
}

impl SettingsFile {
    pub fn of(workplace: &Workplace) -> Result<Self> {
        let Some(path) = workplace.top()?.map(|top| top.join(super::FILE_NAME)) else {
            return Ok(Self::default());
        };
        let Some(bytes) = files::read(&path, MAX_BYTES)? else {
            return Ok(Self::default());
        };
        match Self::parse(&encoding_rs::UTF_8.decode(&bytes).0) {
            Ok(file) => Ok(Self {
                path: Some(path),
                ..file
            }),
            Err(Flaw { line, problem }) => Err(Cause::Settings {
                path,
                line,
                problem,
            }
            .into()),
        }
    }

    fn parse(source: &str) -> std::result::Result<Self, Flaw> {
        let table = toml_input::parse(source)?;
        let mut file = Self::default();
        for assignment in toml_input::assignments(source, table.get_ref()) {
            let key = assignment.key();
            if let Source::File { line } = file.lines.of(&key) {
                return Err(assignment.flaw(format!("line {line} has set this already")));
            }
            file.lines.note(
                &key,
                Source::File {
                    line: assignment.line,
                },
            );
            match key.as_str() {
                "commands" => file.commands = assignment.commands()?,
                "except" => file.except = assignment.commands()?,
                "resources" => file.resources = ResourceTable::parse_all(&assignment)?,
                _ => file.set(&key, &assignment)?,
            }
        }
        Ok(file)
    }

    fn set(&mut self, key: &str, assignment: &Assignment) -> std::result::Result<(), Flaw> {
        let mut groups: [&mut dyn Group; 4] = [
            &mut self.scope,
            &mut self.wait,
            &mut self.run,
            &mut self.command,
        ];
        let keys: Vec<String> = groups.iter().flat_map(|group| group.keys()).collect();
        if !keys.iter().any(|known| known == key) {
            let problem = format!(
                "there is no such key; the keys are {}, commands, except and resources",
                keys.join(", ")
            );
            return Err(assignment.flaw(problem));
        }
        let text = assignment.text()?;
        let outcome = groups.iter_mut().find_map(|group| group.set(key, &text));
        outcome
            .unwrap_or(Ok(()))
            .map_err(|why| assignment.flaw(why))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::record::MAX_SLOTS;
    use crate::testing::{cases, mutated};

    /// The bounds are written out here, so that the judge owes nothing to the parsers that it judges.
    fn assert_sane(file: &SettingsFile, source: &str) {
        let century = Duration::from_secs(100 * 365 * 24 * 3600);
        assert!(
            file.wait
                .slots
                .is_none_or(|count| (1..=MAX_SLOTS).contains(&count)),
            "{source:?}"
        );
        assert!(
            file.run
                .memory
                .is_none_or(|bytes| (1..=1 << 50).contains(&bytes)),
            "{source:?}"
        );
        let limit = file.run.time_limit.and_then(|span| span.0);
        assert!(
            limit.is_none_or(|limit| !limit.is_zero() && limit <= century),
            "{source:?}"
        );
        assert!(
            file.commands.iter().all(|words| !words.is_empty()),
            "{source:?}"
        );
        for resource in &file.resources {
            for name in resource
                .ports
                .iter()
                .chain(resource.env.iter().map(|rule| &rule.name))
            {
                let is_name = name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                assert!(
                    is_name && !name.is_empty() && !name.starts_with("RUNLOCK_"),
                    "{source:?}"
                );
            }
        }
    }

    #[test]
    fn a_fuzzed_file_holds_only_good_values_or_names_one_of_its_lines() {
        let seed = "slots = 10\nfit = true\nTime_Limit = 1.5\nmemory = '2 GiB'\ncommands = [\"./e2e.sh -x\"]\n\
                    [resources.web]\nports = ['PORT']\nenv = { RUNLOCK = '{{{PORT}}}/{slot}' }\n";
        for mut random in cases() {
            let source =
                String::from_utf8_lossy(&mutated(&mut random, seed.as_bytes())).into_owned();
            match SettingsFile::parse(&source) {
                Ok(file) => assert_sane(&file, &source),
                Err(flaw) => assert!(
                    (1..=source.split('\n').count()).contains(&flaw.line),
                    "{source:?}"
                ),
            }
        }
    }
}
