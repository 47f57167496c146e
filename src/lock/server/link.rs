//! The link is the only process that talks to the server for a call.
//!
//! It is a fresh process of this program, and only the link resolves host names and loads the system's root
//! certificates. It runs in its own process session, so that it keeps talking to the server while the run is
//! suspended. It lives until both the wrapper and the keeper have ended.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::question::Question;
use super::session_locks::SessionLocks;
use super::snapshot::ServerSnapshot;
use super::{peer, proof};
use crate::lock::admission::contender::Place;
use crate::pg::address::Address;
use crate::record::listing::Listing;
use crate::record::{Header, Id, Slot};
use crate::sys;
use crate::sys::channel;
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::fork::Environment;
use crate::sys::{Life, Pid, Process, descriptors, fork, poll};

/// How often a holder sends a query, so that no proxy closes its connection as idle.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// How often the first waiter for a slot polls. PostgreSQL cannot wait for whichever of several locks is freed first.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A waiter that has not been woken reads the whole queue again only after this many waits.
const WAITS_BETWEEN_LOOKS: usize = 5;

const ROLE: &str = "link";

#[derive(Serialize, Deserialize)]
pub enum LinkOrder {
    /// The first order. The URL is sent this way, and not as an argument, because it may contain a password.
    Connect {
        url: String,
        me: Identity,
    },
    Ask(Box<Question>, Option<Place>),
    Release,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum LinkNews {
    Connected,
    Granted {
        slot: Option<Slot>,
        holds_locks: bool,
    },
    Waiting {
        holders: Vec<Listing>,
        ahead: usize,
        place: Option<Place>,
    },
    Deadlock(Vec<Listing>),
    /// The wrapper is suspended, so the link has left the queue and ended.
    SteppedBack,
    Awaited(bool),
    Failed(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    id: Id,
    application_name: String,
    wrapper: Process,
}

impl Identity {
    pub fn of(header: &Header) -> Self {
        Self {
            id: header.id,
            application_name: peer::application_name(header),
            wrapper: header.process,
        }
    }

    fn is_suspended(&self) -> bool {
        self.wrapper
            .life()
            .is_ok_and(|life| life == Life::Suspended)
    }
}

/// The link as the wrapper and the keeper see it.
pub struct Link {
    pid: Pid,
    parent: Pid,
    pub orders: Sender<LinkOrder>,
    pub news: Receiver<LinkNews>,
}

impl Link {
    pub fn start(address: &Address, identity: &Identity) -> sys::Result<Self> {
        let (orders, from_wrapper) = channel()?;
        let (to_wrapper, news) = channel()?;
        let pid = fork::start_anew(ROLE, from_wrapper, to_wrapper)?;
        orders.send(&LinkOrder::Connect {
            url: address.url.clone(),
            me: identity.clone(),
        });
        Ok(Self {
            pid,
            parent: Pid::this(),
            orders,
            news,
        })
    }

    /// Kills and reaps the link if this process is its parent. Only the parent can be sure that the pid has not been
    /// reused.
    pub fn kill(self) {
        if self.parent == Pid::this() {
            fork::kill_and_reap(self.pid);
        }
    }
}

/// If this process was started as a link, does the link's work and exits. Otherwise it returns at once.
pub fn serve_if_link(words: &[OsString]) {
    if !fork::was_started_anew(ROLE, words) {
        return;
    }
    fork::take_keepers_name();
    if let Ok((orders, news)) = channel::of_standard_streams()
        && let Err(why) = serve(orders, &news)
    {
        news.send(&LinkNews::Failed(why));
    }
    fork::exit_now(0)
}

fn serve(mut orders: Receiver<LinkOrder>, news: &Sender<LinkNews>) -> Result<(), String> {
    fork::step_aside(Environment::Needed).map_err(|error| error.to_string())?;
    let Some(LinkOrder::Connect { url, me }) = orders.receive() else {
        return Ok(());
    };
    // Parse the URL before detaching, because it may name files relative to the caller's folder.
    let address = Address::parse(url.as_ref()).map_err(|error| error.to_string())?;
    let (address, me) = (&address, &me);
    descriptors::detach_from_caller();
    let mut locks = SessionLocks::new(proof::connect(address, me.id, &me.application_name)?);
    news.send(&LinkNews::Connected);
    let lost = |why| format!("lost the server at {address}: {why}");
    if wait(&mut locks, me, &mut orders, news).map_err(lost)? {
        hold(&locks, &mut orders, news).map_err(lost)?;
    }
    Ok(())
}

/// Waits for the lock on the server. Returns whether the call got it.
fn wait(
    locks: &mut SessionLocks,
    me: &Identity,
    orders: &mut Receiver<LinkOrder>,
    news: &Sender<LinkNews>,
) -> Result<bool, String> {
    let Some(LinkOrder::Ask(mut question, kept_place)) = orders.receive() else {
        return Ok(false);
    };

    let mut last_told = LinkNews::Connected;
    loop {
        let snapshot = ServerSnapshot::take(&locks.connection)?;
        let keys = snapshot.unlent_keys(&question.terms);
        let place = locks
            .place()
            .or(kept_place)
            .unwrap_or_else(|| snapshot.new_place(question.delay_s));
        let (advice, ahead) = snapshot.advise(me.id, place, &keys, &question);
        if me.is_suspended() {
            news.send(&LinkNews::SteppedBack);
            return Ok(false);
        }
        // The snapshot only decides the order. The server's answer decides whether the call gets the lock.
        match &advice {
            Advice::Try(slot) if locks.try_take(&keys, question.terms.limit, *slot)? => {
                return Ok(news.send(&LinkNews::Granted {
                    slot: *slot,
                    holds_locks: !keys.is_empty(),
                }));
            }
            Advice::Deadlock(blockers) => {
                news.send(&LinkNews::Deadlock(blockers.clone()));
                return Ok(false);
            }
            _ => {}
        }
        // Take another snapshot after announcing, so that when two calls complete a cycle, at least one sees it.
        if question.may_wait && locks.announce(&keys, &question, place)? {
            continue;
        }
        let waiting = LinkNews::Waiting {
            holders: snapshot.holders_of(&keys),
            ahead,
            place: locks.place(),
        };
        if waiting != last_told {
            news.send(&waiting);
            last_told = waiting;
        }
        pause(&advice, &question, locks, me, orders)?;
        while orders.has_news() {
            let Some(LinkOrder::Ask(newer, _)) = orders.receive() else {
                return Ok(false);
            };
            question = newer;
        }
    }
}

/// Waits until another look at the server is worthwhile.
fn pause(
    advice: &Advice,
    question: &Question,
    locks: &SessionLocks,
    me: &Identity,
    orders: &Receiver<LinkOrder>,
) -> Result<(), String> {
    match *advice {
        Advice::WaitFor(number) if question.may_wait => {
            // A call that holds up others takes a snapshot after every wait, because a cycle may form anywhere.
            let waits = if question.holds_up.is_empty() {
                WAITS_BETWEEN_LOOKS
            } else {
                1
            };
            for _ in 0..waits {
                if locks.wait_a_moment_for(number)? || orders.has_news() || me.is_suspended() {
                    break;
                }
            }
        }
        Advice::Try(_) => orders.wait_for_news(POLL_INTERVAL / 5),
        _ => orders.wait_for_news(POLL_INTERVAL),
    }
    Ok(())
}

fn hold(
    locks: &SessionLocks,
    orders: &mut Receiver<LinkOrder>,
    news: &Sender<LinkNews>,
) -> Result<(), String> {
    let mut was_awaited = false;
    loop {
        if !orders.has_buffered() {
            poll::readable(&[orders.as_fd(), locks.connection.alarm()], HEARTBEAT);
        }
        // Ignore a question, which may have been sent before the grant arrived. Anything else releases the lock.
        if orders.has_news() && !matches!(orders.receive(), Some(LinkOrder::Ask(..))) {
            return locks.release();
        }
        let is_awaited = locks.heartbeat()?;
        if is_awaited != was_awaited {
            was_awaited = is_awaited;
            news.send(&LinkNews::Awaited(is_awaited));
        }
    }
}
