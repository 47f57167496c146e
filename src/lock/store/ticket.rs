//! `--ticket`: a place in the queue that outlives the call. It is no queue record, so it holds nobody up.

use std::fs::File;
use std::time::Duration;

use super::folder::{Folder, Part};
use crate::lock::admission::Place;
use crate::record::{Header, text};
use crate::sys;

pub const PREFIX: &str = "ticket.";
pub const KEPT: Duration = Duration::from_secs(60);

pub struct Ticket {
    name: String,
    file: Option<File>,
}

impl Ticket {
    /// A ticket is good for one user and one set of keys.
    pub fn new(ticket: &str, header: &Header) -> Self {
        let keys: Vec<&str> = header
            .terms
            .keys
            .iter()
            .map(|key| key.path.as_str())
            .collect();
        let digest = text::digest(format!(
            "{}\0{}\0{}",
            header.user,
            text::fold(ticket),
            keys.join("\0")
        ));
        Self {
            name: format!("{PREFIX}{digest:032x}"),
            file: None,
        }
    }

    pub fn kept_place(&self, folder: &Folder) -> Option<Place> {
        let kept = folder
            .part(Part::Marks)
            .ok()??
            .read(&self.name, 32)
            .ok()??;
        let is_valid = kept.stat.age() <= KEPT && kept.stat.owner == sys::user::effective();
        str::from_utf8(&kept.bytes)
            .ok()?
            .trim()
            .parse()
            .ok()
            .filter(|_| is_valid)
    }

    pub fn keep(&mut self, folder: &Folder, header: &Header, place: Place) -> sys::Result<()> {
        let marks = folder.part_or_create(Part::Marks)?;
        let text = format!("{place}\n");
        self.file = Some(marks.publish(&header.id.draft_name(), &self.name, text.as_bytes())?);
        Ok(())
    }

    /// Called all through the wait, so that the time counts from its end even if that is a SIGKILL.
    pub fn refresh(&self) {
        if let Some(file) = &self.file {
            sys::touch(file);
        }
    }

    pub fn spend(self, folder: &Folder) {
        if let Ok(Some(marks)) = folder.part(Part::Marks) {
            let _ = marks.remove(&self.name);
        }
    }
}
