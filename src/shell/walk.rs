//! Follows `cd`, `pushd` and `popd` through a line, to find the folder in which each command runs.

use std::path::{Path, PathBuf};

use super::line::ParsedLine;
use super::tool::{launcher, lists};
use crate::environment::expand_home;
use crate::project::resolve::resolve;

/// Keywords and builtins that runlock cannot start, so `runlock --` has to go after them.
const SHELL_WORDS: &str = "time exec command";
/// How many levels of `bash -c`, scripts and recursive make are followed.
pub const MAX_SHELLS_IN_SHELLS: usize = 4;

/// A command and the folder in which it runs.
pub struct PlacedCommand<'a> {
    pub words: Vec<&'a str>,
    /// The byte offset in the line at which to insert `runlock --`.
    pub offset: usize,
    /// This is `None` after a `cd` whose target is not literal, such as `cd "$dir"`.
    pub folder: Option<PathBuf>,
}

/// A `cd` that is still in force.
struct Move {
    to: Option<PathBuf>,
    /// The offset at which its subshell ends, and the `cd` stops applying.
    scope_end: usize,
}

/// Lists the commands of a line that starts in the folder `start`.
pub fn commands<'a>(parsed: &'a ParsedLine, start: &Path) -> Vec<PlacedCommand<'a>> {
    let mut moves: Vec<Move> = Vec::new();
    let mut placed = Vec::new();
    for command in &parsed.commands {
        let all_words: Vec<&str> = command
            .words
            .iter()
            .map(|word| word.text.as_str())
            .collect();
        let first = all_words.len() - after_shell_words(&all_words).len();
        let Some(offset) = command.words.get(first).map(|word| word.offset) else {
            continue;
        };
        while moves.pop_if(|last| last.scope_end <= offset).is_some() {}
        let folder = moves
            .last()
            .map_or(Some(start.to_owned()), |last| last.to.clone());
        let scope_end = command.scope_end;
        match all_words[first..] {
            ["cd" | "pushd", target] if is_literal(target) => {
                let to = folder.as_deref().map(|folder| resolved(folder, target));
                moves.push(Move { to, scope_end });
            }
            ["cd" | "pushd", ..] => moves.push(Move {
                to: None,
                scope_end,
            }),
            ["popd"] => drop(moves.pop()),
            _ => {}
        }
        placed.push(PlacedCommand {
            words: all_words[first..].to_vec(),
            offset,
            folder,
        });
    }
    placed
}

/// Whether a path means what it says: it has no variable, substitution or glob, and is not the `-` of `cd -`.
pub fn is_literal(word: &str) -> bool {
    !word.contains(['$', '`', '*', '?', '{']) && word != "-"
}

/// Resolves a path that was typed in `folder`, and expands a leading `~`.
pub fn resolved(folder: &Path, typed: &str) -> PathBuf {
    resolve(&folder.join(expand_home(typed.as_ref())))
}

/// Skips a leading `time`, `exec` or `command`.
pub(super) fn after_shell_words<'a>(mut words: &'a [&'a str]) -> &'a [&'a str] {
    while let [first, rest @ ..] = words
        && lists(SHELL_WORDS, first)
    {
        // Stop at an option, because `command -v` runs nothing and `exec -a` would rename runlock.
        if *first != "time" && rest.first().is_some_and(|word| word.starts_with('-')) {
            break;
        }
        words = launcher("time").valued("-f -o").after_options(rest);
    }
    words
}
