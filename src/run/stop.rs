//! `runlock stop`. It writes a stop request to the lock folder, and then signals the call's wrapper and keeper only to
//! wake them, so that they read the request.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::error::{Cause, Error, Result};
use crate::lease;
use crate::lease::rows;
use crate::lock::admin::RecordWatch;
use crate::lock::escalation::{Escalation, Schedule};
use crate::lock::request::options::Options;
use crate::record::{Grant, Id, Judged, Membership, Record};
use crate::supervise::event::JobObserver;
use crate::supervise::outcome::StopReason;
use crate::sys::{Process, Signal, poll};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long to wait, on top of the run's `--grace`, for a call that does not answer or for nested calls that keep an
/// ended run's lock held.
const PATIENCE: Duration = Duration::from_secs(15);

/// Stops the given holders, waiters and leases in parallel, and waits until they are gone. Returns any errors.
pub fn stop(options: &Options, ids: &[Id], observer: &dyn JobObserver) -> Vec<Error> {
    let mut errors = Vec::new();
    let mut stops = Vec::new();
    for id in BTreeSet::from_iter(ids.iter().copied()) {
        match begin(options, id, observer) {
            Ok(begun) => stops.extend(begun),
            Err(error) => errors.push(options.location.with_advice(error)),
        }
    }
    loop {
        stops.retain_mut(|stop| match stop.is_pending() {
            Ok(is_pending) => is_pending,
            Err(error) => {
                errors.push(error);
                false
            }
        });
        if stops.is_empty() {
            return errors;
        }
        poll::pause(POLL_INTERVAL);
    }
}

/// Starts to stop one call. A lease is ended at once, and its running steps are stopped too, because the lock stays
/// held for as long as they run.
fn begin(options: &Options, id: Id, observer: &dyn JobObserver) -> Result<Vec<Stop>> {
    let (watch, found) = RecordWatch::find(options, id)?;
    if !matches!(stoppable(&found)?.grant, Some(Grant::Lease { .. })) {
        return Ok(vec![Stop::begin(watch, &found)?]);
    }
    let holders = lease::end(watch.store(), std::slice::from_ref(&found))?;
    rows::record_end(
        &options.location,
        &found,
        Some(StopReason::Requested),
        observer,
    );
    holders
        .running_inside(found.id)
        .map(|step| Stop::begin(watch.of(step.id), step))
        .collect()
}

/// A stop request that is in progress.
struct Stop {
    watch: RecordWatch,
    woken: Vec<Process>,
    /// The run's processes and the schedule of signals for them. This is set only if the wrapper and the keeper are
    /// both dead, in which case `runlock stop` must send the signals itself.
    unsupervised: Option<(Membership, Escalation)>,
    last_progress: Instant,
}

impl Stop {
    fn begin(watch: RecordWatch, found: &Judged) -> Result<Self> {
        stoppable(found)?;
        watch.request_stop()?;
        Ok(Self {
            watch,
            woken: Vec::new(),
            unsupervised: None,
            last_progress: Instant::now(),
        })
    }

    fn is_pending(&mut self) -> Result<bool> {
        let Some(found) = self.watch.now()? else {
            return Ok(false);
        };
        let record = stoppable(&found)?;
        let wrapper = record.header.process;
        let supervisors = match record.grant {
            Some(Grant::Run { keeper, .. }) => vec![keeper, wrapper],
            _ => vec![wrapper],
        };
        let is_run = matches!(record.grant, Some(Grant::Run { .. }));
        if found.is_in_my_domain {
            self.wake(&supervisors);
        }
        let is_supervised =
            !found.is_in_my_domain || supervisors.iter().any(|process| !process.has_ended());
        if is_run && !is_supervised {
            self.escalate(record)?;
        } else if is_run && !record.is_closing && !self.watch.is_stop_unanswered() {
            self.last_progress = Instant::now();
        }
        if self.last_progress.elapsed() > PATIENCE + record.header.stop_rules.grace() {
            let why = "it is still running; `runlock status` shows its remaining processes".into();
            return Err(Cause::NotStoppable { id: found.id, why }.into());
        }
        Ok(true)
    }

    fn wake(&mut self, supervisors: &[Process]) {
        for &process in supervisors {
            if self.woken.contains(&process) {
                continue;
            }
            self.woken.push(process);
            // Ignore errors, because a process that cannot be signalled finds the request by itself a moment later.
            let _ = process.signal(Signal::URG);
            let _ = process.signal(Signal::CONT);
        }
    }

    fn escalate(&mut self, record: &Record) -> Result<()> {
        if self.unsupervised.is_none() {
            let schedule = Schedule::for_stop(record.header.stop_rules.grace(), false);
            self.unsupervised = Membership::of(record)
                .map(|membership| (membership, self.watch.escalate(schedule)));
        }
        if let Some((membership, escalation)) = &mut self.unsupervised {
            membership.begin_ending();
            escalation.send_due(&membership.abandoned()?);
        }
        Ok(())
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        self.watch.withdraw_stop();
    }
}

/// Returns the call's record, or an error that says why the call cannot be stopped.
fn stoppable(entry: &Judged) -> Result<&Record> {
    let id = entry.id;
    let refuse = |why: String| Err(Cause::NotStoppable { id, why }.into());
    if let Some(why) = entry.verdict.unknown_because() {
        return refuse(format!(
            "{why}; if it is gone, clear it with `runlock break {id}`"
        ));
    }
    if !entry.is_mine() {
        return refuse("it belongs to another user".into());
    }
    let record = match &entry.record {
        Ok(record) => record,
        Err(damage) => return refuse(damage.reason.clone()),
    };
    match record.grant {
        Some(Grant::Guard) => refuse(format!(
            "pid {} holds it through runlock's Rust library",
            record.header.process.pid
        )),
        _ => Ok(record),
    }
}
