//! One call's session on the server, as its name and its advisory locks show it.

use super::numbers;
use super::numbers::{Role, Subject};
use crate::lock::admission::contender::Place;
use crate::record::listing::{Listing, State};
use crate::record::{Header, Id, Limit, MAX_SLOTS};
use crate::sys::machine;

/// Returns the session's `application_name`, which is all that other machines learn about a call. The server
/// truncates it to 63 bytes, so the lock's name comes last.
pub fn application_name(header: &Header) -> String {
    let host = machine::host_name().replace(' ', "_");
    let pid = header.parent.unwrap_or(header.process).pid;
    let name = format!(
        "runlock {} {pid} {host} {}",
        header.id,
        header.terms.keys.label()
    );
    name.chars()
        .map(|c| {
            if c.is_ascii_graphic() || c == ' ' {
                c
            } else {
                '?'
            }
        })
        .take(63)
        .collect()
}

/// One call's session on the server.
pub struct Peer {
    pub id: Id,
    pub listing: Listing,
    pub label: String,
    pub held: Vec<Subject>,
    awaited: Vec<Subject>,
    pub inside: Vec<Subject>,
    pub limit: Limit,
    pub place: Option<Place>,
    pub is_present: bool,
    /// Whether it has sent nothing for a while, though it is not blocked.
    is_idle: bool,
}

impl Peer {
    pub fn parse(application_name: &str, is_idle: bool) -> Option<Self> {
        let mut words = application_name.splitn(5, ' ').skip(1);
        let id = words.next()?.parse().ok()?;
        let pid = words.next()?.parse().ok();
        let host = words.next().map(String::from);
        Some(Self {
            id,
            listing: Listing {
                id: Some(id),
                pid,
                host,
                ..Listing::default()
            },
            label: words.next().unwrap_or_default().into(),
            held: Vec::new(),
            awaited: Vec::new(),
            inside: Vec::new(),
            limit: Limit::Shared,
            place: None,
            is_present: false,
            is_idle,
        })
    }

    pub fn note(&mut self, subject: Subject, role: Role, is_exclusive: bool) {
        match role {
            Role::Gate => self.held.push(subject),
            Role::Slot(slot) => self.listing.slot = Some(slot),
            Role::Inside => self.inside.push(subject),
            Role::Awaited(_) => self.awaited.push(subject),
            // Only an exclusive lock shows ownership. A session that waits for one of these holds it in shared mode
            // for an instant.
            Role::Place if is_exclusive => self.place = Some(numbers::place_of(subject)),
            Role::Presence if is_exclusive => self.is_present = true,
            Role::Place | Role::Presence => {}
        }
        // An idle waiter must be suspended, because a running waiter is always either blocked or sending queries.
        if self.is_idle && !self.awaited.is_empty() {
            self.listing.state = State::Suspended;
        }
        match role {
            Role::Awaited(limit) => self.limit = limit,
            Role::Gate if is_exclusive => self.limit = Limit::Exclusive,
            // A holder does not say how many slots it allows. Callers must agree on that.
            Role::Slot(_) if self.awaited.is_empty() => self.limit = Limit::Slots(MAX_SLOTS),
            _ => {}
        }
    }

    /// Whether the call holds all of its locks. A call that is still taking them does not count as a holder.
    pub fn is_holder(&self) -> bool {
        let has_keys = self.awaited.iter().all(|key| self.held.contains(key));
        let has_slot = self.listing.slot.is_some() || !matches!(self.limit, Limit::Slots(_));
        !self.held.is_empty() && has_keys && has_slot
    }

    pub fn keys(&self) -> &[Subject] {
        if self.is_holder() {
            &self.held
        } else {
            &self.awaited
        }
    }
}
