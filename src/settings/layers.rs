//! Looks up each setting's value and records its source. A flag overrides an environment variable, which overrides the
//! file.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::flags::CallArgs;
use super::setting::Setting;
use super::toml_input::FileLine;
use crate::environment::{parsed_variable, variable};
use crate::error::{Error, Result};
use crate::text;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Default,
    File(FileLine),
    Variable(&'static str),
    Flag,
}

/// The text of each key that a file sets, and the line that sets it.
pub type FileValues = BTreeMap<&'static str, (String, FileLine)>;

pub struct Layers {
    flags: BTreeMap<&'static str, OsString>,
    /// The file's values. The map is empty if the file does not apply to the call.
    pub file: FileValues,
    sources: BTreeMap<&'static str, Source>,
}

impl Layers {
    pub fn new(args: &CallArgs) -> Self {
        let mut flags = args.common.settings.typed.clone();
        flags.extend(args.wait.settings.typed.clone());
        flags.extend(args.run.settings.typed.clone());
        flags.extend(args.command.settings.typed.clone());
        Self {
            flags,
            file: FileValues::new(),
            sources: BTreeMap::new(),
        }
    }

    /// Returns a setting's value from the first source that has one. If a flag is given, the variable is not read, so a
    /// bad value in it does no harm.
    pub fn get<T: Copy>(&mut self, setting: &Setting<T>) -> Result<Option<T>> {
        let parse = |typed: &str| setting.parse(typed).map_err(Error::invalid);
        let (value, source) = if let Some(typed) = self.flags.get(setting.key) {
            (parse(&text::decode(typed))?, Source::Flag)
        } else if let Some(name) = setting.variable
            && let Some(value) = parsed_variable(name, |typed| setting.parse(typed))?
        {
            (value, Source::Variable(name))
        } else if let Some((typed, line)) = self.file.get(setting.key) {
            (parse(typed)?, Source::File(line.clone()))
        } else {
            return Ok(None);
        };
        self.note(setting.key, source);
        Ok(Some(value))
    }

    /// Returns the unparsed bytes of a setting that only a flag or a variable can give.
    pub fn as_typed(&mut self, setting: &Setting<()>) -> Option<OsString> {
        let (typed, source) = match self.flags.get(setting.key) {
            Some(typed) => (typed.clone(), Source::Flag),
            None => (
                variable(setting.variable?)?,
                Source::Variable(setting.variable?),
            ),
        };
        self.note(setting.key, source);
        Some(typed)
    }

    /// Records where a setting's value came from.
    pub fn note(&mut self, key: &'static str, source: Source) {
        self.sources.insert(key, source);
    }

    /// Returns the source of a setting that has been read.
    pub fn source(&self, key: &str) -> Source {
        self.sources.get(key).cloned().unwrap_or(Source::Default)
    }
}
