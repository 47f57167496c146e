//! `runlock stop`. It leaves a request in the lock folder, and sends a signal only to wake whoever must obey it.

use std::time::{Duration, Instant};

use super::lease;
use super::options::DEFAULT_GRACE;
use super::outcome::StopReason;
use super::supervisor::Escalation;
use crate::lock::admin::Subject;
use crate::lock::{Cause, Error, Options, Result};
use crate::record::{Grant, Id, Judged, Record, Verdict};
use crate::sys::{Process, Signal, poll, process};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// This is for a call that does not answer, or nested calls that keep an ended run. A stop takes its `--grace`.
const PATIENCE: Duration = Duration::from_secs(15);

/// Stops holders, waiters and leases, all at once, and returns when they are gone. Returns what went wrong.
pub fn stop(options: &Options, ids: &[Id]) -> Vec<Error> {
    let (mut stops, mut errors) = (Vec::new(), Vec::new());
    for &id in ids.iter().collect::<std::collections::BTreeSet<_>>() {
        match Stop::begin(options, id) {
            Ok(stop) => stops.extend(stop),
            Err(error) => errors.push(options.location.blame(error)),
        }
    }
    while !stops.is_empty() {
        stops.retain_mut(|stop| {
            stop.goes_on()
                .map_err(|error| errors.push(error))
                .unwrap_or(false)
        });
        poll::pause(if stops.is_empty() {
            Duration::ZERO
        } else {
            POLL_INTERVAL
        });
    }
    errors
}

struct Stop {
    id: Id,
    subject: Subject,
    woken: Vec<Process>,
    /// This is for a run whose wrapper and keeper are dead, so that nobody else can take these steps.
    escalation: Option<Escalation>,
    last_progress: Instant,
}

impl Stop {
    /// Gives `None` for a lease, which needs no waiting for.
    fn begin(options: &Options, id: Id) -> Result<Option<Self>> {
        let (subject, found) = Subject::find(options, id)?;
        let record = stoppable(&found)?;
        if matches!(record.grant, Some(Grant::Lease { .. })) {
            subject.end_lease(&found)?;
            lease::record_end(&options.location, &found, Some(StopReason::Requested));
            return Ok(None);
        } else if record.header.version.is_some() {
            subject.request_stop()?;
        }
        Ok(Some(Self {
            id,
            subject,
            woken: Vec::new(),
            escalation: None,
            last_progress: Instant::now(),
        }))
    }

    fn goes_on(&mut self) -> Result<bool> {
        let Some(found) = self.subject.now()? else {
            return Ok(false);
        };
        let record = stoppable(&found)?;
        let (keeper, command) = match record.grant {
            Some(Grant::Run {
                keeper, command, ..
            }) => (Some(keeper), Some(command)),
            _ => (None, None),
        };
        let supervisors: Vec<Process> = keeper.into_iter().chain([record.header.process]).collect();
        for &process in supervisors.iter().filter(|_| found.is_in_my_domain) {
            if !self.woken.contains(&process) {
                self.woken.push(process);
                // To version 0.1, this signal is the request itself. A later one finds its request unwoken too.
                let woken = process
                    .signal(Signal::URG)
                    .and_then(|()| process.signal(Signal::CONT));
                woken.or_else(|error| {
                    if record.header.version.is_some() {
                        Ok(())
                    } else {
                        Err(error)
                    }
                })?;
            }
        }
        let is_supervised =
            !found.is_in_my_domain || supervisors.iter().any(|process| !process.has_ended());
        if let Some(command) = command.filter(|_| !is_supervised) {
            let left = match &found.verdict {
                Verdict::Abandoned(leftovers) => leftovers.clone(),
                _ => process::with_descendants(command.info()?.into_iter().collect())?,
            };
            let escalation = self
                .escalation
                .get_or_insert_with(|| Escalation::for_stop(DEFAULT_GRACE, true, false));
            escalation.send_due(
                left.iter()
                    .filter(|it| !it.is_keeper)
                    .map(|it| (it.process, false)),
            );
        } else if command.is_some() && !record.is_closing && !self.subject.is_stop_unanswered() {
            self.last_progress = Instant::now();
        }
        if self.last_progress.elapsed() > PATIENCE {
            let why = "it does not end; `runlock status` shows what is left of it".into();
            return Err(Cause::NotStoppable { id: self.id, why }.into());
        }
        Ok(true)
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        self.subject.withdraw_stop();
    }
}

fn stoppable(entry: &Judged) -> Result<&Record> {
    let why = match (&entry.verdict, &entry.record) {
        (Verdict::Unknown(why), _) => {
            format!(
                "{why}; if it is gone, clear it with `runlock break {}`",
                entry.id
            )
        }
        _ if !entry.is_mine() => "it is another user's".into(),
        (_, Err(damage)) => damage.reason.clone(),
        (_, Ok(record)) => match record.grant {
            Some(Grant::Guard) => format!(
                "pid {} holds it through the library",
                record.header.process.pid
            ),
            Some(Grant::Lease { .. }) => return Ok(record),
            _ if record.header.version.is_some() || entry.is_in_my_domain => return Ok(record),
            _ => "version 0.1 runs it in a sandbox or container; stop it from there".into(),
        },
    };
    Err(Cause::NotStoppable { id: entry.id, why }.into())
}
