//! Reading TOML as people write it, with the line of whatever is wrong.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong, and on which line.
#[derive(Debug)]
pub struct Flaw {
    pub line: usize,
    pub problem: String,
}

/// One key of a table, with its value.
pub struct Assignment<'a> {
    source: &'a str,
    /// The key as it was typed.
    pub name: &'a str,
    pub line: usize,
    value: &'a DeValue<'a>,
}

fn line_at(source: &str, offset: usize) -> usize {
    let before = &source.as_bytes()[..offset.min(source.len())];
    before.iter().filter(|&&byte| byte == b'\n').count() + 1
}

pub fn parse(source: &str) -> Result<Spanned<DeTable<'_>>, Flaw> {
    DeTable::parse(source).map_err(|error| {
        let line = line_at(source, error.span().map_or(0, |span| span.start));
        let text = source.lines().nth(line - 1).unwrap_or_default();
        let problem = match text.split_once('=') {
            Some((key, _)) => format!("{:.40}: {}", key.trim(), error.message()),
            None => error.message().into(),
        };
        Flaw { line, problem }
    })
}

/// The assignments of a table, in the order of the file.
pub fn assignments<'a>(source: &'a str, table: &'a DeTable<'a>) -> Vec<Assignment<'a>> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let assignment = |(key, value): (&'a Spanned<_>, &'a Spanned<DeValue>)| Assignment {
        source,
        name: AsRef::<str>::as_ref(key.get_ref()),
        line: line_at(source, key.span().start),
        value: value.get_ref(),
    };
    entries.into_iter().map(assignment).collect()
}

impl<'a> Assignment<'a> {
    /// The key, whatever its letter case, and with `-` for `_`.
    pub fn key(&self) -> String {
        self.name.trim().to_lowercase().replace('_', "-")
    }

    pub fn flaw(&self, why: impl std::fmt::Display) -> Flaw {
        Flaw {
            line: self.line,
            problem: format!("{:.40}: {why}", self.name),
        }
    }

    pub fn text(&self) -> Result<String, Flaw> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(switch) => Ok(switch.to_string()),
            _ => Err(self.flaw("write one value here")),
        }
    }

    /// Gives `None` unless the value is a list of strings.
    pub fn strings(&self) -> Option<Vec<&'a str>> {
        self.value
            .as_array()?
            .iter()
            .map(|item| item.get_ref().as_str())
            .collect()
    }

    /// Each command as its words.
    pub fn commands(&self) -> Result<Vec<Vec<String>>, Flaw> {
        let words = |line: &str| shlex::split(line).filter(|words| !words.is_empty());
        let commands = self
            .strings()
            .and_then(|lines| lines.into_iter().map(words).collect());
        commands.ok_or_else(|| self.flaw(r#"write a list of commands, such as ["./e2e.sh"]"#))
    }

    /// `example` shows a table of the kind that belongs here.
    pub fn table(&self, example: &str) -> Result<Vec<Assignment<'a>>, Flaw> {
        match self.value.as_table() {
            Some(table) => Ok(assignments(self.source, table)),
            None => Err(self.flaw(format!("write a table, such as {example}"))),
        }
    }
}
