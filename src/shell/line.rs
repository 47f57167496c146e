//! Parses a line of shell into its commands and its top-level pipelines.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

const MAX_LINE_BYTES: usize = 256 * 1024;
/// Limits nesting. A word contains the text of everything nested in it, so the work grows with the depth.
const MAX_DEPTH: usize = 200;
/// Nodes that tree-sitter groups differently from a shell. Only the order of their children is used.
const CHAINS: [&str; 5] = [
    "program",
    "list",
    "pipeline",
    "redirected_statement",
    "negated_command",
];
/// Nodes whose `cd` does not affect the commands after them.
const SCOPES: [&str; 4] = [
    "subshell",
    "command_substitution",
    "process_substitution",
    "function_definition",
];

pub struct Word {
    /// The word without its quotes.
    pub text: String,
    pub offset: usize,
}

/// A program and its arguments, without the assignments and redirections around them.
pub struct SimpleCommand {
    pub words: Vec<Word>,
    /// The offset at which the innermost subshell around the command ends.
    pub scope_end: usize,
}

/// The operator after a pipeline: `;` or a newline, `&&`, `||`, or `&`.
#[derive(Clone, Copy, PartialEq)]
pub enum Joint {
    Then,
    And,
    Or,
    Background,
}

/// A pipeline that is not nested in another construct, and the operator that follows it.
pub struct Pipeline {
    pub range: Range<usize>,
    pub after: Joint,
}

/// A place where the line defines a variable or a function that later commands can see.
pub struct Definition {
    pub offset: usize,
    pub is_exported: bool,
}

/// The facts about a line that are needed to classify and rewrite it.
#[derive(Default)]
pub struct ParsedLine {
    pub commands: Vec<SimpleCommand>,
    pub pipelines: Vec<Pipeline>,
    pub functions: Vec<String>,
    pub definitions: Vec<Definition>,
    /// The offset of every `&`, at any depth.
    pub backgrounds: Vec<usize>,
    pub has_here_document: bool,
    /// Whether the line sets `PATH` without keeping its old value.
    pub replaces_path: bool,
}

impl ParsedLine {
    /// The index of the pipeline in which `offset` lies.
    pub fn pipeline_at(&self, offset: usize) -> usize {
        self.pipelines
            .partition_point(|pipeline| pipeline.range.start <= offset)
            .saturating_sub(1)
    }

    /// Whether an `&` directly follows the pipeline at `offset`. In `a && b &`, this is true only of `b`.
    pub fn is_left_running(&self, offset: usize) -> bool {
        let pipeline = self.pipelines.get(self.pipeline_at(offset));
        pipeline.is_some_and(|pipeline| pipeline.after == Joint::Background)
    }

    /// Whether the shell continues without waiting for the command at `offset`. In `a && b &`, this is true of both.
    pub fn is_in_background(&self, offset: usize) -> bool {
        let mut rest = self.pipelines.iter().skip(self.pipeline_at(offset));
        let end = rest.find(|pipeline| matches!(pipeline.after, Joint::Then | Joint::Background));
        end.is_some_and(|pipeline| pipeline.after == Joint::Background)
    }

    /// Parses a line. Returns `None` if it is malformed, too long or too deeply nested, or if a shell might read it
    /// differently from the parser.
    pub fn of(line: &str) -> Option<Self> {
        Self::of_tree(&syntax_tree(line)?, line)
    }

    /// Like [`Self::of`], for a line whose syntax tree the caller has already.
    pub(super) fn of_tree(tree: &Tree, line: &str) -> Option<Self> {
        let root = tree.root_node();
        let mut parsed = Self::default();
        parsed.visit(root, line, line.len(), 0)?;
        parsed
            .commands
            .sort_by_key(|command| command.words[0].offset);
        parsed.note_pipelines(root, &mut true);
        Some(parsed)
    }

