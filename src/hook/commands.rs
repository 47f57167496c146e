//! Classifies each command of a line, using the settings of the folder in which that command runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::project::ProjectRules;
use crate::shell::body::{Body, BodyReader, named_folder, runs_make};
use crate::shell::catalogue::name_of;
use crate::shell::line::ParsedLine;
use crate::shell::meaning;
use crate::shell::meaning::{Interpretation, Meaning};
use crate::shell::walk;
use crate::shell::walk::{MAX_SHELLS_IN_SHELLS, PlacedCommand, is_literal};

/// The folder to pass as `--project`. It is `None` if runlock finds the right project and settings without it.
pub type OtherHome = Option<PathBuf>;

/// What a command does, as far as the hook needs to know.
pub enum CommandKind {
    /// It runs tests and then ends.
    Suite(OtherHome),
    /// It is one of the project's scripts or targets and runs no tests, but it may prepare for a suite.
    Chore,
    /// It watches or serves, and does not end by itself.
    Stays,
    /// It is a suite, but the hook cannot tell which project it belongs to.
    Doubtful,
    /// It calls runlock itself.
    Locked,
    Other,
}

/// One command of a line, with its classification.
pub struct KnownCommand {
    /// The byte offset in the line at which to insert the prefix.
    pub offset: usize,
    pub program: String,
    /// The folder in which it runs. This is `None` after a `cd` whose target is not literal, such as `cd "$dir"`.
    pub folder: Option<PathBuf>,
    pub kind: CommandKind,
}

/// A folder in which commands run, with its settings.
struct Spot {
    folder: PathBuf,
    rules: ProjectRules,
}

impl Spot {
    fn at(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            rules: ProjectRules::of(folder),
        }
    }
}

/// Classifies the commands of a line that starts in the folder `start`. `depth` counts the shells around the line.
pub fn of_line(parsed: &ParsedLine, start: &Path, depth: usize) -> Vec<KnownCommand> {
    classify(parsed, start, depth, &mut BodyReader::default())
}

fn classify(
    parsed: &ParsedLine,
    start: &Path,
    depth: usize,
    reader: &mut BodyReader,
) -> Vec<KnownCommand> {
    let mut defined = parsed.functions.clone();
    let mut commands = Vec::new();
    let mut here = Spot::at(start);
    for command in walk::commands(parsed, start) {
        let program = command.words[0];
        let is_redefined = defined
            .iter()
            .any(|name| name == program || name == "runlock");
        let mut kind = CommandKind::Other;
        if program == "alias" {
            defined.extend(
                command
                    .words
                    .iter()
                    .filter_map(|alias| name_of_alias(alias)),
            );
        } else if !is_redefined {
            // If the folder is unknown, use the settings of `start`.
            let folder = command.folder.as_deref().unwrap_or(start);
            if here.folder != folder {
                here = Spot::at(folder);
            }
            kind = kind_of(&command, parsed, &here, depth, reader);
        }
        commands.push(KnownCommand {
            offset: command.offset,
            program: program.to_owned(),
            folder: command.folder,
            kind,
        });
    }
    commands
}

fn name_of_alias(definition: &str) -> Option<String> {
    let (name, _) = definition.split_once('=')?;
    Some(name.to_owned())
}

fn has_prefix(reading: &Interpretation) -> bool {
    reading
        .commands
        .iter()
        .any(|words| name_of(words[0]) == "runlock")
}

fn kind_of(
    command: &PlacedCommand,
    line: &ParsedLine,
    here: &Spot,
    depth: usize,
    reader: &mut BodyReader,
) -> CommandKind {
    let reading = Interpretation::of(&command.words);
    if has_prefix(&reading) {
        return CommandKind::Locked;
    }
    let named = reading
        .place
        .and_then(|place| named_folder(&here.folder, place));
    let other = named
        .as_deref()
        .map(ProjectRules::of)
        .filter(|there| there.home.is_some() && there.home != here.rules.home);
    let rules = other.as_ref().unwrap_or(&here.rules);
    if rules.settings.except.has(&reading, &here.folder) {
        return CommandKind::Other;
    }
    let other_home = other.as_ref().and_then(|other| other.home.clone());
    // After a `cd` to an unknown folder, the Makefile here is probably not the one that make will read.
    let may_read =
        depth < MAX_SHELLS_IN_SHELLS && (command.folder.is_some() || !runs_make(&reading));
    let examine = |body: &Body, reader: &mut BodyReader| kind_of_body(body, depth, reader);
    let body_kind = may_read.then(|| reader.with_body(&reading, &here.folder, examine));
    let meaning = match (reading.meaning, body_kind.flatten()) {
        (_, Some(CommandKind::Locked)) => return CommandKind::Locked,
        _ if rules.lists_as_suite(&reading, &here.folder) => Meaning::Suite,
        (Meaning::Line(line), _) => {
            return kind_of_line(line, &here.folder, other_home, depth, reader);
        }
        // If the name of a script or target does not say that it runs tests, its body decides.
        (Meaning::Chore, Some(CommandKind::Suite(_))) => Meaning::Suite,
        (meaning, _) => meaning,
    };
    let is_place_unknown = reading.place.is_some_and(|place| {
        !is_literal(place) || (command.folder.is_none() && place.starts_with(".."))
    });
    let own_words = reading.commands.last().copied().unwrap_or_default();
    match meaning::by_options(own_words).unwrap_or(meaning) {
        Meaning::SuiteOrServer if line.is_left_running(command.offset) => CommandKind::Other,
        Meaning::Suite | Meaning::SuiteOrServer if is_place_unknown => CommandKind::Doubtful,
        Meaning::Suite | Meaning::SuiteOrServer => CommandKind::Suite(other_home),
        Meaning::Chore => CommandKind::Chore,
        Meaning::Stays => CommandKind::Stays,
        Meaning::Line(_) | Meaning::Other => CommandKind::Other,
    }
}

