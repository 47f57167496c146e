//! The wait for a lock: try, take a place in the queue, sleep, and try again.
//!
//! The caller drives it by calling `advance` until that gives a claim. In between, it is free to show how things
//! stand, or to give up by dropping the wait.

mod attempt;
mod obstacle;
mod place;
mod sleep;
mod takeover;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::attempt::{Attempt, Seeker};
use self::obstacle::{Blocked, Obstacle};
pub use self::place::MAX_PLACE_OFFSET;
use self::place::QueuePlace;
pub(super) use self::sleep::CHECK_INTERVAL;
use self::sleep::Sleep;
use self::takeover::Takeover;
use super::server::Server;
use super::store::{Focus, Store};
use super::{Cause, Claim, Lapse, Request, Result, WaitStatus};
use crate::record::{Header, Id, Judged};
use crate::sys::{Errno, ProcessInfo};

/// How long past its limit a call waits out something that is about to pass, so that a free lock is won.
const TRANSIENT_PATIENCE: Duration = Duration::from_secs(2);
const HOLDERS_REMEMBERED: usize = 100;

pub enum Progress {
    Claimed(Box<Claim>),
    /// The call has its place in the queue. The status is news if it has just been worked out.
    Waiting {
        status: Arc<WaitStatus>,
        is_news: bool,
    },
    /// These processes outlived a killed run, and have just been told to end.
    EndingLeftovers(Vec<ProcessInfo>),
    /// There is nothing to tell.
    Pending,
    Stopped,
}

pub struct Wait<'a> {
    request: &'a Request,
    store: Arc<Store>,
    /// The request's header, with the runs that it is inside as of the last attempt.
    header: Header,
    place: QueuePlace,
    server: Option<Server>,
    deadline: Option<Instant>,
    /// The fewest waiters ahead and the most holders that were seen, and when that last improved.
    best_seen: (usize, usize, Instant),
    /// How many times in a row the call has tried again without being woken.
    retries: u32,
    takeover: Takeover,
    sleep: Option<Sleep>,
    /// The holders that were seen in the way.
    pub waited_for: Vec<Id>,
    /// The lease that this step should have run in.
    pub lapse: Option<Lapse>,
    /// The records of the dead that this call has removed, for the caller to take.
    pub cleared: Vec<Judged>,
}

fn open_store(request: &Request) -> Result<Arc<Store>> {
    let holder = request.header.terms.holder.clone().or(request
        .ancestry
        .holder
        .as_ref()
        .map(|it| it.name.clone()));
    let focus = Focus {
        keys: request.header.terms.keys.clone(),
        holder,
    };
    let store = Store::open_or_create(&request.location, &request.judge)
        .map_err(|it| request.location.blame(it))?;
    Ok(Arc::new(Store {
        focus: Some(focus),
        ..store
    }))
}

impl<'a> Wait<'a> {
    pub fn begin(request: &'a Request) -> Result<Self> {
        let began = Instant::now();
        // This comes first, so that the process that talks to the server has no lock file open.
        let server = request
            .server
            .as_ref()
            .map(|address| Server::connect(address, &request.header))
            .transpose()?;
        let store = open_store(request)?;
        Ok(Self {
            request,
            header: Header {
                local: store.held.is_local(),
                ..request.header.clone()
            },
            place: QueuePlace::new(request, &store),
            store,
            server,
            deadline: request.wait.and_then(|limit| began.checked_add(limit)),
            best_seen: (usize::MAX, 0, began),
            retries: 0,
            takeover: Takeover::default(),
            sleep: None,
            waited_for: Vec::new(),
            lapse: None,
            cleared: Vec::new(),
        })
    }

    /// Makes one attempt, or sleeps for a moment. A sleep ends early if one of `alarms` turns readable.
    /// At `refresh_at` the status is worked out afresh, which costs a listing of the queue.
    pub fn advance(
        &mut self,
        alarms: &[BorrowedFd],
        refresh_at: Option<Instant>,
    ) -> Result<Progress> {
        let mut vanishings = 0;
        loop {
            let result = match self.sleep.take() {
                Some(sleep) => self.nap(sleep, alarms, refresh_at),
                None => self.attempt(),
            };
            match result {
                // A cleaner may remove an empty folder at any moment.
                Err(error)
                    if vanishings < 3
                        && matches!(error.cause(), Cause::System(it) if it.is(Errno::ENOENT)) =>
                {
                    vanishings += 1;
                    self.store = open_store(self.request)?;
                }
                other => return other.map_err(|error| self.request.location.blame(error)),
            }
        }
    }

