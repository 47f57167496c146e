//! The output of a script, which is shown only when the script has ended.
//!
//! It goes to a file. A pipe would block or kill a server that the script leaves running.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Context, Result};

/// Only this much of the end is kept.
const KEPT_BYTES: usize = 16 * 1024;
/// The file may be in memory, so it is cut down to its end when it has grown to this size.
const TRIMMED_AT: u64 = 1 << 20;

pub struct Capture(Rc<File>);

/// The end of a script's output.
pub struct Tail {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

impl Capture {
    /// `file` must be open for reading and for appending. Its writers then carry on at the new end after a trim.
    pub fn of(file: File) -> Self {
        Self(Rc::new(file))
    }

    /// Captures into a file that has no name.
    pub fn temporary() -> Result<Self> {
        let doing = "make a temporary file for a command's output";
        let file = tempfile::tempfile()
            .or_else(|_| tempfile::tempfile_in("/tmp"))
            .doing(doing)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).doing(doing)?;
        Ok(Self::of(file))
    }

    /// Keeps nothing, and so needs no space on any disk.
    pub fn discarding() -> Result<Self> {
        let null = File::options().read(true).append(true).open("/dev/null");
        Ok(Self::of(null.at("open", "/dev/null")?))
    }

    pub fn file(&self) -> Rc<File> {
        Rc::clone(&self.0)
    }

    fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |found| found.len())
    }

    /// Cuts a large file down to its end. Whatever is written at that very moment may be lost.
    pub fn trim(&self) {
        if self.size() > TRIMMED_AT {
            let end = self.tail().bytes;
            // A file that cannot be trimmed only takes more space.
            let _ = self.0.set_len(0).and_then(|()| (&*self.0).write_all(&end));
        }
    }

    pub fn tail(&self) -> Tail {
        let size = self.size();
        let mut bytes = vec![0; KEPT_BYTES];
        let length = self
            .0
            .read_at(&mut bytes, size.saturating_sub(KEPT_BYTES as u64));
        bytes.truncate(length.unwrap_or(0));
        Tail {
            bytes,
            is_whole: size < KEPT_BYTES as u64,
        }
    }
}