/// Classifies a script or a Makefile target by the commands in it.
fn kind_of_body(body: &Body, depth: usize, reader: &mut BodyReader) -> CommandKind {
    let (mut has_suite, mut has_lock, mut stays) = (false, false, false);
    for part in &body.parts {
        // One call of runlock may cover a whole script, as `runlock hold` and `exec runlock -- "$0"` do.
        let commands = walk::commands(part, &body.folder);
        if commands
            .iter()
            .any(|command| has_prefix(&Interpretation::of(&command.words)))
        {
            has_lock = true;
            continue;
        }
        for command in classify(part, &body.folder, depth + 1, reader) {
            match command.kind {
                CommandKind::Suite(_) | CommandKind::Doubtful => has_suite = true,
                CommandKind::Locked => has_lock = true,
                CommandKind::Stays => stays |= !part.is_in_background(command.offset),
                CommandKind::Chore | CommandKind::Other => {}
            }
        }
    }
    match (has_suite, has_lock) {
        (true, _) if !stays => CommandKind::Suite(None),
        (_, true) => CommandKind::Locked,
        _ if stays => CommandKind::Stays,
        _ => CommandKind::Other,
    }
}

/// Classifies the line that `bash -c` is given as a single command, because one prefix will cover all of it.
fn kind_of_line(
    line: &str,
    folder: &Path,
    outer_home: OtherHome,
    depth: usize,
    reader: &mut BodyReader,
) -> CommandKind {
    if depth == MAX_SHELLS_IN_SHELLS {
        return CommandKind::Other;
    }
    let Some(parsed) = ParsedLine::of(line) else {
        return CommandKind::Other;
    };
    let commands = classify(&parsed, folder, depth + 1, reader);
    let has = |is_wanted: fn(&CommandKind) -> bool| {
        commands.iter().any(|command| is_wanted(&command.kind))
    };
    if has(|kind| matches!(kind, CommandKind::Stays)) {
        CommandKind::Stays
    } else if has(|kind| matches!(kind, CommandKind::Suite(_) | CommandKind::Doubtful)) {
        match joint_home(&commands, Some(folder)) {
            Some(home) => CommandKind::Suite(home.or(outer_home)),
            None => CommandKind::Doubtful,
        }
    } else if has(|kind| matches!(kind, CommandKind::Chore)) {
        CommandKind::Chore
    } else {
        CommandKind::Other
    }
}

/// Finds the `--project` with which one prefix in `folder` covers all the suites in `commands`. Returns `None` if the
/// suites have different homes, if one's project is unknown, or if a command never ends.
pub fn joint_home(commands: &[KnownCommand], folder: Option<&Path>) -> Option<OtherHome> {
    let home_of = |folder: &Path| ProjectRules::of(folder).home;
    let own_home = folder.and_then(home_of);
    let mut homes = BTreeSet::new();
    for command in commands {
        let home = match &command.kind {
            CommandKind::Doubtful | CommandKind::Stays => return None,
            CommandKind::Chore | CommandKind::Locked | CommandKind::Other => continue,
            CommandKind::Suite(Some(named)) => Some(named.clone()),
            CommandKind::Suite(None) if command.folder.as_deref() == folder => None,
            CommandKind::Suite(None) => home_of(command.folder.as_deref()?),
        };
        homes.insert(home.filter(|home| Some(home) != own_home.as_ref()));
    }
    let home = homes.pop_first()?;
    homes.is_empty().then_some(home)
}
