//! Decides whether a call's command runs tests. A test suite uses the file's resources even if the call names another
//! lock.

use std::path::Path;

use super::file::SettingsFile;
use crate::shell::body::{Body, BodyReader};
use crate::shell::line::ParsedLine;
use crate::shell::meaning;
use crate::shell::meaning::{Interpretation, Meaning};
use crate::shell::walk;
use crate::shell::walk::MAX_SHELLS_IN_SHELLS;

/// Returns whether the command, typed in `folder`, starts a suite that the hook knows or that `file` lists.
///
/// The hook lets a suite through if it is in watch mode or listed in `except`. Such a suite still counts here, because
/// it would use the developer's own database as any other does.
pub fn runs_tests(words: &[&str], folder: &Path, file: &SettingsFile) -> bool {
    SuiteSearch { file }.in_command(words, folder, 0, &mut BodyReader::default())
}

struct SuiteSearch<'a> {
    file: &'a SettingsFile,
}

impl SuiteSearch<'_> {
    fn in_command(
        &self,
        words: &[&str],
        folder: &Path,
        depth: usize,
        reader: &mut BodyReader,
    ) -> bool {
        let reading = Interpretation::of(words);
        let of_resources = self.file.resources.iter().map(|table| &table.commands);
        let mut lists = of_resources.chain([&self.file.commands]);
        if lists.any(|list| list.has(&reading, folder)) {
            return true;
        }
        let own_words = reading.commands.last().copied().unwrap_or_default();
        match reading.meaning {
            // An option such as `--help` means that no test runs.
            _ if meaning::by_options(own_words) == Some(Meaning::Other) => false,
            Meaning::Suite | Meaning::SuiteOrServer => true,
            _ if depth == MAX_SHELLS_IN_SHELLS => false,
            Meaning::Line(line) => {
                ParsedLine::of(line).is_some_and(|line| self.in_line(&line, folder, depth, reader))
            }
            Meaning::Chore | Meaning::Stays | Meaning::Other => {
                let in_body = |body: &Body, reader: &mut BodyReader| {
                    let mut parts = body.parts.iter();
                    parts.any(|part| self.in_line(part, &body.folder, depth, reader))
                };
                reader.with_body(&reading, folder, in_body) == Some(true)
            }
        }
    }

    fn in_line(
        &self,
        line: &ParsedLine,
        start: &Path,
        depth: usize,
        reader: &mut BodyReader,
    ) -> bool {
        walk::commands(line, start).iter().any(|command| {
            let folder = command.folder.as_deref().unwrap_or(start);
            self.in_command(&command.words, folder, depth + 1, reader)
        })
    }
}