    fn visit(&mut self, node: Node, line: &str, scope_end: usize, depth: usize) -> Option<()> {
        let text = |node: Node| line.get(node.byte_range());
        let name = || text(node.child_by_field_name("name")?);
        match node.kind() {
            _ if depth > MAX_DEPTH => return None,
            "heredoc_body" | "comment" => return Some(()),
            "command" => self.note_command(node, line, scope_end),
            "function_definition" => {
                self.functions.push(name()?.to_owned());
                self.definitions.push(Definition {
                    offset: node.start_byte(),
                    is_exported: false,
                });
            }
            "variable_assignment" if name()? == "PATH" => {
                self.replaces_path |= !text(node)?[4..].contains("PATH")
            }
            "heredoc_redirect" => {
                self.has_here_document = true;
                if !is_ended_as_in_a_shell(node, line) {
                    return None;
                }
            }
            "&" => self.backgrounds.push(node.start_byte()),
            _ => {}
        }
        let scope_end = if SCOPES.contains(&node.kind()) {
            node.end_byte()
        } else {
            scope_end
        };
        for child in node.children(&mut node.walk()) {
            let is_lasting = match child.kind() {
                "variable_assignment" => !["command", "declaration_command"].contains(&node.kind()),
                kind => ["declaration_command", "unset_command", "for_statement"].contains(&kind),
            };
            if is_lasting {
                self.definitions.push(Definition {
                    offset: child.start_byte(),
                    is_exported: text(child)?.starts_with("export "),
                });
            }
            self.visit(child, line, scope_end, depth + 1)?;
        }
        Some(())
    }

    fn note_command(&mut self, command: Node, line: &str, scope_end: usize) {
        let word = |node: Node| {
            let typed = line.get(node.byte_range())?;
            let text = match shlex::split(typed) {
                Some(mut parts) if parts.len() == 1 => parts.remove(0),
                _ => typed.to_owned(),
            };
            Some(Word {
                text,
                offset: node.start_byte(),
            })
        };
        let mut cursor = command.walk();
        let arguments = command.children_by_field_name("argument", &mut cursor);
        let name = command.child_by_field_name("name");
        let words: Vec<Word> = name.into_iter().chain(arguments).filter_map(word).collect();
        if !words.is_empty() {
            self.commands.push(SimpleCommand { words, scope_end });
        }
    }

    fn note_pipelines(&mut self, chain: Node, is_at_start: &mut bool) {
        for part in chain.children(&mut chain.walk()) {
            let joint = match part.kind() {
                ";" => Some(Joint::Then),
                "&&" => Some(Joint::And),
                "||" => Some(Joint::Or),
                "&" => Some(Joint::Background),
                _ => None,
            };
            *is_at_start |= joint.is_some() || chain.kind() == "program";
            match (joint, self.pipelines.last_mut()) {
                (Some(joint), Some(last)) => last.after = joint,
                _ if part.kind() == "comment" => {}
                _ if CHAINS.contains(&part.kind()) => self.note_pipelines(part, is_at_start),
                (_, Some(last)) if !*is_at_start => last.range.end = part.end_byte(),
                _ => {
                    self.pipelines.push(Pipeline {
                        range: part.byte_range(),
                        after: Joint::Then,
                    });
                    *is_at_start = false;
                }
            }
        }
    }
}

/// Parses shell code. Returns `None` if the code is too long or has a syntax error.
pub(super) fn syntax_tree(line: &str) -> Option<Tree> {
    if line.len() > MAX_LINE_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()?;
    parser
        .parse(line, None)
        .filter(|tree| !tree.root_node().has_error())
}

/// Whether a shell would end the here-document where the parser did. A shell needs the delimiter alone on its line,
/// but the parser also accepts a line that merely contains it.
fn is_ended_as_in_a_shell(redirect: Node, line: &str) -> bool {
    let mut cursor = redirect.walk();
    let Some(end) = redirect
        .children(&mut cursor)
        .find(|child| child.kind() == "heredoc_end")
    else {
        return false;
    };
    let (Some(before), Some(after)) = (line.get(..end.start_byte()), line.get(end.end_byte()..))
    else {
        return false;
    };
    let strips_tabs = redirect
        .children(&mut redirect.walk())
        .any(|child| child.kind() == "<<-");
    let before = if strips_tabs {
        before.trim_end_matches('\t')
    } else {
        before
    };
    before.ends_with('\n') && (after.is_empty() || after.starts_with('\n'))
}
