//! A pseudo-terminal with a program on it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};

use super::{Call, Running, wait_until};

pub struct Terminal {
    keyboard: File,
    screen: String,
    pub program: Running,
    /// Keeps what was printed readable after the program has ended.
    _device: File,
}

impl Terminal {
    #[allow(unsafe_code, reason = "nix has no wrapper for TIOCSCTTY")]
    pub fn new(call: Call, columns: u16) -> Self {
        let pty = openpty(
            &Winsize {
                ws_row: 24,
                ws_col: columns,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
            None,
        )
        .unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let mut call = call.before_exec(|| {
            // SAFETY: the request takes an integer.
            Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY as _, 0) }).map(drop)
        });
        let device = || pty.slave.try_clone().unwrap();
        call.command
            .stdin(device())
            .stdout(device())
            .stderr(device());
        Self {
            program: call.start(),
            keyboard: pty.master.into(),
            screen: String::new(),
            _device: pty.slave.into(),
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        wait_until(text, || {
            while poll(
                &mut [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)],
                PollTimeout::ZERO,
            ) == Ok(1)
            {
                let mut buffer = [0; 4096];
                let length = self.keyboard.read(&mut buffer).unwrap();
                // On macOS, a terminal whose session leader has exited reads as empty for ever.
                if length == 0 {
                    break;
                }
                self.screen += &String::from_utf8_lossy(&buffer[..length]);
            }
            self.screen.contains(text)
        });
        let (before, after) = self.screen.split_once(text).unwrap();
        let before = before.to_owned();
        self.screen = after.to_owned();
        before
    }
}