    /// The request's header, with the runs that it was inside at the last attempt.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Leaves the queue and spends the ticket. That wakes the next waiter, so it is left until the command runs.
    pub fn finish(&mut self) {
        self.place.spend_ticket(&self.store);
        self.place.leave_queue(&self.store);
    }

    fn attempt(&mut self) -> Result<Progress> {
        let is_overdue = self
            .deadline
            .is_some_and(|deadline| Instant::now() >= deadline);
        let seeker = Seeker {
            request: self.request,
            store: &self.store,
            header: &mut self.header,
            place: &mut self.place,
            server: &mut self.server,
            lapse: &mut self.lapse,
            cleared: &mut self.cleared,
            may_wait: !is_overdue,
        };
        let blocked = match seeker.try_acquire()? {
            Attempt::Claimed(claim) => return Ok(Progress::Claimed(claim)),
            Attempt::Blocked(blocked) => blocked,
        };
        let in_the_way = blocked
            .status
            .holders
            .iter()
            .filter_map(|(_, holder)| holder.id);
        for id in in_the_way.filter(|_| !blocked.is_transient) {
            if self.waited_for.len() < HOLDERS_REMEMBERED && !self.waited_for.contains(&id) {
                self.waited_for.push(id);
            }
        }
        let leftovers =
            self.takeover
                .end_leftovers(&self.store.folder, &blocked.ending, is_overdue);
        if !leftovers.is_empty() {
            return Ok(Progress::EndingLeftovers(leftovers));
        }
        self.place.keep_ticket(&self.store, &self.header)?;
        let deadline = self.deadline_for(&blocked);
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(match &blocked.status.server_trouble {
                Some(trouble) => Cause::Server(trouble.clone()).into(),
                None => Cause::Busy(WaitStatus::clone(&blocked.status)).into(),
            });
        }
        // There is no sleep before another attempt, because only from now on can others see this call and wake it.
        if !matches!(blocked.obstacle, Obstacle::Connecting)
            && self.place.join_queue(&self.store, &self.header)?
        {
            self.store = open_store(self.request)?;
            return Ok(Progress::Pending);
        }
        self.sleep = Sleep::new(
            &self.store,
            blocked,
            deadline,
            is_overdue,
            &mut self.retries,
            self.header.id,
        )?;
        Ok(self
            .sleep
            .as_ref()
            .map_or(Progress::Pending, |sleep| shown(sleep, true)))
    }

    /// In a burst of calls, the patience for what is about to pass counts from the last sign of progress.
    fn deadline_for(&mut self, blocked: &Blocked) -> Option<Instant> {
        let (ahead, holders) = (blocked.queue_length, blocked.status.holders.len());
        let (fewest, most, _) = self.best_seen;
        if ahead < fewest || holders > most {
            self.best_seen = (ahead.min(fewest), holders.max(most), Instant::now());
        }
        match blocked.obstacle {
            // The server's link has time limits of its own.
            Obstacle::Connecting | Obstacle::Asking => None,
            _ if blocked.is_transient => {
                Some(self.deadline?.max(self.best_seen.2) + TRANSIENT_PATIENCE)
            }
            _ => self.deadline,
        }
    }

    fn nap(
        &mut self,
        sleep: Sleep,
        alarms: &[BorrowedFd],
        refresh_at: Option<Instant>,
    ) -> Result<Progress> {
        let is_due = sleep.nap(self.server.as_ref(), alarms, refresh_at);
        if self.request.obeys_stop && self.store.folder.take_stop_request(self.header.id) {
            return Ok(Progress::Stopped);
        }
        let has_kept_place = self.place.show_life(&self.store, &self.header);
        if is_due
            || !has_kept_place
            || sleep
                .blocked
                .obstacle
                .has_changed(&self.store, &self.header)?
        {
            // The folder is opened by path each time, to be where everyone else is even if it was replaced.
            self.store = open_store(self.request)?;
            return Ok(Progress::Pending);
        }
        Ok(shown(self.sleep.insert(sleep), false))
    }
}

fn shown(sleep: &Sleep, is_news: bool) -> Progress {
    if sleep.is_shown {
        Progress::Waiting {
            status: Arc::clone(&sleep.blocked.status),
            is_news,
        }
    } else {
        Progress::Pending
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.place.leave_queue(&self.store);
        self.place.refresh_ticket();
    }
}
