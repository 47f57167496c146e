//! Reads TOML, accepting different spellings of a key, and keeps line numbers for error messages.

use std::fmt;
use std::path::Path;
use std::rc::Rc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};

/// A line in a settings file.
#[derive(Clone, Debug, PartialEq)]
pub struct FileLine {
    pub path: Rc<Path>,
    pub number: usize,
    folder: Rc<Path>,
}

impl FileLine {
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        Error::invalid(format!("{self}: {problem}"))
    }

    /// Returns the folder that the file applies to.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl fmt::Display for FileLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, line {}", self.path.display(), self.number)
    }
}

/// The text of one settings file, and where it came from.
pub struct Document {
    pub path: Rc<Path>,
    /// The folder that the file applies to. It is in the call's worktree, even if the file is in the main worktree.
    pub folder: Rc<Path>,
    pub text: String,
}

/// One key of a table, with its value.
pub struct Assignment<'a> {
    document: &'a Document,
    /// The key as it was typed.
    pub name: &'a str,
    pub line: FileLine,
    value: &'a DeValue<'a>,
}

impl Document {
    fn line_at(&self, offset: usize) -> FileLine {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        FileLine {
            path: Rc::clone(&self.path),
            folder: Rc::clone(&self.folder),
            number: before.iter().filter(|&&byte| byte == b'\n').count() + 1,
        }
    }

    pub fn parse(&self) -> Result<Spanned<DeTable<'_>>> {
        DeTable::parse(&self.text).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            let text = self.text.lines().nth(line.number - 1).unwrap_or_default();
            match text.split_once('=') {
                Some((key, _)) => line.error(format!("{:.40}: {}", key.trim(), error.message())),
                None => line.error(error.message()),
            }
        })
    }

    /// Returns the assignments of a table, in the order in which the file has them.
    pub fn assignments<'a>(&'a self, table: &'a DeTable<'a>) -> Vec<Assignment<'a>> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let assignment = |(key, value): (&'a Spanned<_>, &'a Spanned<DeValue>)| Assignment {
            document: self,
            name: AsRef::<str>::as_ref(key.get_ref()),
            line: self.line_at(key.span().start),
            value: value.get_ref(),
        };
        entries.into_iter().map(assignment).collect()
    }
}

/// Fails if two spellings of one key are both set, such as `time_limit` and `time-limit`. To TOML, they are different
/// keys.
pub fn refuse_repeated_keys(assignments: &[Assignment]) -> Result<()> {
    let mut lines = std::collections::BTreeMap::new();
    for assignment in assignments {
        if let Some(first) = lines.insert(assignment.key(), assignment.line.number) {
            return Err(assignment.flaw(format!("this is already set on line {first}")));
        }
    }
    Ok(())
}

impl<'a> Assignment<'a> {
    /// Returns the key in its standard spelling: in lower case, and with `-` in place of `_`.
    pub fn key(&self) -> String {
        self.name.trim().to_lowercase().replace('_', "-")
    }

    /// Makes an error that points to this assignment.
    pub fn flaw(&self, why: impl fmt::Display) -> Error {
        self.line.error(format!("{:.40}: {why}", self.name))
    }

    pub fn text(&self) -> Result<String> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(switch) => Ok(switch.to_string()),
            _ => Err(self.flaw("write one value here")),
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        self.value.as_bool()
    }

    pub fn string(&self) -> Option<&'a str> {
        self.value.as_str()
    }

    /// Returns the value as a list of strings, or `None` if it is anything else.
    pub fn strings(&self) -> Option<Vec<&'a str>> {
        self.value
            .as_array()?
            .iter()
            .map(|item| item.get_ref().as_str())
            .collect()
    }

    /// Returns the assignments in the value, which must be a table. If it is not, the error shows `example`.
    pub fn table(&self, example: &str) -> Result<Vec<Assignment<'a>>> {
        match self.value.as_table() {
            Some(table) => Ok(self.document.assignments(table)),
            None => Err(self.flaw(format!("write a table, such as {example}"))),
        }
    }
}
