//! Reads the terminal's size, and saves and restores its modes.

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

/// Returns the terminal's size, or 80 by 24 if the terminal does not report one.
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

/// Whether another job is in the terminal's foreground. Changing the terminal would disturb that job.
pub fn is_in_background(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|front| front != getpgrp())
}

/// A snapshot of the terminal's modes. It is needed because a debugger that is killed leaves the terminal in raw mode.
pub struct Modes(Termios);

/// Opens the controlling terminal, if this job is in its foreground.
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

/// Writes `text` to standard output, and flushes it.
pub fn print(text: &str) -> super::Result<()> {
    let mut out = std::io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.doing("write to standard output")
}
