//! Finds the commands that a shell script runs when it is given certain arguments.
//!
//! Many scripts do several jobs, so `./dev.sh lint` must not count as a suite just because `./dev.sh test` is one.
//! A function therefore counts only if it is called, and a branch only if the arguments select it. A condition on
//! any other variable is judged as if that variable were not set.

use std::collections::BTreeMap;

use tree_sitter::Node;

use super::line::{ParsedLine, SimpleCommand, Word, syntax_tree};
use super::walk::after_shell_words;

/// Limits the recursion, which function calls can make deeper than the syntax tree.
const MAX_DEPTH: usize = 200;
/// Limits the syntax nodes that are visited, because a function is followed again at each call.
const MAX_STEPS: usize = 10_000;
const MAX_WORDS: usize = 64;
const MAX_VALUE_BYTES: usize = 1024;

/// Parses a script, and keeps only the commands that it would run, with simple variables expanded.
pub fn parse(text: &str, arguments: &[&str]) -> Option<ParsedLine> {
    let tree = syntax_tree(text)?;
    let mut parsed = ParsedLine::of_tree(&tree, text)?;
    let mut trace = Trace {
        text,
        arguments: arguments.iter().map(|&text| text.to_owned()).collect(),
        steps_left: MAX_STEPS,
        commands: parsed
            .commands
            .drain(..)
            .map(|command| (command.words[0].offset, command))
            .collect(),
        functions: BTreeMap::new(),
        variables: BTreeMap::new(),
        reached: Vec::new(),
    };
    trace.visit(tree.root_node(), 0);
    parsed.commands = trace.reached;
    parsed
        .commands
        .sort_by_key(|command| command.words[0].offset);
    Some(parsed)
}

/// Follows a script from its first line.
struct Trace<'a> {
    text: &'a str,
    /// The arguments of the script, or of the function that is being followed.
    arguments: Vec<String>,
    steps_left: usize,
    /// All of the script's commands, by the offset of their first word.
    commands: BTreeMap<usize, SimpleCommand>,
    /// The body of each function that has been defined so far.
    functions: BTreeMap<&'a str, Node<'a>>,
    variables: BTreeMap<&'a str, String>,
    reached: Vec<SimpleCommand>,
}

