//! Looks one command up in the catalogue to find out what it does. A *launcher* is a program that starts another
//! command, such as `env`, `npx` or `uv run`.

use super::catalogue::{ONLY_LOOKING, WATCHING};
use super::names::Effect;
use super::tool::{Operands, Tool, lists, values_of};
use super::{catalogue, names};

/// Limits the chain of launchers. Real commands have far fewer.
const MAX_LAUNCHERS: usize = 16;

/// What a command does, judged by its words alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning<'a> {
    /// It runs tests and then ends.
    Suite,
    /// It is a server if it is started in the background, and a suite otherwise.
    SuiteOrServer,
    /// It is one of the project's scripts or targets, and its name does not suggest tests. It may prepare for a
    /// suite.
    Chore,
    /// It watches or serves, and does not end by itself.
    Stays,
    /// It passes this line to a shell, as `bash -c` does.
    Line(&'a str),
    Other,
}

/// The result of following a command through its launchers.
pub struct Interpretation<'a> {
    pub meaning: Meaning<'a>,
    /// The whole command, followed by the command that each launcher in it starts.
    pub commands: Vec<&'a [&'a str]>,
    /// The project's folder or a file in it, if the command names one, as `make -C api` does.
    pub place: Option<&'a str>,
    /// The name of the task or package script that the command runs.
    pub task: Option<&'a str>,
}

enum NextStep<'a> {
    Launches(&'a [&'a str]),
    Means(Meaning<'a>),
}

impl<'a> Interpretation<'a> {
    pub fn of(mut words: &'a [&'a str]) -> Self {
        let mut reading = Self {
            meaning: Meaning::Other,
            commands: Vec::new(),
            place: None,
            task: None,
        };
        while !words.is_empty() && reading.commands.len() < MAX_LAUNCHERS {
            reading.commands.push(words);
            match reading.step(words) {
                NextStep::Launches(command) => words = command,
                NextStep::Means(meaning) => {
                    reading.meaning = meaning;
                    break;
                }
            }
        }
        reading
    }

    fn step(&mut self, words: &'a [&'a str]) -> NextStep<'a> {
        let Some(tool) = catalogue::find(words[0]) else {
            return NextStep::Means(if is_script(words[0]) {
                self.script(words)
            } else {
                Meaning::Other
            });
        };
        let arguments = &words[1..];
        let step = self.step_of_tool(tool, arguments);
        let own_words = match step {
            NextStep::Launches(command) => &arguments[..arguments.len() - command.len()],
            NextStep::Means(_) => arguments,
        };
        let before_dashes = own_words
            .split(|word| *word == "--")
            .next()
            .unwrap_or_default();
        self.place = values_of(tool.folder, before_dashes).pop().or(self.place);
        if tool.is_ruled_out_by(own_words) {
            let stays = own_words.iter().any(|word| lists("watch dev -w -f", word));
            return NextStep::Means(if stays {
                Meaning::Stays
            } else {
                Meaning::Other
            });
        }
        step
    }

    fn step_of_tool(&mut self, tool: &Tool, arguments: &'a [&'a str]) -> NextStep<'a> {
        let operands = tool.after_options(arguments);
        let options = &arguments[..arguments.len() - operands.len()];
        let deciding_words = if tool.operands == Operands::Script {
            options
        } else {
            arguments
        };
        let may_test = tool.only_with.is_empty()
            || deciding_words
                .iter()
                .any(|word| lists(tool.only_with, word));
        if may_test && let Some(rest) = tool.after_phrase(tool.suite, arguments) {
            self.place = rest
                .first()
                .copied()
                .filter(|path| is_outside(path))
                .or(self.place);
            if lists("npm pnpm", tool.names) {
                self.task = Some("test");
            }
            return NextStep::Means(Meaning::Suite);
        }
        if let Some(command) = tool.after_phrase(tool.launch, arguments) {
            return NextStep::Launches(command);
        }
        if let Some(command @ [name, ..]) = tool.after_phrase(tool.task, arguments) {
            self.task = Some(name);
            let is_file = name.contains('/')
                || [".py", ".js", ".ts", ".sh"]
                    .iter()
                    .any(|end| name.ends_with(end));
            return match catalogue::find(name) {
                Some(_) if *name != "coverage" || command.len() > 1 => NextStep::Launches(command),
                _ if is_file => self.interpreted(command),
                _ => NextStep::Means(of_tasks(tool, &[name])),
            };
        }
        let has_line = options
            .iter()
            .any(|option| !option.starts_with("--") && option.ends_with('c'));
        match (tool.operands, operands) {
            (Operands::Targets, _) => {
                NextStep::Means(of_tasks(tool, &tool.all_operands(arguments)))
            }
            (Operands::Selected(selectors), _) => match &selected(selectors, arguments)[..] {
                [] => NextStep::Means(Meaning::Other),
                targets => NextStep::Means(of_tasks(tool, targets)),
            },
            (Operands::Sessions(selectors), _) => {
                let effects = selected(selectors, arguments)
                    .into_iter()
                    .map(names::of_session);
                NextStep::Means(effects.max().unwrap_or(Effect::Tests).into())
            }
            (Operands::Watched, _) => NextStep::Means(Meaning::Stays),
            (Operands::Shell, [line, ..]) if has_line => NextStep::Means(Meaning::Line(line)),
            (Operands::Shell, [script, ..]) if catalogue::find(script).is_none() => {
                self.commands.push(operands);
                NextStep::Means(self.script(operands))
            }
            (Operands::Script | Operands::Shell, [_, ..]) => self.interpreted(operands),
            _ => NextStep::Means(Meaning::Other),
        }
    }

    /// Classifies what an interpreter runs, which is either a module or program in the catalogue, or a script.
    fn interpreted(&mut self, command: &'a [&'a str]) -> NextStep<'a> {
        if catalogue::find(command[0]).is_some() {
            return NextStep::Launches(command);
        }
        self.commands.push(command);
        let is_module = !command[0].contains(['/', '.']);
        NextStep::Means(if is_module {
            Meaning::Other
        } else {
            self.script(command)
        })
    }

    fn script(&mut self, words: &'a [&'a str]) -> Meaning<'a> {
        if is_outside(words[0]) {
            self.place = Some(words[0]);
        }
        names::of_script(words[0], words.get(1).copied()).into()
    }
}

