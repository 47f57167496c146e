//! What each command of a line means in its folder and its project, and which lock it needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::catalogue::name_of;
use super::meaning::{self, Interpretation, Meaning};
use super::project::{ProjectRules, other_project, resolved};
use super::shell::{ParsedLine, SimpleCommand};
use super::tool::{launcher, lists};
use crate::lock::Workplace;

/// Only a shell knows these words, so the prefix goes after them.
const SHELL_WORDS: &str = "time exec command";
const MAX_SHELLS_IN_SHELLS: usize = 4;

#[derive(Clone, Default)]
pub struct Need {
    /// Another project than that of the command's folder.
    pub project: Option<PathBuf>,
    pub resources: BTreeSet<String>,
    pub is_whole_project: bool,
}

pub enum CommandKind {
    Suite(Need),
    Chore,
    Stays,
    /// A suite whose project cannot be told.
    Doubtful,
    Other,
}

pub struct KnownCommand {
    /// Where a prefix would go.
    pub offset: usize,
    pub program: String,
    /// This is `None` after a `cd` to a folder that only the shell can tell.
    pub folder: Option<PathBuf>,
    pub kind: CommandKind,
}

/// Each `cd` that is still in force, the latest last.
#[derive(Default)]
struct Moves(Vec<Move>);

struct Move {
    /// This is `None` for a folder that only the shell can tell.
    to: Option<PathBuf>,
    /// The move is forgotten where its subshell ends.
    scope_end: usize,
}

impl Moves {
    fn enter(&mut self, to: Option<PathBuf>, command: &SimpleCommand) {
        self.0.push(Move {
            to,
            scope_end: command.scope_end,
        });
    }

    fn go_back(&mut self) {
        self.0.pop();
    }

    fn folder_at(&mut self, offset: usize, start: &Path) -> Option<PathBuf> {
        while self.0.last().is_some_and(|last| last.scope_end <= offset) {
            self.go_back();
        }
        match self.0.last() {
            Some(last) => last.to.clone(),
            None => Some(start.to_owned()),
        }
    }
}

fn is_literal(word: &str) -> bool {
    !word.contains(['$', '`', '*', '?', '{']) && word != "-"
}

pub fn of_line(parsed: &ParsedLine, start: &Path, depth: usize) -> Vec<KnownCommand> {
    let mut defined = parsed.functions.clone();
    let mut moves = Moves::default();
    let mut commands = Vec::new();
    let mut here = ProjectRules::of(start);
    for command in &parsed.commands {
        let all_words: Vec<&str> = command
            .words
            .iter()
            .map(|word| word.text.as_str())
            .collect();
        let words = after_shell_words(&all_words);
        let Some(&program) = words.first() else {
            continue;
        };
        let offset = offset_of_last(command, words.len());
        let folder = moves.folder_at(offset, start);
        let is_redefined = defined
            .iter()
            .any(|name| name == program || name == "runlock");
        let mut kind = CommandKind::Other;
        match words {
            ["cd" | "pushd", target] if is_literal(target) => {
                moves.enter(
                    folder.as_deref().map(|folder| resolved(folder, target)),
                    command,
                );
            }
            ["cd" | "pushd", ..] => moves.enter(None, command),
            ["popd"] => moves.go_back(),
            ["alias", aliases @ ..] => {
                defined.extend(aliases.iter().filter_map(|alias| name_of_alias(alias)))
            }
            _ if is_redefined => {}
            _ => {
                // Where the folder is not known, the settings are those at `start`.
                let place = folder.as_deref().unwrap_or(start);
                if here.folder != place {
                    here = ProjectRules::of(place);
                }
                kind = kind_of(words, &here, folder.is_some(), depth);
            }
        }
        commands.push(KnownCommand {
            offset,
            program: program.to_owned(),
            folder,
            kind,
        });
    }
    commands
}

fn name_of_alias(definition: &str) -> Option<String> {
    let (name, _) = definition.split_once('=')?;
    Some(name.to_owned())
}

fn offset_of_last(command: &SimpleCommand, count: usize) -> usize {
    command.words[command.words.len() - count].offset
}

