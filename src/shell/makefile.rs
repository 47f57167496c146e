//! Reads a Makefile, to find the recipe lines that a goal would run.
//!
//! This never starts make, because even `make -n` runs `$(shell ...)` and the hook must not run the project's code.
//! It understands explicit rules, variables, conditionals and `include`. Anything else that needs expanding, such as
//! a function call, becomes a shell variable, which the rest of the hook treats as an unknown word.

use std::collections::{BTreeMap, BTreeSet};

use super::words::is_variable_name;

/// Limits the variables that one line may expand, because definitions can be circular or grow exponentially.
const MAX_EXPANSIONS: usize = 64;
const MAX_VALUE_BYTES: usize = 4096;
const MAX_INCLUDE_DEPTH: usize = 4;

/// One rule. Several targets can share it, and one target can have several rules.
#[derive(Default)]
struct Rule {
    prerequisites: Vec<String>,
    recipe: Vec<String>,
}

/// The state of one `ifeq ... endif` block.
#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Taken,
    NotYetTaken,
    AlreadyTaken,
}

#[derive(Default)]
pub struct Makefile {
    variables: BTreeMap<String, String>,
    /// Variables from make's command line, which win over the file's.
    overrides: BTreeMap<String, String>,
    rules: Vec<Rule>,
    /// Each target's rules, as indexes into `rules`.
    targets: BTreeMap<String, Vec<usize>>,
    first_target: Option<String>,
}