impl From<Effect> for Meaning<'_> {
    fn from(effect: Effect) -> Self {
        match effect {
            Effect::Other => Self::Chore,
            Effect::TestsOrServes => Self::SuiteOrServer,
            Effect::Tests => Self::Suite,
            Effect::Stays => Self::Stays,
        }
    }
}

/// Returns the meaning that an option such as `--watch` or `--help` gives to any command, if one is present.
pub fn by_options(words: &[&str]) -> Option<Meaning<'static>> {
    let has = |list| {
        words
            .iter()
            .any(|word| lists(list, word.trim_end_matches("=true")))
    };
    let watch_is_off = words
        .windows(2)
        .any(|pair| pair[0].starts_with("--watch") && pair[1] == "false");
    if has(WATCHING) && !watch_is_off {
        Some(Meaning::Stays)
    } else {
        has(ONLY_LOOKING).then_some(Meaning::Other)
    }
}

/// Whether `program` is a path to one of the project's own files, rather than to an installed program.
fn is_script(program: &str) -> bool {
    let is_installed = ["/usr/", "/bin/", "/opt/"]
        .iter()
        .any(|folder| program.starts_with(folder))
        || ["node_modules/", "venv/", "vendor/"]
            .iter()
            .any(|folder| program.contains(folder));
    program.contains('/') && !is_installed
}

fn is_outside(path: &str) -> bool {
    ["/", "../", "~/"]
        .iter()
        .any(|start| path.starts_with(start))
}

fn of_tasks(tool: &Tool, tasks: &[&str]) -> Meaning<'static> {
    let effect = |task: &&str| {
        // Gradle names a task of a subproject `:app:check`.
        let name = match task.rsplit_once(':') {
            Some((_, last_part)) if task.starts_with(':') => last_part,
            _ => task,
        };
        let is_known = lists(tool.test_tasks, name);
        if is_known {
            Effect::Tests
        } else {
            names::of_task(task)
        }
    };
    let tasks = if tasks.is_empty() { &["."] } else { tasks };
    tasks
        .iter()
        .map(effect)
        .max()
        .unwrap_or(Effect::Other)
        .into()
}

fn selected<'a>(selectors: &str, arguments: &[&'a str]) -> Vec<&'a str> {
    let own_words = arguments
        .split(|word| *word == "--")
        .next()
        .unwrap_or_default();
    let mut selected: Vec<&str> = values_of(selectors, own_words)
        .iter()
        .flat_map(|value| value.split(','))
        .collect();
    // `nox -s lint tests` gives one option several values.
    let after_selector = own_words
        .iter()
        .skip_while(|word| !lists(selectors, word))
        .skip(1);
    selected.extend(after_selector.take_while(|word| !word.starts_with('-')));
    selected
}
