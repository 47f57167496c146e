//! The line that the hook asks for. It does what the original does, under the right lock.

use std::ops::Range;
use std::path::Path;

use super::commands;
use super::commands::{CommandKind, KnownCommand, OtherHome};
use crate::record::text;
use crate::shell::line::{Joint, ParsedLine};
use crate::shell::tool::lists;
use crate::shell::words::quoted;

/// These change what the shell does next, and a `bash -c` inherits none of it.
const KEPT_TO_ITSELF: &str =
    "set setopt unsetopt emulate shopt trap alias source . read eval getopts mapfile let";
/// What these do would end with a `bash -c` around them.
const CHANGING_THE_SHELL: &str =
    "cd pushd popd exit return exec break continue umask ulimit wait shift";
/// These differ between a shell and a `bash -c` that it starts.
const OWN_PARAMETERS: [&str; 7] = [
    "$$",
    "$!",
    "$_",
    "$?",
    "PIPESTATUS",
    "pipestatus",
    "$SECONDS",
];

/// Which shell runs the line, and how that finds runlock.
pub struct AgentsShell {
    pub is_on_path: bool,
    pub path: Option<String>,
    /// Whether the agent may run its lines in zsh, as Claude Code and Codex do where that is the user's shell.
    pub is_shell_zsh: bool,
}

struct Rewriter<'a> {
    line: &'a str,
    parsed: ParsedLine,
    commands: Vec<KnownCommand>,
    program: String,
    is_shell_zsh: bool,
}

/// Gives `None` if the line starts no suite outside runlock, or if no line is sure to do the same.
pub fn under_lock(
    line: &str,
    folder: &Path,
    shell: impl FnOnce() -> AgentsShell,
) -> Option<String> {
    let parsed = ParsedLine::of(line)?;
    let commands = commands::of_line(&parsed, folder, 0);
    let last_suite = commands
        .iter()
        .rfind(|command| matches!(command.kind, CommandKind::Suite(_)))?
        .offset;
    let shell = shell();
    let program = if shell.is_on_path && !parsed.replaces_path {
        "runlock".to_owned()
    } else {
        shell.path?
    };
    let rewriter = Rewriter {
        line,
        parsed,
        commands,
        program,
        is_shell_zsh: shell.is_shell_zsh,
    };
    match rewriter.first_chore().filter(|&chore| chore < last_suite) {
        Some(chore) => rewriter.with_one_shell(chore, last_suite),
        None => rewriter.with_prefixes(line.len()),
    }
}

impl Rewriter<'_> {
    fn prefix(&self, home: &OtherHome) -> String {
        let mut words = vec![self.program.clone()];
        if let Some(project) = home {
            words.extend(["--project".into(), text::decode(project)]);
        }
        format!("{} -- ", quoted(&words))
    }

    /// One in the background is a server or a helper, and does not come before the suite.
    fn first_chore(&self) -> Option<usize> {
        let chores = self
            .commands
            .iter()
            .filter(|command| matches!(command.kind, CommandKind::Chore));
        chores
            .map(|command| command.offset)
            .find(|&offset| !self.parsed.is_in_background(offset))
    }

    /// The line up to `end`, with the prefix before each suite.
    fn with_prefixes(&self, end: usize) -> Option<String> {
        let mut asked = String::new();
        let mut copied = 0;
        for command in self.commands_in(&(0..end)) {
            let CommandKind::Suite(need) = &command.kind else {
                continue;
            };
            let between = self.line.get(copied..command.offset)?;
            // Two suites in one pipe would wait for each other.
            let is_piped = between.replace("||", "").contains('|')
                && self.parsed.pipeline_at(copied) == self.parsed.pipeline_at(command.offset);
            if !asked.is_empty() && is_piped {
                return None;
            }
            asked += between;
            asked += &self.prefix(need);
            copied = command.offset;
        }
        Some(asked + self.line.get(copied..end)?)
    }

    fn commands_in(&self, range: &Range<usize>) -> &[KnownCommand] {
        let index_of = |offset| {
            self.commands
                .partition_point(|command| command.offset < offset)
        };
        &self.commands[index_of(range.start)..index_of(range.end)]
    }

    /// Puts one `bash -c` around the pipelines from the chore to the suite, or else around the whole line.
    fn with_one_shell(&self, chore: usize, suite: usize) -> Option<String> {
        let span = self
            .span(
                self.parsed.pipeline_at(chore),
                self.parsed.pipeline_at(suite),
            )
            .unwrap_or(0..self.line.len());
        // A job that is left in the background would be stopped with the run.
        if self
            .parsed
            .backgrounds
            .iter()
            .any(|offset| span.contains(offset))
        {
            return None;
        }
        let inside = self.commands_in(&span);
        let need = commands::joint_home(inside, inside.first()?.folder.as_deref())?;
        let before = self.with_prefixes(span.start)?;
        let quoted = self.line.get(span.clone())?.replace('\'', r"'\''");
        // Globs, the splitting of words and much else differ between the two.
        let shell = if self.is_shell_zsh { "zsh" } else { "bash" };
        let after = self.line.get(span.end..)?;
        Some(format!(
            "{before}{}{shell} -c '{quoted}'{after}",
            self.prefix(&need)
        ))
    }

    /// The text of these pipelines, if it means the same in a shell of its own.
    fn span(&self, mut first: usize, last: usize) -> Option<Range<usize>> {
        let pipelines = &self.parsed.pipelines;
        // `a && b; c` is not `a && (b; c)`.
        while first > 0 {
            let before = pipelines[first - 1].after;
            let is_conditional = matches!(before, Joint::And | Joint::Or);
            if !is_conditional
                || pipelines[first..last]
                    .iter()
                    .all(|pipeline| pipeline.after == before)
            {
                break;
            }
            first -= 1;
        }
        let span = pipelines[first].range.start..pipelines[last].range.end;
        let runs = |range: &Range<usize>, programs| {
            self.commands_in(range)
                .iter()
                .any(|command| lists(programs, &command.program))
        };
        let definitions = &self.parsed.definitions;
        let needs_earlier = runs(&(0..span.start), KEPT_TO_ITSELF)
            || definitions
                .iter()
                .any(|definition| definition.offset < span.start && !definition.is_exported);
        // An `exec` that only redirects, or that stands before a program, is no command of its own.
        let changes_later = runs(&span, KEPT_TO_ITSELF)
            || runs(&span, CHANGING_THE_SHELL)
            || self.line[span.clone()].contains("exec ")
            || definitions
                .iter()
                .any(|definition| span.contains(&definition.offset));
        let is_last = last + 1 == pipelines.len();
        let is_in_background = pipelines[last..]
            .iter()
            .any(|pipeline| pipeline.after == Joint::Background);
        let uses_own_parameter = OWN_PARAMETERS
            .iter()
            .any(|parameter| self.line.contains(parameter));
        let would_differ = needs_earlier
            || (changes_later && !is_last)
            || is_in_background
            || self.parsed.has_here_document
            || uses_own_parameter;
        if would_differ { None } else { Some(span) }
    }
}
