//! The terminal, if there is one.

use std::fs::File;
use std::os::fd::AsFd;

use nix::unistd::{getpgrp, tcgetpgrp};
use rustix::termios::{self, OptionalActions, Termios};

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// The size is 80 by 24 if the terminal does not say.
pub fn size(terminal: impl AsFd) -> Size {
    let (columns, rows) =
        termios::tcgetwinsize(terminal).map_or((0, 0), |size| (size.ws_col, size.ws_row));
    let or = |told: u16, usual| if told == 0 { usual } else { usize::from(told) };
    Size {
        columns: or(columns, 80),
        rows: or(rows, 24),
    }
}

/// Whether another job has the terminal, and would be disturbed by a change to it.
pub fn is_in_background(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|front| front != getpgrp())
}

/// The terminal's modes at one moment. A debugger that is killed leaves them raw.
pub struct Modes(Termios);

/// The controlling terminal, if this job has it.
fn own_terminal() -> Option<File> {
    File::open("/dev/tty")
        .ok()
        .filter(|terminal| !is_in_background(terminal))
}

impl Modes {
    pub fn save() -> Option<Self> {
        termios::tcgetattr(own_terminal()?).ok().map(Self)
    }

    pub fn restore(&self) {
        if let Some(terminal) = own_terminal() {
            let _ = termios::tcsetattr(terminal, OptionalActions::Now, &self.0);
        }
    }
}
