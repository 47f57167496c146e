//! Writes a report to its destination: a file, a file descriptor or a FIFO.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::report::Report;
use crate::environment::expand_home;
use crate::sys;
use crate::sys::{Context, Stat, descriptors, files, poll};
use crate::text;

pub(super) struct ReportFile {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    /// A regular file. It is opened again for each write, in case the suite has removed it.
    Regular,
    /// An inherited file descriptor. It is used directly, because opening its path again would fail on a socket and
    /// would lose the position in a file.
    Descriptor(RawFd),
    /// A FIFO or a terminal, which is written to only once.
    Stream(File),
}

fn descriptor_named(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        path => path
            .strip_prefix("/dev/fd/")
            .or(path.strip_prefix("/proc/self/fd/"))?
            .parse()
            .ok(),
    }
}

impl ReportFile {
    /// Opens the destination without blocking. Fails with `ENXIO` on a FIFO that has no reader.
    pub fn open(path: &Path) -> sys::Result<Self> {
        let path = files::absolute(&expand_home(path))?;
        let sink = match descriptor_named(&path) {
            Some(fd) => descriptors::copy_inherited(fd)
                .map(|_| Sink::Descriptor(fd))
                .at("write the report", &path)?,
            None => {
                let file = files::open_to_append(&path).at("write the report", &path)?;
                if Stat::of(&file, &path)?.is_regular() && !path.starts_with("/proc") {
                    Sink::Regular
                } else {
                    Sink::Stream(file)
                }
            }
        };
        Ok(Self { path, sink })
    }

    /// Duplicates the destination's file descriptor, for a process that is about to close the descriptors that it
    /// inherited.
    pub fn copy_descriptor(&mut self) {
        if let Sink::Descriptor(fd) = self.sink
            && let Ok(copy) = descriptors::copy_inherited(fd)
        {
            self.sink = Sink::Stream(copy);
        }
    }

    pub fn can_be_rewritten(&self) -> bool {
        matches!(self.sink, Sink::Regular)
    }

    /// Writes the report. If the reader is not accepting data, this waits for at most `patience` and then fails.
    pub fn write(&self, report: &Report, patience: Duration) -> sys::Result<()> {
        let line = text::json_line(report);
        let send = |mut file: &File| {
            if poll::is_clogged(file.as_fd(), patience) {
                return Err(io::Error::other("nothing reads it"));
            }
            file.write_all(&line)
        };
        let written = match &self.sink {
            Sink::Regular => files::overwrite(&self.path, line.clone()),
            Sink::Descriptor(fd) => descriptors::copy_inherited(*fd).and_then(|file| send(&file)),
            Sink::Stream(file) => send(file),
        };
        written.at("write the report", &self.path)
    }
}
