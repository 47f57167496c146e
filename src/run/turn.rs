//! The steps that a run and a lease share: building the request, waiting for the lock, and preparing the slots.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::event::{CallEvent, Observer};
use super::options::Call;
use crate::capacity;
use crate::error;
use crate::history;
use crate::history::recorder::Recorder;
use crate::lock::claim::Claim;
use crate::lock::request::{Intent, Request};
use crate::lock::wait::{Progress, Wait};
use crate::resources::allocator::ResourceAllocator;
use crate::resources::slots::Slots;
use crate::supervise::cancel::CancelWatch;
use crate::supervise::job::Host;
use crate::supervise::outcome::{CancelReason, NotRun};

/// `--workers auto` leaves cores for the runs that have ended within this time, because they are likely to come back.
const RECENT_RUNS_WINDOW: Duration = Duration::from_secs(600);

/// Works out what a call that runs `command` needs from the machine and from the queue.
pub fn intent(call: &Call, command: &[OsString]) -> error::Result<Intent<'static>> {
    capacity::intent(
        &call.sharing,
        &call.lock.location,
        call.workplace.signature(command),
    )
}

/// Checks what a call asks for, and turns it into a request for the lock.
pub fn request<'a>(
    call: &'a Call,
    intent: Intent,
) -> error::Result<(Request, ResourceAllocator<'a>)> {
    let mut request = Request::new(&call.lock, &call.workplace, intent)?;
    let mut recent_runs = Vec::new();
    if call.resource_request.shares_cores() {
        recent_runs = history::recent_runs(&call.lock.location, RECENT_RUNS_WINDOW);
    }
    let allocator = ResourceAllocator::new(
        &call.resource_request,
        &call.workplace,
        &mut request,
        recent_runs,
    )?;
    Ok((request, allocator))
}

/// Creates the recorder that writes the call's report and its row in the history.
pub fn recorder<'a>(call: &'a Call, observer: &'a dyn Observer) -> Recorder<'a> {
    Recorder::new(
        &call.lock,
        call.report.as_deref(),
        call.conflict_code,
        observer,
    )
}

/// The result of a successful wait for the lock.
pub struct Turn {
    pub claim: Claim,
    /// Whether the call had to wait behind somebody.
    pub has_waited: bool,
}

impl Turn {
    /// Runs the resources' `setup` and `before`, which may take long.
    pub fn make_ready(
        &mut self,
        slots: &mut Slots,
        wait: &mut Wait,
        cancel: &CancelWatch,
        recorder: &mut Recorder,
    ) -> Result<(), NotRun> {
        let has_scripts = slots.has_scripts();
        if has_scripts {
            // Leave the queue now, so that the waiters behind this call can take other slots meanwhile.
            wait.finish();
        }
        slots.deadline = wait.deadline();
        let began = Instant::now();
        let mut host = Host {
            held_lock: self.claim.held_lock_mut(),
            signals: cancel.signals,
        };
        let prepared = slots.prepare(&mut host, cancel);
        if has_scripts {
            recorder.prepared = began.elapsed();
        }
        prepared
    }
}

/// Waits until the call has claimed the lock, and reports progress to the observer. Fails if the wait is cancelled or
/// ends in an error.
pub fn await_turn(
    wait: &mut Wait,
    allocator: &mut ResourceAllocator,
    cancel: &CancelWatch,
    call: &Call,
    recorder: &mut Recorder,
    observer: &dyn Observer,
) -> Result<Turn, NotRun> {
    let began = Instant::now();
    let mut has_waited = false;
    let mut refresh_at = None;
    loop {
        let progress = wait.advance(allocator, &cancel.alarms(), refresh_at);
        for cleared in wait.take_cleared() {
            history::append_killed(&call.lock.location, &cleared, observer);
        }
        if let Some(lapse) = recorder.note_wait(wait, began.elapsed()) {
            observer.call_event(CallEvent::Lapsed(lapse));
        }
        match progress? {
            Progress::Claimed(claim) => {
                recorder.header = Some(claim.held_lock().header().clone());
                observer.call_event(CallEvent::Acquired {
                    waited: recorder.waited,
                    slot: claim.held_lock().header().slot,
                });
                return Ok(Turn {
                    claim: *claim,
                    has_waited,
                });
            }
            Progress::Waiting { status, is_news } => {
                has_waited = true;
                if is_news {
                    refresh_at = observer
                        .refresh_interval()
                        .map(|interval| Instant::now() + interval);
                }
                // Check for cancellation before reporting. If the caller has gone, the message would appear after the
                // shell's prompt.
                if let Some(reason) = cancel.reason(has_waited) {
                    return Err(NotRun::Left(reason));
                }
                observer.call_event(CallEvent::Waiting {
                    status: &status,
                    is_news,
                });
                continue;
            }
            Progress::EndingLeftovers(leftovers) => {
                observer.call_event(CallEvent::EarlierLeftovers(&leftovers))
            }
            Progress::Stopped => return Err(NotRun::Left(CancelReason::Requested)),
            Progress::Pending => {}
        }
        if let Some(reason) = cancel.reason(has_waited) {
            return Err(NotRun::Left(reason));
        }
    }
}
