//! Manages a call's place in the queue: its number, its record, its heartbeat and its ticket.

use std::time::{Duration, Instant, SystemTime};

use crate::lock::admission::contender::Place;
use crate::lock::request::Request;
use crate::lock::store::notes::SIGN_OF_LIFE;
use crate::lock::store::queue::{Queue, QueueRecord};
use crate::lock::store::records::Store;
use crate::lock::store::ticket::Ticket;
use crate::record::{Header, Id};
use crate::sys;
use crate::sys::clock;

/// The most that a priority can move a call's place. The limit ensures that no waiter starves.
pub const MAX_PLACE_OFFSET: Duration = Duration::from_secs(600);
const SHORTEST_BEAT: Duration = Duration::from_millis(250);

pub struct QueuePlace {
    number: Option<Place>,
    delay_s: f64,
    record: Option<QueueRecord>,
    ticket: Option<Ticket>,
    last_beat: Instant,
    id: Id,
    /// Whether this waiter has told the others that it lacks only capacity or ports.
    lacks_share: bool,
}

impl QueuePlace {
    pub fn new(request: &Request, store: &Store) -> Self {
        let ticket = request
            .ticket
            .as_ref()
            .map(|ticket| Ticket::new(ticket, &request.header));
        let number = ticket
            .as_ref()
            .and_then(|ticket| ticket.kept_place(&store.folder));
        Self {
            number,
            delay_s: request.delay_s,
            record: None,
            ticket,
            last_beat: Instant::now(),
            id: request.header.id,
            lacks_share: false,
        }
    }

    /// Returns the call's place, and chooses it on first use. A place is the time in microseconds, plus the
    /// priority's offset. If the last waiter is further in the future than any priority explains, the clock has
    /// stepped back, so that waiter's time is used instead.
    pub fn number(&mut self, queue: &Queue) -> Place {
        *self.number.get_or_insert_with(|| {
            let now = clock::now()
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_micros() as Place;
            let last = queue.entries.last().map_or(0, |last| last.place);
            let explained = now.saturating_add(MAX_PLACE_OFFSET.as_micros() as Place + 1_000_000);
            let arrival = if last > explained {
                last.saturating_add(1)
            } else {
                now
            };
            arrival.saturating_add_signed((self.delay_s * 1e6) as i64)
        })
    }

    /// Publishes the queue record, unless an up-to-date one exists. Returns whether it published one.
    pub fn join_queue(&mut self, store: &Store, header: &Header) -> sys::Result<bool> {
        let is_there = self
            .record
            .as_ref()
            .is_some_and(|record| record.describes(header));
        if is_there {
            return Ok(false);
        }
        let Some(number) = self.number else {
            return Ok(false);
        };
        let record = QueueRecord::publish(store, header, number)?;
        for &run in &header.terms.outer {
            store.folder.note_waiter_inside(run);
        }
        if let Some(outdated) = self.record.replace(record) {
            let _ = outdated.entry.remove(store);
        }
        Ok(true)
    }

    /// Tells other waiters whether this call lacks only capacity or ports. When that stops being true, the waiters
    /// behind it are woken.
    pub fn say_if_lacking_share(&mut self, store: &Store, lacks_share: bool) {
        if lacks_share && !self.lacks_share {
            store.folder.note_lacking_share(self.id);
        } else if !lacks_share && self.lacks_share {
            store.folder.forget_lacking_share(self.id);
            store.folder.notify(self.id);
        }
        self.lacks_share = lacks_share;
    }

    pub fn leave_queue(&mut self, store: &Store) {
        if let Some(record) = self.record.take() {
            let _ = record.entry.remove(store);
        }
        self.say_if_lacking_share(store, false);
    }

    /// Touches the waiter's files to show that it is alive. Returns false if others may already have treated it as
    /// absent.
    pub fn show_life(&mut self, store: &Store, header: &Header) -> bool {
        let silence = self.last_beat.elapsed();
        if silence < SHORTEST_BEAT {
            return true;
        }
        self.last_beat = Instant::now();
        self.refresh_ticket();
        for &run in &header.terms.outer {
            store.folder.note_waiter_inside(run);
        }
        if let Some(record) = &self.record
            && !record.touch(store)
        {
            self.record = None;
            return false;
        }
        silence < SIGN_OF_LIFE
    }

    pub fn keep_ticket(&mut self, store: &Store) -> sys::Result<()> {
        match (&mut self.ticket, self.number, &self.record) {
            (Some(ticket), Some(number), None) => ticket.keep(&store.folder, number),
            _ => Ok(()),
        }
    }

    pub fn refresh_ticket(&self) {
        if let Some(ticket) = &self.ticket {
            ticket.refresh();
        }
    }

    pub fn spend_ticket(&mut self, store: &Store) {
        if let Some(ticket) = self.ticket.take() {
            ticket.spend(&store.folder);
        }
    }
}
