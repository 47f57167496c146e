//! Captures a script's output, which is shown only after the script has ended.
//!
//! The output goes to a file, because a pipe would block or kill a server that the script leaves running.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Context, Result, os};

/// How much of the end of the output is kept.
const KEPT_BYTES: usize = 16 * 1024;
/// The size at which the file is trimmed. It must stay small, because its file system may be in memory. It is also a
/// whole number of disk blocks, as macOS requires of a hole.
const TRIMMED_AT: u64 = 1 << 20;

pub struct Capture(Rc<File>);

/// The end of a script's output.
pub struct Tail {
    pub bytes: Vec<u8>,
    /// Whether `bytes` is all of the output.
    pub is_whole: bool,
}

impl Capture {
    /// Captures into `file`, which must be open for reading and appending. In append mode, writers continue at the new
    /// end after a trim.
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

    /// Discards the output, and so needs no disk space.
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

    /// Frees the disk space of all but the end of the output. Use this while the script runs, because it never touches
    /// what is being written, and the script's last words are usually its error.
    pub fn free_old_output(&self) {
        let old = self.size().saturating_sub(KEPT_BYTES as u64);
        let length = old - old % TRIMMED_AT;
        if length > 0 && os::punch_hole(&self.0, length).is_err() {
            // This file system has no holes, and a full disk would be worse than a lost line.
            self.trim();
        }
    }

    /// Shortens the file to the end of the output, if it has grown large. Output that is written at that moment may be
    /// lost.
    pub fn trim(&self) {
        if self.size() > TRIMMED_AT {
            let end = self.tail().bytes;
            // Ignore a failure, because an untrimmed file only takes more space.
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn old_output_is_freed_without_losing_or_moving_what_is_being_written() {
        let capture = Capture::temporary().unwrap();
        let mut file = capture.file().try_clone().unwrap();
        let line = |number: usize| format!("{number:>1023}\n");
        let count = 32 * 1024;
        let script = std::thread::spawn(move || {
            (0..count).for_each(|number| file.write_all(line(number).as_bytes()).unwrap());
        });
        while !script.is_finished() {
            capture.free_old_output();
        }
        script.join().unwrap();
        capture.free_old_output();

        let last_lines: String = (count - 16..count).map(line).collect();
        assert_eq!(capture.tail().bytes, last_lines.as_bytes());
        assert_eq!(capture.size(), count as u64 * 1024);
        assert!(capture.file().metadata().unwrap().blocks() * 512 <= 2 * TRIMMED_AT);

        capture.trim();
        assert_eq!(capture.size(), last_lines.len() as u64);
        assert_eq!(capture.tail().bytes, last_lines.as_bytes());
    }
}
