//! The history of past runs and leases, and the report of a single call.

pub mod files;
pub mod recorder;
pub mod report;
mod report_file;
pub mod row;
pub mod stats;

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use self::files::{HistoryFolder, ROWS_KEPT, RowKind};
use self::report::{Kind, Report};
use self::row::{FORMAT, Measures, PastRun, StoredRow};
use crate::error::Result;
use crate::lock::store::folder::Location;
use crate::record::{Grant, Header, Judged, Keys};
use crate::supervise::event::{JobEvent, JobObserver};
use crate::supervise::exit::Exit;
use crate::supervise::outcome::{Ending, Outcome, StopReason};
use crate::sys::clock;
use crate::text;

const HAND_OFF_S: f64 = 0.005;

/// Adds a row to the history. If the row cannot be written, the call does not fail.
pub fn append(location: &Location, header: &Header, run: PastRun, observer: &dyn JobObserver) {
    let kind = match (&run.holder, run.report.outcome) {
        (Some(_), _) => RowKind::Lease,
        (None, Kind::Busy) => RowKind::Refusal,
        (None, _) => RowKind::Run,
    };
    let line = text::json_line(&StoredRow::new(header, run));
    let write =
        || -> Result<()> { Ok(HistoryFolder::open_or_create(location)?.append(kind, &line)?) };
    if let Err(error) = write() {
        observer.job_event(JobEvent::PassedOver(&error));
    }
}

/// Adds the row that a run would have had, if its wrapper and its keeper had not both been killed.
pub fn append_killed(location: &Location, cleared: &Judged, observer: &dyn JobObserver) {
    let Ok(record) = &cleared.record else { return };
    let is_run =
        matches!(record.grant, Some(Grant::Run { .. })) && record.header.script_of.is_none();
    if !cleared.is_mine() || record.is_closing || !is_run {
        return;
    }
    // A keeper touches its record every few seconds, so the run lasted at least until then.
    let outcome = Outcome::Ran(Ending {
        stopped: Some(StopReason::WrapperKilled),
        ran: Duration::try_from_secs_f64(cleared.touched - record.header.since).ok(),
        ..Ending::default()
    });
    let report = Report::of(
        &outcome,
        Exit::of(&outcome, None),
        Duration::ZERO,
        Some(&record.header),
    );
    let row = PastRun::new(&record.header, report);
    append(location, &record.header, row, observer);
}

/// Visits the measures of a user's runs, oldest first. Damaged or missing parts of the history are skipped.
pub fn for_each_measured(location: &Location, user: u32, mut visit: impl FnMut(Measures)) {
    if let Ok(Some(folder)) = HistoryFolder::open(location) {
        let _ = folder.for_each_line(RowKind::Run, user, |line| {
            if let Some(measures) = Measures::opening(line) {
                visit(measures);
            }
        });
    }
}

/// Returns every user's recent rows, or only those on `keys`, oldest first. Lines that are damaged or have a newer
/// format are skipped.
pub fn read(location: &Location, kinds: &[RowKind], keys: Option<&Keys>) -> Result<Vec<PastRun>> {
    let Some(folder) = HistoryFolder::open(location)? else {
        return Ok(Vec::new());
    };
    let is_wanted = |row: &StoredRow| keys.is_none_or(|keys| keys.touch_any(&row.keys));
    let mut rows = Vec::new();
    for user in folder.users()? {
        for &kind in kinds {
            let mut stored: Vec<StoredRow> = Vec::new();
            folder.for_each_line(kind, user, |line| {
                if let Ok(row) = serde_json::from_slice::<StoredRow>(line)
                    && row.format == FORMAT
                {
                    stored.push(row);
                }
            })?;
            let surplus = stored.len().saturating_sub(ROWS_KEPT);
            rows.extend(
                stored
                    .into_iter()
                    .skip(surplus)
                    .filter(is_wanted)
                    .map(|row| PastRun {
                        keys: row.keys,
                        ..row.run
                    }),
            );
        }
    }
    rows.sort_by(|a, b| a.since.total_cmp(&b.since));
    Ok(with_lease_endings(rows))
}

/// Returns the start and end times of each outermost run that ended in the last `within`.
pub fn recent_runs(location: &Location, within: Duration) -> Vec<Range<f64>> {
    let earliest = clock::unix_time() - within.as_secs_f64();
    let runs = read(location, &[RowKind::Run], None).unwrap_or_default();
    let is_counted =
        |run: &&PastRun| run.report.ran && run.inside.is_none() && run.ended() > earliest;
    // Start each span slightly late. The times of a hand-off are imprecise, and consecutive runs must not appear to
    // overlap.
    let span = |run: &PastRun| run.started() + HAND_OFF_S..run.ended();
    runs.iter()
        .filter(is_counted)
        .map(span)
        .filter(|span| !span.is_empty())
        .collect()
}

/// Merges each lease's rows into one. A lease has a row from when it was taken, and another if it was ended by hand.
fn with_lease_endings(rows: Vec<PastRun>) -> Vec<PastRun> {
    let mut merged: Vec<PastRun> = Vec::new();
    let mut first_rows = HashMap::new();
    for row in rows {
        if row.holder.is_some()
            && let Some(lease) = row.report.id
        {
            let first = *first_rows.entry(lease).or_insert(merged.len());
            if let Some(taken) = merged.get_mut(first) {
                taken.report = Report {
                    waited_s: taken.report.waited_s,
                    setup_s: taken.report.setup_s,
                    ..row.report
                };
                continue;
            }
        }
        merged.push(row);
    }
    merged
}
