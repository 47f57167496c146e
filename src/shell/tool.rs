//! Describes the command line of one program in the catalogue.
//!
//! Lists of options and names are separated by spaces. A *phrase* is a sequence of operands, such as `nextest run`,
//! and phrases are separated by commas. In a phrase, `_` matches any one operand, and `.` is the empty phrase.

use super::words::is_assignment;

/// One entry of the catalogue.
#[derive(Clone, Copy)]
pub struct Tool {
    pub names: &'static str,
    /// Options that take the next word as their value. Only those that can precede a relevant operand need listing.
    pub valued: &'static str,
    /// Options whose value is the project's folder, or a file in it.
    pub folder: &'static str,
    /// Options and phrases, separated by commas, with which the program does not run tests to completion. An entry
    /// that starts with an option matches anywhere in the command, and any other entry is a phrase.
    pub unless: &'static str,
    /// If this is not empty, the program runs tests only when it is given one of these options.
    pub only_with: &'static str,
    /// Phrases with which it runs tests.
    pub suite: &'static str,
    /// Phrases that are followed by another command, such as the `exec` of `bundle exec`.
    pub launch: &'static str,
    /// Phrases that are followed by the name of a task or by a command, such as the `run` of `npm run`.
    pub task: &'static str,
    pub operands: Operands,
    /// Tasks that run tests although their names do not say so. `.` is the default task.
    pub test_tasks: &'static str,
}

/// What the operands are, if no phrase matches.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    Unknown,
    Targets,
    /// A script and its arguments, or after `-m` a module.
    Script,
    /// A script and its arguments, or after `-c` a line.
    Shell,
    /// It builds the targets that one of these options selects.
    Selected(&'static str),
    /// It runs its sessions, or those that one of these options selects.
    Sessions(&'static str),
    /// The program keeps running, and repeats a command whenever something changes or at intervals.
    Watched,
}

/// An entry for the programs in `names`, with nothing else known about them yet.
pub const fn tool(names: &'static str) -> Tool {
    Tool {
        names,
        valued: "",
        folder: "",
        unless: "",
        only_with: "",
        suite: "",
        launch: "",
        task: "",
        operands: Operands::Unknown,
        test_tasks: "",
    }
}

/// A program that does nothing but run tests.
pub const fn runner(names: &'static str) -> Tool {
    tool(names).suite(".")
}

/// A program whose operands are a command.
pub const fn launcher(names: &'static str) -> Tool {
    tool(names).launch(".")
}

/// A program whose operands are targets of the project.
pub const fn builder(names: &'static str) -> Tool {
    tool(names).operands(Operands::Targets)
}

macro_rules! setters {
    ($($field:ident: $kind:ty),*) => {
        $(pub const fn $field(mut self, value: $kind) -> Self {
            self.$field = value;
            self
        })*
    };
}

impl Tool {
    setters!(
        valued: &'static str,
        folder: &'static str,
        unless: &'static str,
        only_with: &'static str,
        suite: &'static str,
        launch: &'static str,
        task: &'static str,
        operands: Operands,
        test_tasks: &'static str
    );

    fn takes_value(&self, option: &str) -> bool {
        lists(self.valued, option) || lists(self.folder, option)
    }

    /// Skips the options and assignments at the start of `words`.
    pub fn after_options<'a>(&self, mut words: &'a [&'a str]) -> &'a [&'a str] {
        while let [word, rest @ ..] = words
            && (word.starts_with(['-', '+']) || is_assignment(word))
        {
            words = match rest {
                [_value, rest @ ..] if self.takes_value(word) => rest,
                _ => rest,
            };
        }
        words
    }

    /// The words that are not options, values of options, or assignments.
    pub fn all_operands<'a>(&self, mut words: &'a [&'a str]) -> Vec<&'a str> {
        let mut operands = Vec::new();
        while let [operand, rest @ ..] = self.after_options(words) {
            operands.push(*operand);
            words = rest;
        }
        operands
    }

    /// Finds the first of `phrases` with which `arguments` begin, and returns the words after it.
    pub fn after_phrase<'a>(
        &self,
        phrases: &str,
        arguments: &'a [&'a str],
    ) -> Option<&'a [&'a str]> {
        let after = |phrase: &str| {
            let mut words = self.after_options(arguments);
            for wanted in phrase.split_whitespace().filter(|&wanted| wanted != ".") {
                let (word, rest) = words.split_first()?;
                if wanted != "_" && wanted != *word {
                    return None;
                }
                words = self.after_options(rest);
            }
            Some(words)
        };
        phrases.split_terminator(',').find_map(after)
    }

    /// Whether `words` match an entry of `unless`.
    pub fn is_ruled_out_by<'a>(&self, words: &'a [&'a str]) -> bool {
        self.unless.split_terminator(',').any(|phrase| {
            if !phrase.trim_start().starts_with('-') {
                return self.after_phrase(phrase, words).is_some();
            }
            let wanted: Vec<&str> = phrase.split_whitespace().collect();
            let is_on = |(word, wanted): (&&str, &&str)| word.trim_end_matches("=true") == *wanted;
            words
                .windows(wanted.len())
                .any(|run| run.iter().zip(&wanted).all(is_on))
        })
    }
}

/// Whether the space-separated `list` contains `word`.
pub fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The values of these options, in each of the forms `-C dir`, `-Cdir` and `--dir=dir`.
pub fn values_of<'a>(options: &str, words: &[&'a str]) -> Vec<&'a str> {
    let mut values = Vec::new();
    for (index, word) in words.iter().enumerate() {
        for option in options.split_whitespace() {
            let value = match word.strip_prefix(option) {
                Some("") => words.get(index + 1).copied(),
                Some(attached) if option.len() == 2 => Some(attached.trim_start_matches('=')),
                Some(attached) => attached.strip_prefix('='),
                None => None,
            };
            values.extend(value);
        }
    }
    values
}
