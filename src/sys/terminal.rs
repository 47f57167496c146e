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
    let mut size = Size {
        columns: 80,
        rows: 24,
    };
    if let Ok(told) = termios::tcgetwinsize(terminal) {
        if told.ws_col > 0 {
            size.columns = told.ws_col.into();
        }
        if told.ws_row > 0 {
            size.rows = told.ws_row.into();
        }
    }
    size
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
