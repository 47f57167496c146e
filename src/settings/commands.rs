//! Parses `commands` and `except`, the lists of commands in the file, and checks whether a call runs a listed command.

use std::path::{Path, PathBuf};

use super::toml_input::Assignment;
use crate::error::Result;
use crate::shell::body::{Body, BodyReader};
use crate::shell::catalogue::name_of;
use crate::shell::line::ParsedLine;
use crate::shell::meaning::{Interpretation, Meaning};
use crate::shell::walk;
use crate::shell::walk::{MAX_SHELLS_IN_SHELLS, resolved};

#[derive(Clone, Debug, Default)]
pub struct CommandList {
    /// The first words of each command.
    pub entries: Vec<Vec<String>>,
    /// The folder of the file that has the list.
    base: PathBuf,
}

impl CommandList {
    pub fn parse(list: &Assignment) -> Result<Self> {
        let words = |line: &str| shlex::split(line).filter(|words| !words.is_empty());
        let entries = list
            .strings()
            .and_then(|lines| lines.into_iter().map(words).collect());
        Ok(Self {
            entries: entries
                .ok_or_else(|| list.flaw(r#"write a list of commands, such as ["./e2e.sh"]"#))?,
            base: list.line.folder().to_owned(),
        })
    }

    /// Returns whether a command that is typed in `folder`, or a command that it starts through a launcher, is on the
    /// list.
    pub fn has(&self, reading: &Interpretation, folder: &Path) -> bool {
        let is_listed = |words: &&[&str]| {
            self.entries
                .iter()
                .any(|entry| self.matches(entry, words, folder))
        };
        reading.commands.iter().any(is_listed)
    }

    /// Works like `has`, but also checks each command inside a `sh -c`.
    pub fn has_any_of(&self, words: &[&str], folder: &Path) -> bool {
        self.has_any_at_depth(words, folder, 0, None)
    }

    /// Works like `has_any_of`, but also checks the package scripts, shell scripts and Makefile targets that the command
    /// runs.
    pub fn has_any_behind(&self, words: &[&str], folder: &Path) -> bool {
        self.has_any_at_depth(words, folder, 0, Some(&mut BodyReader::default()))
    }

    fn has_any_at_depth(
        &self,
        words: &[&str],
        folder: &Path,
        depth: usize,
        reader: Option<&mut BodyReader>,
    ) -> bool {
        if self.entries.is_empty() || depth > MAX_SHELLS_IN_SHELLS {
            return false;
        }
        let in_line = |line: &ParsedLine, start: &Path, mut reader: Option<&mut BodyReader>| {
            walk::commands(line, start).iter().any(|command| {
                let folder = command.folder.as_deref().unwrap_or(start);
                self.has_any_at_depth(&command.words, folder, depth + 1, reader.as_deref_mut())
            })
        };
        let in_body = |body: &Body, reader: &mut BodyReader| {
            let mut parts = body.parts.iter();
            parts.any(|part| in_line(part, &body.folder, Some(reader)))
        };
        let reading = Interpretation::of(words);
        self.has(&reading, folder)
            || match (reading.meaning, reader) {
                (Meaning::Line(line), reader) => {
                    ParsedLine::of(line).is_some_and(|line| in_line(&line, folder, reader))
                }
                (_, Some(reader)) => reader.with_body(&reading, folder, in_body) == Some(true),
                (_, None) => false,
            }
    }

    /// Returns whether `words` start with `entry`. A word of the entry that contains a `/` matches the same file or the
    /// same text. A program's name without a `/` matches that program in any folder.
    fn matches(&self, entry: &[String], words: &[&str], folder: &Path) -> bool {
        let entry: Vec<&str> = entry.iter().map(String::as_str).collect();
        let [entry, words] = [&entry, words].map(without_optional_run);
        let is_same = |listed: &str, typed: &str| {
            let is_file_from = |base| resolved(base, typed) == resolved(&self.base, listed);
            listed == typed
                || (listed.contains('/') && (is_file_from(folder) || is_file_from(&self.base)))
        };
        let is_program = is_same(entry[0], words[0]) || entry[0] == name_of(words[0]);
        let mut arguments = entry.iter().zip(&words).skip(1);
        is_program
            && words.len() >= entry.len()
            && arguments.all(|(listed, typed)| is_same(listed, typed))
    }
}

/// Removes a package manager's `run`, because `pnpm run test:db` and `pnpm test:db` are the same command.
fn without_optional_run<'a>(words: &[&'a str]) -> Vec<&'a str> {
    match words {
        [manager, "run", script @ ..]
            if !script.is_empty() && ["npm", "pnpm", "yarn"].contains(&name_of(manager)) =>
        {
            [&[*manager], script].concat()
        }
        _ => words.to_vec(),
    }
}
