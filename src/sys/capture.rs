//! The output of a command that is shown only at its end.
//!
//! It goes to a file that has no name. A pipe would block or kill a server that the command leaves running.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Context, Result};

/// Only this much of the end is kept.
const KEPT_BYTES: usize = 16 * 1024;
/// The file may be in memory, so it is emptied when it has grown to this.
const EMPTIED_AT: u64 = 8 << 20;

pub struct Capture {
    pub(super) file: File,
    /// The end of what was in the file when it was last emptied.
    earlier: Vec<u8>,
}

pub struct Tail {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

impl Capture {
    pub fn new() -> Result<Self> {
        let doing = "make a temporary file for a command's output";
        let file = tempfile::tempfile()
            .or_else(|_| tempfile::tempfile_in("/tmp"))
            .doing(doing)?;
        // The writers then go on at the start of a file that has been emptied.
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).doing(doing)?;
        Ok(Self {
            file,
            earlier: Vec::new(),
        })
    }

    fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |found| found.len())
    }

    /// Bounds the file. What is written in the instant between reading its end and emptying it is lost, so this is
    /// for a command that is still running.
    pub fn trim(&mut self) {
        if self.size() > EMPTIED_AT {
            self.earlier = self.tail().bytes;
            let _ = self.file.set_len(0);
        }
    }

    pub fn tail(&self) -> Tail {
        let start = self.size().saturating_sub(KEPT_BYTES as u64);
        let mut newest = vec![0; KEPT_BYTES];
        let length = self.file.read_at(&mut newest, start).unwrap_or(0);
        let mut bytes = [&self.earlier, &newest[..length]].concat();
        bytes.drain(..bytes.len().saturating_sub(KEPT_BYTES));
        Tail {
            bytes,
            is_whole: start == 0 && self.earlier.is_empty(),
        }
    }
}
