//! `--report`: how a call ended, as one JSON object.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exit::Exit;
use super::outcome::{CancelReason, Ending, Outcome};
use crate::lock::environment::expand_home;
use crate::record::secrets;
use crate::record::{Allotment, Header, Id, text};
use crate::sys::{self, Context, Stat, descriptors, files, poll};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Exited,
    Signaled,
    Stopped,
    Busy,
    Error,
}

/// Its JSON form is promised: fields may be added, never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Kind,
    pub reason: Option<String>,
    pub ran: bool,
    pub exit_code: i32,
    pub waited_s: f64,
    pub ran_s: f64,
    pub lock_lost: bool,
    pub id: Option<Id>,
    pub cpu_s: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    #[serde(flatten)]
    pub allotment: Allotment,
}

pub fn in_microseconds(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}

impl Report {
    pub fn of(outcome: &Outcome, exit: Exit, waited: Duration, header: Option<&Header>) -> Self {
        let (kind, reason) = match (outcome, exit) {
            (
                Outcome::Ran(Ending {
                    stopped: Some(reason),
                    ..
                }),
                _,
            ) => (Kind::Stopped, Some(reason.to_string())),
            (
                Outcome::Ran(Ending {
                    is_status_assumed: true,
                    ..
                }),
                _,
            ) => (Kind::Exited, Some("status unknown".into())),
            (Outcome::Ran(_), Exit::Code(_)) => (Kind::Exited, None),
            (Outcome::Ran(_), Exit::Signal(signal)) => (Kind::Signaled, Some(signal.to_string())),
            (Outcome::Left(why @ (CancelReason::Signal(_) | CancelReason::ReaderGone)), _) => {
                (Kind::Signaled, Some(why.to_string()))
            }
            (Outcome::Left(why), _) => (Kind::Busy, Some(why.to_string())),
            (Outcome::GaveUp(status), _) => (Kind::Busy, Some(format!("{} is busy", status.lock))),
            (Outcome::CannotRun(why), _) => (Kind::Error, Some(why.to_string())),
            (Outcome::Failed(error), _) => (
                Kind::Error,
                Some(secrets::mask_passwords(&error.to_string())),
            ),
        };
        let ending = if let Outcome::Ran(ending) = outcome {
            Some(ending)
        } else {
            None
        };
        let usage = ending.and_then(|ending| ending.usage);
        Self {
            outcome: kind,
            reason,
            ran: ending.is_some(),
            exit_code: exit.code(),
            waited_s: in_microseconds(waited.as_secs_f64()),
            ran_s: in_microseconds(
                ending
                    .and_then(|ending| ending.ran)
                    .unwrap_or_default()
                    .as_secs_f64(),
            ),
            lock_lost: ending.is_some_and(|ending| ending.is_lock_lost),
            id: header.map(|header| header.id),
            allotment: header
                .map(|header| header.allotment.clone())
                .unwrap_or_default(),
            cpu_s: usage.map(|usage| in_microseconds(usage.cpu_s)),
            peak_memory_bytes: usage.map(|usage| usage.peak_memory_bytes),
        }
    }
}

pub(super) struct ReportFile {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    /// It is opened afresh each time, in case the suite has removed it.
    Regular,
    /// Opening such a name anew would fail on a socket, and would lose the position in a file.
    Descriptor(RawFd),
    /// A FIFO or a terminal is written to once.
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
    /// This never blocks. On a FIFO that has no reader, it fails with ENXIO.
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

    /// For a process that is about to close the descriptors that it inherited.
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

    /// A reader that takes nothing is waited for no longer than `patience`.
    pub fn write(&self, report: &Report, patience: Duration) -> sys::Result<()> {
        let line = text::json_line(report);
        let send = |mut file: &File| match poll::is_clogged(file.as_fd(), patience) {
            true => Err(io::Error::other("nothing reads it")),
            false => file.write_all(&line),
        };
        let written = match &self.sink {
            Sink::Regular => files::overwrite(&self.path, line.clone()),
            Sink::Descriptor(fd) => descriptors::copy_inherited(*fd).and_then(|file| send(&file)),
            Sink::Stream(file) => send(file),
        };
        written.at("write the report", &self.path)
    }
}
