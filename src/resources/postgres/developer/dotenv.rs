//! Parses a `.env` file.
//!
//! Every framework has its own dialect, and real files contain lines that a strict parser rejects, such as an unquoted
//! value with spaces. So this parser never fails: it skips a line that it cannot read.

use crate::shell::words::is_variable_name;

pub struct Entry {
    pub name: String,
    pub value: String,
    /// Whether the value was in single quotes, so that `${NAME}` in it is plain text.
    pub is_literal: bool,
}

/// Returns the file's assignments, in order.
pub fn parse(text: &str) -> Vec<Entry> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut entries = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let Some((name, value_start)) = assignment(line) else {
            rest = &rest[line.len()..];
            continue;
        };
        let (value, length) =
            quoted(&rest[value_start..]).unwrap_or_else(|| unquoted(&line[value_start..]));
        entries.push(Entry {
            name: name.into(),
            value,
            is_literal: line[value_start..].starts_with('\''),
        });
        rest = &rest[value_start + length..];
    }
    entries
}

/// If the line assigns to a variable, returns its name and the offset at which its value starts.
fn assignment(line: &str) -> Option<(&str, usize)> {
    let (left, right) = line.split_once('=')?;
    let name = match left.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] => name,
        _ => return None,
    };
    let value = right.trim_start_matches([' ', '\t']);
    is_variable_name(name).then_some((name, line.len() - value.len()))
}

/// Reads a value in quotes, which may span lines. Returns it with the length that it takes up to the end of its line.
///
/// The result is `None` if anything but a comment follows the closing quote. The opening quote was then probably never
/// closed, and must not swallow the following lines.
fn quoted(text: &str) -> Option<(String, usize)> {
    let mut characters = text.char_indices();
    let (_, quote) = characters
        .next()
        .filter(|(_, first)| "\"'`".contains(*first))?;
    let mut value = String::new();
    while let Some((index, character)) = characters.next() {
        if character == quote {
            let rest_of_line = text[index + 1..].lines().next().unwrap_or_default();
            let is_end = rest_of_line.trim().is_empty() || rest_of_line.trim().starts_with('#');
            return is_end.then_some((value, index + 1 + rest_of_line.len()));
        }
        let is_escape =
            quote == '"' && character == '\\' && text[index + 1..].starts_with(['"', '\\']);
        value.push(if is_escape {
            characters.next()?.1
        } else {
            character
        });
    }
    None
}

/// Reads the rest of a line, without its comment. Returns the value and the length of that rest.
fn unquoted(line: &str) -> (String, usize) {
    let starts_comment =
        |&(index, _): &(usize, &str)| index == 0 || line[..index].ends_with([' ', '\t']);
    let end = line
        .match_indices('#')
        .find(starts_comment)
        .map_or(line.len(), |(index, _)| index);
    (line[..end].trim().into(), line.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        let entries = parse(text).into_iter();
        entries
            .map(|entry| format!("{}={}", entry.name, entry.value))
            .collect()
    }

    #[test]
    fn the_usual_forms_are_read() {
        let text = "# note\r\nexport A = 1 # one\r\nB=\"x \\\" y\" # two\r\nC='$D#'\rD=p#q\nE=\nF=\"a\nG=b\"\nH=é";
        assert_eq!(
            pairs(text),
            ["A=1", "B=x \" y", "C=$D#", "D=p#q", "E=", "F=a\nG=b", "H=é"]
        );
    }

    #[test]
    fn a_line_that_cannot_be_read_hides_no_other() {
        let text = "NAME=Full Stack Project\nwhat is this\nA=\"never closed\n1X=2\n=3\nB=\"ok\"\n";
        assert_eq!(
            pairs(text),
            ["NAME=Full Stack Project", "A=\"never closed", "B=ok"]
        );
    }
}
