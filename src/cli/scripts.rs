//! Shows a resource's scripts to the user: progress while a long script runs, and the end of its output.

use std::io::stderr;
use std::time::Duration;

use super::{output, units};
use crate::sys::capture::Tail;
use crate::sys::terminal;
use crate::text;

const LIVE_AFTER: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const LINES_SHOWN: usize = 60;

#[derive(Default)]
pub struct ScriptDisplay {
    /// How many times the script that is running has been shown.
    shown: u64,
    has_live_line: bool,
}

impl ScriptDisplay {
    pub fn show(&mut self, label: &str, elapsed: Duration) {
        let is_live = output::can_redraw(&stderr()) && !terminal::is_in_background(stderr());
        let interval = if is_live { LIVE_AFTER } else { LOG_INTERVAL };
        let due = elapsed.as_secs() / interval.as_secs();
        if due == std::mem::replace(&mut self.shown, due) || due == 0 {
            return;
        }
        let line = output::line(&format_args!(
            "the {label} has been running for {}",
            units::duration(elapsed.as_secs_f64())
        ));
        if is_live {
            output::draw_live_line(&line);
            self.has_live_line = true;
        } else {
            output::write_stderr(&format!("{line}\n"));
        }
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.has_live_line) {
            output::erase_live_line();
        }
    }
}

/// Prints the end of a script's output. It is not escaped, because it is the project's own output.
pub fn show_output(tail: &Tail) {
    let text = text::decode_bytes(&tail.bytes);
    // Skip the first line if the output was truncated, because that line may have lost its start.
    let has_cut_line = !tail.is_whole && text.trim_end().contains('\n');
    let lines: Vec<&str> = text.lines().skip(has_cut_line.into()).collect();
    let shown = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
    if !tail.is_whole || shown.len() < lines.len() {
        output::error(&"only the end of the command's output follows");
    }
    for line in shown {
        output::write_stderr(&format!("{line}\n"));
    }
}
