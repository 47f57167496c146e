//! Implements `--server`, which also takes the lock as session-level advisory locks in PostgreSQL.
//!
//! A call asks the server once this machine would admit it, and publishes its local claim once the server has granted
//! the lock. A child process, the *link*, does all the communication, and owns the connection until the run is over.

mod advice;
mod link;
mod numbers;
mod peer;
mod proof;
mod question;
mod session_locks;
mod snapshot;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use self::link::{Identity, Link, LinkNews, LinkOrder};
use self::snapshot::ServerSnapshot;
use super::admission::contender::Place;
use crate::error::{Cause, Result};
use crate::pg::connection::Connection;
use crate::record::listing::LockStatus;
use crate::record::{Header, Id, Keys};
use crate::sys::poll;

pub use self::link::serve_if_link;
pub use self::question::{Answer, Question};

/// The address of a server. A build without the `postgres` feature defines a placeholder with this name.
pub type Address = crate::pg::address::Address;

/// How long a waiter that has lost its connection waits before it reconnects.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);

pub fn status(
    address: &Address,
    wanted: Option<&Keys>,
    known: &[&Keys],
) -> Result<Vec<LockStatus>> {
    let snapshot = Connection::open(address, "runlock")
        .map_err(String::from)
        .and_then(|connection| ServerSnapshot::take(&connection));
    Ok(snapshot
        .map_err(|why| {
            Cause::Server(format!(
                "cannot list the locks on the server at {address}: {why}"
            ))
        })?
        .status(wanted, known))
}

/// Connects as a run would, and describes the server. Fails if the server cannot provide mutual exclusion.
pub fn examine(address: &Address) -> Result<String> {
    let id = Id::random();
    let connection =
        proof::connect(address, id, &format!("runlock {id}")).map_err(Cause::Server)?;
    let reached = connection
        .row("SELECT current_setting('server_version'), current_database(), session_user");
    let [version, database, user] = reached.map_err(|failure| Cause::Server(failure.into()))?;
    Ok(format!(
        "{address}, database {database}, user {user}; PostgreSQL {version}; its locks work"
    ))
}

/// The state of a waiting call's exchange with the server.
pub struct Server {
    address: Address,
    identity: Identity,
    link: Option<Link>,
    is_first_connection_pending: bool,
    asked: Option<Question>,
    answer: Answer,
    /// The place in the server's queue, which is kept from one connection to the next.
    place: Option<Place>,
    has_waited: bool,
    retry_at: Instant,
}

impl Server {
    /// Starts connecting at once, so that an unreachable server fails the call before it waits for anything.
    pub fn connect(address: &Address, header: &Header) -> Result<Self> {
        let identity = Identity::of(header);
        Ok(Self {
            link: Some(Link::start(address, &identity)?),
            address: address.clone(),
            identity,
            is_first_connection_pending: true,
            asked: None,
            answer: Answer::Pending,
            place: None,
            has_waited: false,
            retry_at: Instant::now(),
        })
    }

    pub fn is_connecting(&mut self) -> Result<bool> {
        if self.is_first_connection_pending {
            self.hear("")?;
        }
        Ok(self.is_first_connection_pending)
    }

    /// Sends the question, and returns the latest answer without blocking. `alarm` becomes readable when the answer
    /// may have changed.
    pub fn ask(&mut self, question: Question) -> Result<Answer> {
        self.hear(&question.terms.keys.label())?;
        if matches!(self.answer, Answer::Granted(slot) if !question.slots.contains(&slot)) {
            // Give the granted slot back, because another call on this machine has taken it in the meantime.
            self.stand_down();
        }
        if self.link.is_none() && Instant::now() >= self.retry_at {
            self.link = Some(Link::start(&self.address, &self.identity)?);
        }
        if let Some(link) = &self.link
            && self.asked.as_ref() != Some(&question)
        {
            link.orders
                .send(&LinkOrder::Ask(Box::new(question.clone()), self.place));
            self.asked = Some(question);
        }
        Ok(self.answer.clone())
    }

    fn hear(&mut self, lock: &str) -> Result<()> {
        while let Some(link) = self.link.as_mut().filter(|link| link.news.has_news()) {
            let killed = || {
                LinkNews::Failed(format!(
                    "lost the server at {}: the process that kept runlock's connection open was killed",
                    self.address
                ))
            };
            match link.news.receive().unwrap_or_else(killed) {
                LinkNews::Connected => self.is_first_connection_pending = false,
                LinkNews::Granted { slot, holds_locks } => {
                    self.answer = Answer::Granted(slot);
                    // A nested call whose outer runs hold all its keys needs no session.
                    if !holds_locks && let Some(link) = self.link.take() {
                        link.kill();
                        self.retry_at = Instant::now() + RETRY_INTERVAL;
                    }
                }
                LinkNews::Waiting {
                    holders,
                    ahead,
                    place,
                } => {
                    self.answer = Answer::Wait {
                        holders,
                        ahead,
                        trouble: None,
                    };
                    self.has_waited = true;
                    self.place = place.or(self.place);
                }
                LinkNews::Deadlock(blockers) => {
                    return Err(Cause::deadlock(lock.into(), blockers.into_iter()).into());
                }
                LinkNews::SteppedBack => self.stand_down(),
                LinkNews::Failed(why) if self.has_waited => {
                    self.stand_down();
                    self.answer = Answer::Wait {
                        holders: Vec::new(),
                        ahead: 0,
                        trouble: Some(why),
                    };
                    self.retry_at = Instant::now() + RETRY_INTERVAL;
                }
                LinkNews::Failed(why) => return Err(Cause::Server(why).into()),
                LinkNews::Awaited(_) => {}
            }
        }
        Ok(())
    }

    /// Ends the session, which gives up any lock or place in the queue that the call has on the server.
    pub fn stand_down(&mut self) {
        if let Some(link) = self.link.take() {
            link.kill();
        }
        self.asked = None;
        self.answer = Answer::Pending;
        self.has_waited = true;
        self.retry_at = Instant::now();
    }

    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.link.as_ref().map(|link| link.news.as_fd())
    }

    pub fn into_session(mut self) -> Option<Session> {
        self.link.take().map(|link| Session {
            link,
            is_awaited: false,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stand_down();
    }
}

/// The link of a call that holds the server's lock. It lasts until it is closed, or its last user has died.
pub struct Session {
    link: Link,
    is_awaited: bool,
}

impl Session {
    /// Returns a file descriptor that becomes readable when the session may have been lost.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.link.news.as_fd()
    }

    pub fn is_lost(&mut self) -> bool {
        while self.link.news.has_news() {
            let Some(LinkNews::Awaited(is_awaited)) = self.link.news.receive() else {
                return true;
            };
            self.is_awaited = is_awaited;
        }
        false
    }

    /// Whether a call on any machine waits for this lock, as of a few seconds ago.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Releases the locks, and waits briefly for the server to confirm that, so that the next caller finds them free.
    pub fn close(mut self) {
        self.link.orders.send(&LinkOrder::Release);
        let deadline = Instant::now() + FAREWELL_PATIENCE;
        while !self.is_lost() && Instant::now() < deadline {
            poll::readable(
                &[self.alarm()],
                deadline.saturating_duration_since(Instant::now()),
            );
        }
        self.reap();
    }

    /// Reaps the link process, once the session has been closed.
    pub fn reap(self) {
        self.link.kill();
    }
}