impl<'a> Trace<'a> {
    fn text_of(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name)
            .map_or("", |field| self.text_of(field))
    }

    fn visit(&mut self, node: Node<'a>, depth: usize) {
        if depth > MAX_DEPTH || self.steps_left == 0 {
            return;
        }
        self.steps_left -= 1;
        let mut children: Vec<Node> = node.children(&mut node.walk()).collect();
        match node.kind() {
            "function_definition" => {
                let name = self.field(node, "name");
                let body = node.child_by_field_name("body");
                return self.functions.extend(body.map(|body| (name, body)));
            }
            "variable_assignment" => {
                let value = self.expand(&unquoted(self.field(node, "value")));
                let name = self.field(node, "name");
                // The output of a command is unknown, and the variable's name may say more, as `$PYTHON` does.
                if value.contains(['(', '`']) {
                    self.variables.remove(name);
                } else {
                    self.variables.insert(name, value);
                }
            }
            "command" => drop(self.run(node, depth)),
            "case_statement" => children = Vec::from_iter(self.chosen_item(node, &children)),
            "if_statement" => children = self.chosen_branches(&children),
            "list" => {
                if let [left, operator, ..] = children[..]
                    && self.outcome(left) == Some(operator.kind() == "||")
                {
                    children.truncate(1);
                }
            }
            _ => {}
        }
        for child in children {
            self.visit(child, depth + 1);
        }
    }

    /// Records that a command runs, and follows it if it calls one of the script's functions.
    fn run(&mut self, node: Node, depth: usize) -> Option<()> {
        let command = self
            .commands
            .get(&node.child_by_field_name("name")?.start_byte())?;
        let scope_end = command.scope_end;
        let words = command.words.iter().flat_map(|word| self.expand_word(word));
        let words: Vec<Word> = words.take(MAX_WORDS).collect();
        let texts: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let (&program, arguments) = after_shell_words(&texts).split_first()?;
        if let Some(&body) = self.functions.get(program) {
            let own = arguments.iter().map(|&text| text.to_owned()).collect();
            let callers = std::mem::replace(&mut self.arguments, own);
            self.visit(body, depth + 1);
            self.arguments = callers;
        } else if program == "shift" && !self.arguments.is_empty() {
            self.arguments.remove(0);
        } else {
            self.reached.push(SimpleCommand { words, scope_end });
        }
        Some(())
    }

    fn expand_word(&self, word: &Word) -> Vec<Word> {
        let is_all_arguments = ["$@", "$*", "${@"]
            .iter()
            .any(|start| word.text.starts_with(start));
        let texts: Vec<String> = if is_all_arguments {
            self.arguments.clone()
        } else if word.text.starts_with('$') {
            self.expand(&word.text)
                .split_whitespace()
                .map(String::from)
                .collect()
        } else {
            vec![self.expand(&word.text)]
        };
        let offset = word.offset;
        texts
            .into_iter()
            .map(|text| Word { text, offset })
            .collect()
    }

    /// Expands `$NAME`, `${NAME}` and `${NAME:-default}`. A variable whose value is unknown stays as it is written.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (reference, rest) = braced.unwrap_or_else(|| {
                let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                part.split_at(end.unwrap_or(part.len()))
            });
            let (name, default) = match reference.split_once('-') {
                Some((name, default)) => (name.trim_end_matches(':'), Some(default)),
                None => (reference, None),
            };
            let value = match name.parse::<usize>() {
                Ok(position @ 1..) => self.arguments.get(position - 1),
                _ => self.variables.get(name),
            };
            match value
                .map(String::as_str)
                .or(default)
                .filter(|value| value.len() <= MAX_VALUE_BYTES)
            {
                Some(value) => expanded.extend([value, rest]),
                None => expanded.extend(["$", part]),
            }
        }
        expanded
    }

    /// The first item of a `case` whose pattern is the subject's value, one of the arguments, or `*`.
    fn chosen_item(&self, case: Node, children: &[Node<'a>]) -> Option<Node<'a>> {
        let subject = self.expand(&unquoted(self.field(case, "value")));
        let matches = |pattern: Node| {
            let pattern = unquoted(self.text_of(pattern));
            pattern == "*" || pattern == subject || self.arguments.contains(&pattern)
        };
        let mut items = children.iter().filter(|child| child.kind() == "case_item");
        items
            .find(|item| {
                item.children_by_field_name("value", &mut item.walk())
                    .any(matches)
            })
            .copied()
    }

    /// The conditions of an `if`, and each of its branches that may run.
    fn chosen_branches(&self, children: &[Node<'a>]) -> Vec<Node<'a>> {
        let mut chosen = Vec::new();
        let mut outcome = None;
        let mut is_in_body = false;
        for &child in children {
            match child.kind() {
                "elif_clause" | "else_clause" if outcome == Some(true) => break,
                "elif_clause" => {
                    let parts: Vec<Node> = child.children(&mut child.walk()).collect();
                    chosen.extend(self.chosen_branches(&parts));
                    outcome = parts.get(1).and_then(|&condition| self.outcome(condition));
                }
                "else_clause" => chosen.push(child),
                "then" => is_in_body = true,
                _ if !child.is_named() => {}
                _ if !is_in_body => {
                    outcome = self.outcome(child);
                    chosen.push(child);
                }
                _ if outcome != Some(false) => chosen.push(child),
                _ => {}
            }
        }
        chosen
    }

    /// Whether a condition on a variable holds. Returns `None` for any other command, which could go either way.
    fn outcome(&self, condition: Node) -> Option<bool> {
        if condition.kind() == "list" {
            let first = self.outcome(condition.child(0)?)?;
            // `false && x` and `true || x` are decided by their first part.
            return if first == (condition.child(1)?.kind() == "||") {
                Some(first)
            } else {
                self.outcome(condition.child(2)?)
            };
        }
        let text = self.text_of(condition);
        if !text.contains('$') {
            return None;
        }
        let words: Vec<String> = shlex::split(text)?
            .iter()
            .map(|word| self.expand(word))
            .collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let is_set = |value: &str| !value.is_empty() && !value.starts_with('$');
        match words[..] {
            ["[" | "[[" | "test", "-z", value, ..] => Some(!is_set(value)),
            ["[" | "[[" | "test", "-n", value, ..] | ["[" | "[[", value, _] => Some(is_set(value)),
            ["[" | "[[" | "test", left, "=" | "==" | "-eq", right, ..] => Some(left == right),
            ["[" | "[[" | "test", left, "!=" | "-ne", right, ..] => Some(left != right),
            [flag @ ("true" | "false")] => Some(flag == "true"),
            _ => None,
        }
    }
}

fn unquoted(text: &str) -> String {
    text.replace(['"', '\''], "")
}
