//! Implements `--ticket`, which keeps a place in the queue after the call has ended. A ticket is not a queue record,
//! so it blocks nobody.

use std::fs::File;

use super::folder::Folder;
use super::marks::{Mark, TICKET_KEPT};
use crate::lock::admission::contender::Place;
use crate::record::Header;
use crate::sys;
use crate::text;

pub struct Ticket {
    name: String,
    file: Option<File>,
}

impl Ticket {
    /// A ticket is good for one user and one set of keys.
    pub fn new(ticket: &str, header: &Header) -> Self {
        let keys = header.terms.keys.paths();
        let name = Mark::Ticket.name_by_digest(format!(
            "{}\0{}\0{}",
            header.user,
            text::fold(ticket),
            keys.join("\0")
        ));
        Self { name, file: None }
    }

    pub fn kept_place(&self, folder: &Folder) -> Option<Place> {
        let kept = folder.read_mark(&self.name, 32)?;
        if kept.stat.age() > TICKET_KEPT || kept.stat.owner != sys::user::effective() {
            return None;
        }
        str::from_utf8(&kept.bytes).ok()?.trim().parse().ok()
    }

    pub fn keep(&mut self, folder: &Folder, place: Place) -> sys::Result<()> {
        let text = format!("{place}\n");
        self.file = Some(folder.publish_mark(&self.name, text.as_bytes())?);
        Ok(())
    }

    /// Touches the ticket. The waiter does this throughout its wait, so that the ticket's lifetime counts from the
    /// end of the wait even after a SIGKILL.
    pub fn refresh(&self) {
        if let Some(file) = &self.file {
            sys::touch(file);
        }
    }

    pub fn spend(self, folder: &Folder) {
        folder.remove_mark(&self.name);
    }
}
