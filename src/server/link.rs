//! The link: the one process that talks to the server for a call.
//!
//! It is forked before any host is looked up, and never forks itself. It has a session of its own, so that it goes
//! on speaking while the run is suspended, and it lives until both the wrapper and the keeper have gone.

use std::os::fd::AsFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::advice::Advice;
use super::question::Question;
use super::session_locks::SessionLocks;
use super::snapshot::ServerSnapshot;
use super::{peer, proof};
use crate::admission::contender::Place;
use crate::record::listing::Listing;
use crate::record::{Header, Id, Slot};
use crate::sys;
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::fork::Forked;
use crate::sys::{Life, Pid, Process, descriptors, fork, poll};

/// A holder speaks this often, so that no proxy takes its connection for idle.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// PostgreSQL cannot wait for any one of several locks, so the first in line for a slot keeps looking.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A waiter that nothing has woken looks at the whole queue only after this many waits.
const WAITS_BETWEEN_LOOKS: usize = 5;

#[derive(Serialize, Deserialize)]
pub enum LinkOrder {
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
        match fork::split()? {
            Forked::Parent { child } => Ok(Self {
                pid: child,
                parent: Pid::this(),
                orders,
                news,
            }),
            Forked::Child => fork::live_as_child(move || {
                drop((orders, news));
                if let Err(why) = serve(address, identity, from_wrapper, &to_wrapper) {
                    to_wrapper.send(&LinkNews::Failed(why));
                }
            }),
        }
    }

    /// Only its parent knows that the pid is still the link's.
    pub fn kill(self) {
        if self.parent == Pid::this() {
            fork::kill_and_reap(self.pid);
        }
    }
}

fn serve(
    address: &Address,
    me: &Identity,
    mut orders: Receiver<LinkOrder>,
    news: &Sender<LinkNews>,
) -> Result<(), String> {
    fork::take_keepers_name();
    fork::step_aside(fork::Environment::NotNeeded).map_err(|error| error.to_string())?;
    descriptors::detach_from_caller();
    let mut locks = SessionLocks::new(proof::connect(address, me.id, &me.application_name)?);
    news.send(&LinkNews::Connected);
    let lost = |why| format!("lost the server at {address}: {why}");
    if wait(&mut locks, me, &mut orders, news).map_err(lost)? {
        hold(&locks, &mut orders, news).map_err(lost)?;
    }
    Ok(())
}

/// Returns whether the lock was had.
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
        // The snapshot only gives order. Whether the lock is had is for the server to say.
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
        // There is another look after announcing, so that of two calls that close a cycle, at least one sees it.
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
            // A call that holds up others looks every time, because a cycle may close anywhere.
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
        // A question may have crossed with the grant.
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