impl Makefile {
    /// Parses the named files in order. `read` returns a file's text, and is also called for each `include`.
    pub fn parse(
        names: &[&str],
        overrides: BTreeMap<String, String>,
        read: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Self {
        let mut makefile = Self {
            variables: BTreeMap::from([("MAKE".into(), "make".into())]),
            overrides,
            ..Self::default()
        };
        for name in names {
            makefile.include(name, read, 0);
        }
        makefile
    }

    /// The expanded recipe lines of `goals` and all their prerequisites. With no goals, make's default goal is used.
    pub fn recipe_lines(&self, goals: &[&str]) -> impl Iterator<Item = String> {
        let mut pending: Vec<String> = goals.iter().map(|&goal| goal.to_owned()).collect();
        if pending.is_empty() {
            let chosen = self.value(".DEFAULT_GOAL").map(|goal| self.expand(goal));
            pending.extend(chosen.or(self.first_target.clone()));
        }
        let mut seen = BTreeSet::new();
        let mut lines = Vec::new();
        while let Some(target) = pending.pop() {
            for &index in self.targets.get(&target).into_iter().flatten() {
                if seen.insert(index) {
                    let rule = &self.rules[index];
                    pending.extend(rule.prerequisites.iter().cloned());
                    lines.extend(&rule.recipe);
                }
            }
        }
        lines.into_iter().map(|line| {
            self.expand(line)
                .trim_start_matches(['@', '-', '+', ' ', '\t'])
                .to_owned()
        })
    }

    fn include(&mut self, name: &str, read: &mut dyn FnMut(&str) -> Option<String>, depth: usize) {
        let Some(text) = read(name) else { return };
        let text = text.replace("\\\n", " ");
        let mut lines = text.lines();
        let mut branches = Vec::new();
        let mut is_in_rule = false;
        while let Some(line) = lines.next() {
            let is_active = branches.iter().all(|&branch| branch == Branch::Taken);
            if is_in_rule && let Some(command) = line.strip_prefix('\t') {
                if is_active && let Some(rule) = self.rules.last_mut() {
                    rule.recipe.push(command.to_owned());
                }
                continue;
            }
            let line = line.split('#').next().unwrap_or_default().trim();
            match first_word(line) {
                ("", _) => {}
                ("ifdef" | "ifndef" | "ifeq" | "ifneq", _) => branches.push(self.branch(line)),
                ("else", condition) => {
                    if let Some(branch) = branches.last_mut() {
                        *branch = match branch {
                            Branch::NotYetTaken => self.branch(condition),
                            _ => Branch::AlreadyTaken,
                        };
                    }
                }
                ("endif", _) => drop(branches.pop()),
                ("define", name) => {
                    let body = lines.by_ref().take_while(|line| line.trim() != "endef");
                    let body = body.map(|line| line.trim_start_matches(['@', '\t', ' ']));
                    let value = body.collect::<Vec<_>>().join("\n");
                    if is_active {
                        self.assign(first_word(name).0, &value);
                    }
                }
                _ if !is_active => {}
                ("include" | "-include" | "sinclude", names) if depth < MAX_INCLUDE_DEPTH => {
                    is_in_rule = false;
                    for name in self.expand(names).split_whitespace() {
                        self.include(name, read, depth + 1);
                    }
                }
                ("export" | "override", rest) => is_in_rule = self.add_statement(rest),
                _ => is_in_rule = self.add_statement(line),
            }
        }
    }

    /// Evaluates a condition. An empty one is a plain `else`. A variable that the file does not set counts as empty.
    fn branch(&self, condition: &str) -> Branch {
        let (keyword, operands) = first_word(condition);
        let operand = |text: &str| {
            let value = self.expand(text.trim().trim_matches(['"', '\'']));
            if value.starts_with('$') {
                String::new()
            } else {
                value
            }
        };
        let are_equal = || {
            let pair = match operands
                .strip_prefix('(')
                .and_then(|rest| rest.strip_suffix(')'))
            {
                Some(inner) => split_outside_references(inner, &[',']).map(|(a, _, b)| (a, b)),
                None => operands.split_once(' '),
            };
            pair.is_some_and(|(left, right)| operand(left) == operand(right))
        };
        let is_defined = || self.value(operands).is_some_and(|value| !value.is_empty());
        let holds = match keyword {
            "ifdef" => is_defined(),
            "ifndef" => !is_defined(),
            "ifeq" => are_equal(),
            "ifneq" => !are_equal(),
            _ => true,
        };
        if holds {
            Branch::Taken
        } else {
            Branch::NotYetTaken
        }
    }

    /// Records an assignment or a rule. Returns whether it was a rule, so that recipe lines may follow.
    fn add_statement(&mut self, line: &str) -> bool {
        let Some((left, separator, right)) = split_outside_references(line, &[':', '=']) else {
            return false;
        };
        let right_of_colons = right.trim_start_matches(':');
        if separator == '=' {
            self.assign(left.trim(), right.trim());
        } else if let Some(value) = right_of_colons.strip_prefix('=') {
            let value = self.expand_for(left.trim(), value.trim(), &mut { MAX_EXPANSIONS });
            self.assign(left.trim(), &value);
        } else {
            self.add_rule(left, right_of_colons);
            return true;
        }
        false
    }

    /// Sets a variable. `name` still ends in the `?`, `+` or `!` of its operator.
    fn assign(&mut self, name: &str, value: &str) {
        let bare = name.trim_end_matches(['?', '+', '!', ' ', '\t']);
        let value = match (name.chars().last(), self.variables.get(bare)) {
            (Some('?'), Some(_)) => return,
            (Some('+'), Some(old)) => format!("{old} {value}"),
            (Some('!'), _) => format!("$(shell {value})"),
            _ => value.to_owned(),
        };
        if value.len() <= MAX_VALUE_BYTES {
            self.variables.insert(bare.to_owned(), value);
        }
    }

    fn add_rule(&mut self, targets: &str, rest: &str) {
        let (prerequisites, recipe) = match split_outside_references(rest, &[';', '=']) {
            Some((prerequisites, ';', command)) => (prerequisites, vec![command.to_owned()]),
            // `target: NAME = value` sets a variable, and is no rule for the target.
            Some(_) => return self.rules.push(Rule::default()),
            None => (rest, Vec::new()),
        };
        for target in self.expand(targets).split_whitespace() {
            if !target.starts_with('.') && !target.contains('%') {
                self.first_target.get_or_insert_with(|| target.to_owned());
            }
            let rules = self.targets.entry(target.to_owned()).or_default();
            rules.push(self.rules.len());
        }
        let prerequisites = self.expand(prerequisites);
        self.rules.push(Rule {
            prerequisites: prerequisites.split_whitespace().map(String::from).collect(),
            recipe,
        });
    }

    fn value(&self, name: &str) -> Option<&String> {
        self.overrides.get(name).or(self.variables.get(name))
    }

    fn expand(&self, text: &str) -> String {
        self.expand_for("unknown", text, &mut { MAX_EXPANSIONS })
    }

    /// Expands the value of the variable `owner`. A function call becomes `${owner}`, so that the name in
    /// `PYTHON = $(shell which python3)` can still tell which program it is.
    fn expand_for(&self, owner: &str, mut text: &str, expansions_left: &mut usize) -> String {
        let mut expanded = String::new();
        while let Some((before, reference)) = text.split_once('$') {
            expanded += before;
            let mut characters = reference.chars();
            let name;
            (name, text) = match characters.next() {
                Some('(' | '{') => split_outside_references(characters.as_str(), &[')', '}'])
                    .map_or(("", ""), |(name, _, rest)| (name, rest)),
                first => reference.split_at(first.map_or(0, char::len_utf8)),
            };
            match self.value(name) {
                _ if name == "$" => expanded.push('$'),
                Some(value) if *expansions_left > 0 => {
                    *expansions_left -= 1;
                    expanded += &self.expand_for(name, value, expansions_left);
                }
                _ if is_variable_name(name) => expanded += &format!("${{{name}}}"),
                _ => expanded += &format!("${{{owner}}}"),
            }
        }
        expanded + text
    }
}

fn first_word(line: &str) -> (&str, &str) {
    let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    (word, rest.trim())
}

/// Splits `text` at the first of `separators` that is not inside parentheses or braces.
fn split_outside_references<'a>(
    text: &'a str,
    separators: &[char],
) -> Option<(&'a str, char, &'a str)> {
    let mut depth = 0_usize;
    for (index, c) in text.char_indices() {
        match c {
            _ if depth == 0 && separators.contains(&c) => {
                return Some((&text[..index], c, &text[index + 1..]));
            }
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
