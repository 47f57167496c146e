//! Records a call: writes its report and its row in the history.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::report::{Report, in_microseconds};
use super::report_file::ReportFile;
use super::row::PastRun;
use crate::error::{Cause, Error};
use crate::history;
use crate::lock::request::options::Options;
use crate::lock::wait::Wait;
use crate::record::listing::Lapse;
use crate::record::{Header, Id};
use crate::supervise::event::{JobEvent, JobObserver};
use crate::supervise::exit::Exit;
use crate::supervise::outcome::{Ending, NotRun, Outcome, StopReason};
use crate::sys;
use crate::sys::{Errno, Signal, Stat, SysError, poll, signal_pipe};

const READER_POLL: Duration = Duration::from_millis(10);
/// How long to wait for a FIFO's reader before saying so. A reader that was started together with runlock has opened
/// the FIFO by then.
const READER_MOMENT: Duration = Duration::from_secs(1);

pub struct Recorder<'a> {
    lock: &'a Options,
    report_path: Option<&'a Path>,
    conflict_code: Option<u8>,
    observer: &'a dyn JobObserver,
    report: Option<ReportFile>,
    /// The call's header, which is set once the call has been validated.
    pub header: Option<Header>,
    pub waited: Duration,
    pub waited_for: Vec<Id>,
    /// How long it took to make the slots ready.
    pub prepared: Duration,
    has_lost_lease: bool,
}

/// Writes the report of a call that failed before its options were resolved, so that nobody mistakes an earlier report
/// for this call's.
pub fn report_failure(path: &Path, error: Error) {
    let report = Report::of(
        &Outcome::NotRun(NotRun::Failed(error)),
        Exit::FAILURE,
        Duration::ZERO,
        None,
    );
    let _ = ReportFile::open(path).and_then(|file| file.write(&report, READER_MOMENT));
}

impl<'a> Recorder<'a> {
    pub fn new(
        lock: &'a Options,
        report_path: Option<&'a Path>,
        conflict_code: Option<u8>,
        observer: &'a dyn JobObserver,
    ) -> Self {
        Self {
            lock,
            report_path,
            conflict_code,
            observer,
            report: None,
            header: None,
            waited: Duration::ZERO,
            waited_for: Vec::new(),
            prepared: Duration::ZERO,
            has_lost_lease: false,
        }
    }

    fn patience(&self) -> Duration {
        self.lock.wait.unwrap_or(Duration::MAX)
    }

    /// Opens the report's destination. If it is a FIFO, this waits for a reader for as long as the call would wait for
    /// the lock.
    pub fn open_report(&mut self, on_wait: impl Fn(&Path)) -> sys::Result<()> {
        let Some(path) = self.report_path else {
            return Ok(());
        };
        let began = Instant::now();
        let mut has_said = false;
        self.report = loop {
            match ReportFile::open(path) {
                Err(error)
                    if error.is(Errno::ENXIO)
                        && Stat::at(path).is_ok_and(|stat| stat.is_fifo()) => {}
                other => break Some(other?),
            }
            if began.elapsed() >= self.patience().max(READER_MOMENT / 10) {
                return Err(SysError::new(
                    "write the report",
                    path,
                    io::Error::other("it is a FIFO that nothing reads"),
                ));
            }
            if began.elapsed() >= READER_MOMENT && !has_said {
                has_said = true;
                on_wait(path);
            }
            poll::pause(READER_POLL);
        };
        Ok(())
    }

    /// Duplicates the report's file descriptor, because the keeper of a hold closes the descriptors that it inherited,
    /// and the report may go to one of them.
    pub fn copy_report_descriptor(&mut self) {
        if let Some(report) = &mut self.report {
            report.copy_descriptor();
        }
    }

    /// Closes the report, so that a keeper which lingers does not keep the report's reader waiting.
    pub fn close_report(&mut self) {
        self.report = None;
    }

    /// Records how long the call has waited so far, and for whom. If the call is a step of a lease that has lapsed,
    /// this returns the lapse, but only the first time.
    pub fn note_wait<'w>(&mut self, wait: &'w Wait, waited: Duration) -> Option<&'w Lapse> {
        self.waited = waited;
        self.waited_for.clone_from(&wait.waited_for);
        if let Some(header) = &mut self.header {
            header.inside = wait.inside();
        }
        let lapse = wait.lapse().filter(|_| !self.has_lost_lease)?;
        self.has_lost_lease = true;
        Some(lapse)
    }

    fn report_of(&self, outcome: &Outcome) -> Report {
        let report = Report::of(
            outcome,
            Exit::of(outcome, self.conflict_code),
            self.waited,
            self.header.as_ref(),
        );
        Report {
            setup_s: in_microseconds(report.setup_s + self.prepared.as_secs_f64()),
            lock_lost: report.lock_lost || (report.ran && self.has_lost_lease),
            ..report
        }
    }

    /// Writes a provisional report which says that runlock was killed. The real report replaces it at the end, so it
    /// remains only if runlock is killed.
    pub fn expect_kill(&self, ran: bool) -> sys::Result<()> {
        let Some(file) = self.report.as_ref().filter(|file| file.can_be_rewritten()) else {
            return Ok(());
        };
        let killed = Outcome::Ran(Ending {
            stopped: Some(StopReason::WrapperKilled),
            ..Ending::default()
        });
        let report = Report {
            ran,
            ..self.report_of(&killed)
        };
        file.write(&report, self.patience())
    }

    /// Writes the history's row and the final report. Returns the signal that interrupted the wait for the report's
    /// reader, if there was one.
    pub fn record(&self, outcome: &Outcome) -> Option<Signal> {
        let report = self.report_of(outcome);
        // Add no row if runlock itself failed. Such a call should leave nothing behind, and the error has already been
        // printed.
        let has_failed = matches!(outcome, Outcome::NotRun(NotRun::Failed(error)) if !matches!(error.cause(), Cause::Script(_)));
        if !has_failed && let Some(header) = &self.header {
            let row = PastRun {
                waited_for: self.waited_for.clone(),
                kept_database: match outcome {
                    Outcome::Ran(ending) => ending.kept_database.map(|name| name.to_string()),
                    Outcome::NotRun(_) => None,
                },
                ..PastRun::new(header, report.clone())
            };
            history::append(&self.lock.location, header, row, self.observer);
        }
        let file = self.report.as_ref()?;
        let Err(error) = file.write(&report, self.patience()) else {
            return None;
        };
        if !has_failed {
            self.observer.job_event(JobEvent::Trouble(&error.into()));
        }
        signal_pipe::pending_fatal()
    }
}
