//! The *link* is the process that talks to the server for one resource of one run. This file has both directions of its
//! protocol, and the end that the wrapper and the keeper use.
//!
//! It is a separate process for three reasons. The wrapper must stay able to fork, which rules out threads and host
//! lookups. Its session must outlive the wrapper of a hold. And Ctrl-C must not wait for a slow statement.

mod building;
mod ending;
mod serving;

use std::cell::{Cell, RefCell};
use std::os::fd::AsFd;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::serving::serve_if_link;
use super::Trouble;
use super::developer::url::DatabaseUrl;
use super::names::RunName;
use crate::sys;
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::{Pid, Process, fork, poll};

const ROLE: &str = "database-link";
const TICK: Duration = Duration::from_millis(100);
/// The link exits right after its last reply.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

/// What the link needs to know about its run. The URL may have a password, so this is sent through the pipe.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub url: DatabaseUrl,
    pub run: RunName,
    /// The names of the developer's databases.
    pub protected: Vec<String>,
    /// The identity of the run's worktree.
    pub worktree: String,
    /// The test runner, if the run is one round of a watcher. The databases then last until that process ends.
    pub watcher: Option<Process>,
}

/// The orders, in the sequence of a run. Each comment gives the type of the reply.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Replies with `()`.
    Connect(Box<Assignment>),
    /// Replies with a [`Lookup`]. `recipe` is a digest of everything that decides the template's contents.
    FindTemplate {
        recipe: String,
        is_fresh: bool,
        must_build_alone: bool,
    },
    /// Drops the database in which `setup` ran. Replies with whether another build was under way meanwhile.
    DiscardBuild,
    /// Turns that database into the template. Replies with false, and discards it, if `setup` has changed nothing.
    FinishBuild { has_setup: bool },
    /// Replies with the runs that have databases but no session, as a `Vec<RunName>`.
    MakeCopy { per_worker: Option<bool> },
    /// Says that the command is about to start, and which of those runs this lock folder does not show as running.
    /// Replies with `()`.
    Start { unseen: Vec<RunName> },
    /// Decides whether the run's databases are kept. Replies with a [`Verdict`].
    Judge { has_failed: bool },
    /// Drops the run's databases unless they are kept, and ends the link. Replies with `()`.
    Finish,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Lookup {
    Found,
    /// Another call is building the template. Ask again later.
    BeingBuilt,
    /// This call must build the template, but has to wait for a different build first. Ask again later.
    BehindOtherBuild,
    /// This call must build the template, and the empty database for `setup` now exists.
    MustBuild,
    /// An earlier round of this watcher made the copy from other inputs.
    OutdatedCopy,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    /// The kept database that is most worth a look, if the run's databases are kept.
    pub kept: Option<String>,
    /// How many databases are kept in addition to that one.
    pub also_kept: usize,
    /// The developer's database, if the suite seems to have used it instead of its copy.
    pub strayed_to: Option<String>,
}

type Reply = Result<serde_json::Value, Trouble>;

pub struct Link {
    pid: Pid,
    parent: Pid,
    orders: Sender<Order>,
    replies: RefCell<Receiver<Reply>>,
    /// Whether the caller has stopped waiting for a reply. The link may then be busy for a long time.
    is_behind: Cell<bool>,
}

impl Link {
    pub fn start() -> sys::Result<Self> {
        let (orders, from_wrapper) = channel()?;
        let (to_wrapper, replies) = channel()?;
        Ok(Self {
            pid: fork::start_anew(ROLE, from_wrapper, to_wrapper)?,
            parent: Pid::this(),
            orders,
            replies: replies.into(),
            is_behind: Cell::new(false),
        })
    }

    /// Sends an order and waits for its reply. `should_stop` is called regularly, and its error ends the wait.
    pub fn ask<T: DeserializeOwned, E>(
        &self,
        order: &Order,
        mut should_stop: impl FnMut() -> Result<(), E>,
    ) -> Result<Result<T, Trouble>, E> {
        let mut replies = self.replies.borrow_mut();
        self.orders.send(order);
        self.is_behind.set(true);
        while !poll::readable(&[replies.as_fd()], TICK)[0] {
            should_stop()?;
        }
        self.is_behind.set(false);
        let killed =
            || Trouble::Failed("the process that connects runlock to PostgreSQL was killed".into());
        let reply = replies.receive().unwrap_or_else(|| Err(killed()));
        // The reply is of another type if it was meant for a keeper that has been killed since.
        let parse = |value| {
            serde_json::from_value(value).map_err(|error| Trouble::Failed(error.to_string()))
        };
        Ok(reply.and_then(parse))
    }

    /// Sends an order that belongs to the end of a run, which cannot be cancelled. If the link is still busy with an order
    /// that the caller stopped waiting for, this returns `None` at once, and the link carries out the new order later.
    pub fn tell<T: DeserializeOwned>(&self, order: &Order) -> Option<Result<T, Trouble>> {
        if self.is_behind.get() {
            self.orders.send(order);
            return None;
        }
        self.ask(order, || Ok::<(), ()>(())).ok()
    }

    /// Collects the link's process after it has been told to finish, so that it is no zombie in a container that has no
    /// init process. This does nothing in the keeper, which is not the link's parent.
    pub fn reap(&self) {
        let mut replies = self.replies.borrow_mut();
        let is_exiting = self.parent == Pid::this()
            && !self.is_behind.get()
            && poll::becomes_readable(replies.as_fd(), EXIT_PATIENCE);
        if is_exiting && replies.receive().is_none() {
            fork::wait_for(self.pid);
        }
    }
}
