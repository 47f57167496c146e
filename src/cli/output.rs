//! Printing. runlock's own messages go to stderr, and a subcommand's result goes to stdout.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::os::fd::AsFd;
use std::time::Duration;

use unicode_width::UnicodeWidthChar;

use crate::environment::variable;
use crate::error::Result;
use crate::settings::Verbosity;
use crate::sys::{poll, terminal};
use crate::text;
use crate::text::secrets;

/// How long to wait for a blocked stderr before dropping a message. A keeper that blocked on a message could not stop
/// its run.
const PATIENCE: Duration = Duration::from_secs(1);

const WIDEST_CELL: usize = 60;

impl Verbosity {
    pub fn say(self, message: impl Display) {
        if self >= Self::Normal {
            error(&message);
        }
    }

    pub fn trace(self, message: impl FnOnce() -> String) {
        if self == Self::Verbose {
            error(&message());
        }
    }
}

/// Prints a message on stderr, whatever the verbosity.
pub fn error(message: &impl Display) {
    write_stderr(&format!("{}\n", line(message)));
}

/// Formats a message as runlock prints it, without the final newline.
pub fn line(message: &impl Display) -> String {
    format!("runlock: {}", plain(&message.to_string()))
}

pub fn write_stderr(text: &str) {
    if !poll::is_clogged(stderr().as_fd(), PATIENCE) {
        let _ = stderr().write_all(text.as_bytes());
    }
}

/// Returns the width of a live line, which is a line that is redrawn in place. It leaves space for the `^C` that the
/// terminal echoes.
pub fn live_columns() -> usize {
    crate::sys::terminal::size(stderr())
        .columns
        .saturating_sub(3)
}

pub fn draw_live_line(text: &str) {
    let line = fit(text, live_columns());
    match variable("NO_COLOR") {
        Some(_) => write_stderr(&format!("\r{line}\x1b[K")),
        None => write_stderr(&format!("\r\x1b[2m{line}\x1b[0m\x1b[K")),
    }
}

pub fn erase_live_line() {
    write_stderr("\r\x1b[K");
}

/// Prints a subcommand's result on stdout.
pub fn answer(text: &str) -> Result<()> {
    Ok(terminal::print(text)?)
}

/// Masks passwords and escapes control characters, so that text from another user is safe to show.
pub fn plain(text: &str) -> String {
    let mut plain = String::new();
    for c in secrets::mask_passwords(text).chars() {
        if text::is_disruptive(c) {
            plain.extend(c.escape_default())
        } else {
            plain.push(c)
        }
    }
    plain
}

pub fn width(text: &str) -> usize {
    text.chars().map(|c| c.width().unwrap_or(0)).sum()
}

/// Shortens `text` to at most `columns` terminal columns.
pub fn fit(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        return text.to_owned();
    }
    let mut kept = String::new();
    let mut used = "...".len();
    for c in text.chars() {
        used += c.width().unwrap_or(0);
        if used > columns {
            break;
        }
        kept.push(c);
    }
    kept.extend("...".chars().take(columns));
    kept
}

/// Works like `fit`, but keeps the end of the text, because that is where paths differ.
pub fn fit_end(text: &str, columns: usize) -> String {
    let reversed: String = text.chars().rev().collect();
    fit(&reversed, columns).chars().rev().collect()
}

pub fn can_redraw(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && variable("TERM").is_none_or(|term| term != "dumb")
}

/// Aligns rows in columns. Every cell but the last is shortened, so that one long cell does not widen all the other
/// rows.
pub fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut writer = tabwriter::TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in rows {
        let Some((last, others)) = row.split_last() else {
            continue;
        };
        for cell in others {
            let _ = write!(writer, "{}\t", fit(&plain(cell), WIDEST_CELL));
        }
        let _ = writeln!(writer, "{}", plain(last));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// Aligns rows in columns, and cuts them to the terminal's width if stdout is a terminal.
pub fn table(rows: impl Iterator<Item = Vec<String>>) -> String {
    let columns = if stdout().is_terminal() {
        terminal::size(stdout()).columns
    } else {
        usize::MAX
    };
    let mut rows: Vec<Vec<String>> = rows.collect();
    if columns < usize::MAX {
        make_room_for_last_column(&mut rows, columns);
    }
    aligned(rows.into_iter())
        .lines()
        .map(|line| fit(line.trim_end(), columns) + "\n")
        .collect()
}

/// Narrows the widest of the other columns until the start of the last column is visible.
fn make_room_for_last_column(rows: &mut [Vec<String>], columns: usize) {
    const LAST_COLUMN: usize = 20;
    const NARROWEST: usize = 14;
    let count = rows.first().map_or(0, |row| row.len().saturating_sub(1));
    let widest_in = |column: usize| {
        rows.iter()
            .map(|row| width(&row[column]).min(WIDEST_CELL))
            .max()
    };
    let mut widths: Vec<usize> = (0..count).filter_map(widest_in).collect();
    while widths.iter().map(|width| width + 2).sum::<usize>() + LAST_COLUMN > columns
        && let Some(widest) = widths.iter_mut().max().filter(|width| **width > NARROWEST)
    {
        *widest -= 1;
    }
    for row in rows {
        for (cell, &width) in row.iter_mut().zip(&widths) {
            *cell = if cell.starts_with(['/', '~']) {
                fit_end(cell, width)
            } else {
                fit(cell, width)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(fit("日本語の名前", 12), "日本語の名前");
        assert_eq!(fit("日本語の名前", 10), "日本語...");
        assert_eq!(fit("abcdef", 2), "..");
    }

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(
            plain("a\x1b[2J\n\u{9b}\u{202e}é"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}é"
        );
        assert_eq!(
            text::json_for_terminal(&"\u{9b}\x7f\n"),
            "\"\\u009b\\u007f\\n\"\n"
        );
    }
}
