//! The terminal, if there is one.

use std::os::fd::{AsFd, AsRawFd};

use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp};

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// 80 by 24 if the terminal does not say.
pub fn size(terminal: impl AsFd) -> Size {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCGWINSZ writes one `winsize`.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
    let or = |told: u16, usual| if told == 0 { usual } else { usize::from(told) };
    Size { columns: or(size.ws_col, 80), rows: or(size.ws_row, 24) }
}

/// Whether another job has the terminal, and would be disturbed by a line that redraws itself.
pub fn is_in_background(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|front| front != getpgrp())
}

/// Whether `pid` is part of this process's job, and so probably writes to the same terminal.
pub fn is_in_my_job(pid: i32) -> bool {
    getpgid(Some(Pid::from_raw(pid))) == Ok(getpgrp())
}