fn after_shell_words<'a>(mut words: &'a [&'a str]) -> &'a [&'a str] {
    while let [first, rest @ ..] = words
        && lists(SHELL_WORDS, first)
    {
        // `command -v` only looks, and `exec -a` would rename runlock.
        if *first != "time" && rest.first().is_some_and(|word| word.starts_with('-')) {
            break;
        }
        words = launcher("time").valued("-f -o").after_options(rest);
    }
    words
}

fn kind_of(
    words: &[&str],
    here: &ProjectRules,
    is_folder_known: bool,
    depth: usize,
) -> CommandKind {
    let reading = Interpretation::of(words);
    if reading
        .commands
        .iter()
        .any(|words| name_of(words[0]) == "runlock")
    {
        return CommandKind::Other;
    }
    let other = reading.place.and_then(|place| other_project(here, place));
    let project = other.as_ref().unwrap_or(here);
    let settings = &project.settings;
    if project.lists(&settings.except, &reading) {
        return CommandKind::Other;
    }
    let used = settings
        .resources
        .iter()
        .filter(|resource| project.lists(&resource.commands, &reading));
    let resources: BTreeSet<String> = used.map(|resource| resource.name.clone()).collect();
    let is_listed = !resources.is_empty() || project.lists(&settings.commands, &reading);
    let own_words = reading.commands.last().copied().unwrap_or_default();
    let need = Need {
        project: other.as_ref().and_then(|other| other.top.clone()),
        is_whole_project: resources.is_empty(),
        resources,
    };
    let meaning = match reading.meaning {
        Meaning::Line(line) if !is_listed => {
            return kind_of_line(line, &project.folder, need, depth);
        }
        _ if is_listed => Meaning::Suite,
        meaning => meaning,
    };
    let is_place_unknown = reading
        .place
        .is_some_and(|place| !is_literal(place) || (!is_folder_known && place.starts_with("..")));
    match meaning::by_options(own_words).unwrap_or(meaning) {
        Meaning::Suite if is_place_unknown => CommandKind::Doubtful,
        Meaning::Suite => CommandKind::Suite(need),
        Meaning::Chore => CommandKind::Chore,
        Meaning::Stays => CommandKind::Stays,
        Meaning::Line(_) | Meaning::Other => CommandKind::Other,
    }
}

/// The line of `bash -c` counts as one command.
fn kind_of_line(line: &str, folder: &Path, outer: Need, depth: usize) -> CommandKind {
    if depth == MAX_SHELLS_IN_SHELLS {
        return CommandKind::Other;
    }
    let Some(parsed) = ParsedLine::of(line) else {
        return CommandKind::Other;
    };
    let commands = of_line(&parsed, folder, depth + 1);
    let has = |is_wanted: fn(&CommandKind) -> bool| {
        commands.iter().any(|command| is_wanted(&command.kind))
    };
    if has(|kind| matches!(kind, CommandKind::Stays)) {
        CommandKind::Stays
    } else if has(|kind| matches!(kind, CommandKind::Suite(_) | CommandKind::Doubtful)) {
        let need = joint_need(&commands, Some(folder));
        need.map_or(CommandKind::Doubtful, |need| {
            CommandKind::Suite(Need {
                project: need.project.or(outer.project),
                ..need
            })
        })
    } else if has(|kind| matches!(kind, CommandKind::Chore)) {
        CommandKind::Chore
    } else {
        CommandKind::Other
    }
}

/// The one lock, taken in `folder`, that covers all these suites. There is none if their projects differ.
pub fn joint_need(commands: &[KnownCommand], folder: Option<&Path>) -> Option<Need> {
    let mut joint = Need::default();
    let mut projects = BTreeSet::new();
    for command in commands {
        match &command.kind {
            CommandKind::Doubtful | CommandKind::Stays => return None,
            CommandKind::Suite(need) => {
                joint.resources.extend(need.resources.iter().cloned());
                joint.is_whole_project |= need.is_whole_project;
                let has_moved = command.folder.as_deref() != folder;
                let moved_to = if has_moved {
                    Workplace::top_around(command.folder.as_deref()?)
                } else {
                    None
                };
                let other = need.project.clone().or(moved_to);
                projects
                    .insert(other.filter(|top| {
                        Some(top) != folder.and_then(Workplace::top_around).as_ref()
                    }));
            }
            CommandKind::Chore | CommandKind::Other => {}
        }
    }
    joint.project = projects.pop_first()?;
    projects.is_empty().then_some(joint)
}
