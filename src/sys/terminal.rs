//! The terminal, if there is one.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};

use super::Context;
use nix::sys::termios::{self, SetArg, Termios};
use nix::unistd::{getpgrp, tcgetpgrp};

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// The size is 80 by 24 if the terminal does not say.
pub fn size(terminal: impl AsFd) -> Size {
    let mut told = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: The call writes one `winsize`, or nothing.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut told) };
    let or_usual = |told: u16, usual| if told > 0 { told.into() } else { usual };
    Size {
        columns: or_usual(told.ws_col, 80),
        rows: or_usual(told.ws_row, 24),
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
            let _ = termios::tcsetattr(terminal, SetArg::TCSANOW, &self.0);
        }
    }
}

/// Writes `text` to the standard output at once.
pub fn print(text: &str) -> super::Result<()> {
    let mut out = std::io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.doing("write to standard output")
}
