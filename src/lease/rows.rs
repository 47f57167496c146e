//! Writes a lease's rows to the history: one when it is taken, and one when it is released or stopped.

use std::time::Duration;

use crate::history;
use crate::history::recorder::Recorder;
use crate::history::report::{Report, in_microseconds};
use crate::history::row::PastRun;
use crate::lock::store::folder::Location;
use crate::record::{Header, Judged, Verdict};
use crate::supervise::event::JobObserver;
use crate::supervise::exit::Exit;
use crate::supervise::outcome::{Ending, Outcome, StopReason};
use crate::sys::clock;
use crate::sys::fork::Status;

pub fn record_taken(
    location: &Location,
    lease: &Header,
    recorder: Recorder,
    observer: &dyn JobObserver,
) {
    let report = Report {
        setup_s: in_microseconds(recorder.prepared.as_secs_f64()),
        ..report(lease, "taken", None, recorder.waited, 0.0)
    };
    let row = PastRun {
        waited_for: recorder.waited_for,
        ..PastRun::new(lease, report)
    };
    history::append(location, lease, row, observer);
}

pub fn record_end(
    location: &Location,
    lease: &Judged,
    stopped: Option<StopReason>,
    observer: &dyn JobObserver,
) {
    let Ok(record) = &lease.record else { return };
    let age_s = clock::unix_time() - record.header.since;
    let (how, held_s) = match lease.verdict {
        Verdict::Lapsed(ago_s) => ("lapsed", age_s - ago_s),
        _ => ("released", age_s),
    };
    let report = report(&record.header, how, stopped, Duration::ZERO, held_s);
    let row = PastRun::new(&record.header, report);
    history::append(location, &record.header, row, observer);
}

fn report(
    lease: &Header,
    how: &str,
    stopped: Option<StopReason>,
    waited: Duration,
    held_s: f64,
) -> Report {
    let outcome = Outcome::Ran(Ending {
        status: Some(Status::Exited(0)),
        stopped,
        ran: Duration::try_from_secs_f64(held_s).ok(),
        ..Ending::default()
    });
    let report = Report::of(&outcome, Exit::of(&outcome, None), waited, Some(lease));
    Report {
        reason: report.reason.or(Some(how.into())),
        ..report
    }
}
