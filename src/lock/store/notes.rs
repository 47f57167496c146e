//! Small files in `marks/` about one call: a request to stop it, and since when it has been idle.

use super::folder::{Folder, Part};
use crate::record::Id;
use crate::sys::{self, Contents, user};

pub const PREFIXES: [&str; 2] = [STOP, IDLE];
const STOP: &str = "stop.";
const IDLE: &str = "idle.";

impl Folder {
    fn read_note(&self, name: &str) -> Option<Contents> {
        self.part(Part::Marks).ok()??.read(name, 64).ok()?
    }

    fn remove_note(&self, name: &str) {
        if let Ok(Some(marks)) = self.part(Part::Marks) {
            let _ = marks.remove(name);
        }
    }

    /// The request holds its own name, so that no other file of this user can be renamed into one.
    pub fn request_stop(&self, id: Id) -> sys::Result<()> {
        let name = format!("{STOP}{id}");
        self.publish_mark(&name, name.as_bytes()).map(drop)
    }

    pub fn withdraw_stop(&self, id: Id) {
        self.remove_note(&format!("{STOP}{id}"));
    }

    /// In a shared folder anyone can leave a file, so only this user's or root's counts.
    pub fn has_stop_request(&self, id: Id) -> bool {
        let name = format!("{STOP}{id}");
        self.read_note(&name).is_some_and(|it| {
            it.bytes == name.as_bytes() && [0, user::effective()].contains(&it.stat.owner)
        })
    }

    /// Removing the request tells its sender that it has been heard.
    pub fn take_stop_request(&self, id: Id) -> bool {
        let is_requested = self.has_stop_request(id);
        if is_requested {
            self.withdraw_stop(id);
        }
        is_requested
    }

    pub fn set_idle(&self, id: Id, since: Option<f64>) {
        match since {
            Some(since) => {
                drop(self.publish_mark(&format!("{IDLE}{id}"), since.to_string().as_bytes()))
            }
            None => self.remove_note(&format!("{IDLE}{id}")),
        }
    }

    pub fn idle_since(&self, id: Id) -> Option<f64> {
        str::from_utf8(&self.read_note(&format!("{IDLE}{id}"))?.bytes)
            .ok()?
            .parse()
            .ok()
    }
}
