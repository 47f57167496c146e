//! The simple commands in a line of shell.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser};

const MAX_LINE_BYTES: usize = 256 * 1024;
const PATIENCE: Duration = Duration::from_millis(250);
/// What stands in these is text, even if a shell would run a part of it.
const QUOTING: [&str; 3] = ["string", "heredoc_body", "comment"];

pub struct Word {
    /// Its quotes have been removed.
    pub text: String,
    pub offset: usize,
}

/// A program and its arguments, without the assignments and redirections around them.
pub type SimpleCommand = Vec<Word>;

/// Gives `None` for a line that is malformed, too long or too slow to parse.
pub fn simple_commands(line: &str) -> Option<Vec<SimpleCommand>> {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()
        .filter(|()| line.len() <= MAX_LINE_BYTES)?;
    let began = Instant::now();
    let mut check_time = |_: &_| {
        if began.elapsed() > PATIENCE {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let options = ParseOptions::new().progress_callback(&mut check_time);
    let tree = parser.parse_with_options(
        &mut |at, _| line.as_bytes().get(at..).unwrap_or_default(),
        None,
        Some(options),
    )?;

    let (mut commands, mut pending) = (
        Vec::new(),
        vec![Some(tree.root_node()).filter(|root| !root.has_error())?],
    );
    while let Some(node) = pending.pop() {
        if node.kind() == "command" {
            commands.push(words(node, line));
        }
        pending.extend(
            node.named_children(&mut node.walk())
                .filter(|child| !QUOTING.contains(&child.kind())),
        );
    }
    Some(commands)
}

fn words(command: Node, line: &str) -> SimpleCommand {
    let word = |node: Node| {
        let typed = line.get(node.byte_range())?;
        let unquoted = shlex::split(typed)
            .filter(|parts| parts.len() == 1)
            .and_then(|mut parts| parts.pop());
        Some(Word {
            text: unquoted.unwrap_or_else(|| typed.to_owned()),
            offset: node.start_byte(),
        })
    };
    let mut cursor = command.walk();
    let arguments = command.children_by_field_name("argument", &mut cursor);
    command
        .child_by_field_name("name")
        .into_iter()
        .chain(arguments)
        .filter_map(word)
        .collect()
}
