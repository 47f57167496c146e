//! Builds the line that the hook asks the agent to run. It must do what the original line does, under the right lock.

use std::ops::Range;
use std::path::Path;

use super::commands;
use super::commands::{CommandKind, KnownCommand, OtherHome};
use crate::shell::line::{Joint, ParsedLine};
use crate::shell::tool::lists;
use crate::shell::words::quoted;
use crate::text;

/// Builtins that change the shell's state in a way that a child `bash -c` does not inherit.
const KEPT_TO_ITSELF: &str =
    "set setopt unsetopt emulate shopt trap alias source . read eval getopts mapfile let";
/// Builtins whose effect would be lost to the rest of the line if they ran inside `bash -c`.
const CHANGING_THE_SHELL: &str =
    "cd pushd popd exit return exec break continue umask ulimit wait shift";
/// Parameters that have different values in a shell and in a `bash -c` that it starts.
const OWN_PARAMETERS: [&str; 7] = [
    "$$",
    "$!",
    "$_",
    "$?",
    "PIPESTATUS",
    "pipestatus",
    "$SECONDS",
];

/// Describes the shell in which the agent runs its commands.
pub struct AgentsShell {
    /// Whether the shell finds `runlock` on its `PATH`.
    pub is_on_path: bool,
    /// The full path of this binary, for a shell that does not.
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

/// Returns the line with its suites under the lock. Returns `None` if the line starts no suite outside runlock, or if
/// the hook cannot be sure that a rewritten line would do the same.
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

    /// The offset of the first script or target that may prepare for a suite. Background commands are skipped,
    /// because they are servers or helpers that run beside the suite rather than before it.
    fn first_chore(&self) -> Option<usize> {
        let chores = self
            .commands
            .iter()
            .filter(|command| matches!(command.kind, CommandKind::Chore));
        chores
            .map(|command| command.offset)
            .find(|&offset| !self.parsed.is_in_background(offset))
    }

    /// Returns the line up to the offset `end`, with the prefix inserted before each suite.
    fn with_prefixes(&self, end: usize) -> Option<String> {
        let mut asked = String::new();
        let mut copied = 0;
        for command in self.commands_in(&(0..end)) {
            let CommandKind::Suite(need) = &command.kind else {
                continue;
            };
            let between = self.line.get(copied..command.offset)?;
            // Give up on two suites in one pipeline, because each would wait for the other.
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

    /// Wraps everything from the preparing command to the last suite in one `bash -c`, so that one lock covers both.
    /// If that part cannot be separated from the rest, wraps the whole line.
    fn with_one_shell(&self, chore: usize, suite: usize) -> Option<String> {
        let span = self
            .span(
                self.parsed.pipeline_at(chore),
                self.parsed.pipeline_at(suite),
            )
            .unwrap_or(0..self.line.len());
        // Give up if the span starts a background job, because runlock would stop that job when the run ends.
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
        // Use the agent's own shell, because bash and zsh differ in globs, word splitting and much else.
        let shell = if self.is_shell_zsh { "zsh" } else { "bash" };
        let after = self.line.get(span.end..)?;
        Some(format!(
            "{before}{}{shell} -c '{quoted}'{after}",
            self.prefix(&need)
        ))
    }

    /// The byte range of the pipelines from `first` to `last`. Returns `None` if they would behave differently in a
    /// shell of their own.
    fn span(&self, mut first: usize, last: usize) -> Option<Range<usize>> {
        let pipelines = &self.parsed.pipelines;
        // Extend the span to the left until it keeps the line's grouping: `a && b; c` is not `a && (b; c)`.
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
        // Search the text for `exec`, because the list of commands omits an `exec` that only redirects or that stands
        // before a program.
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
