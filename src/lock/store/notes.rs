//! Small files in `marks/` about one call, each named after its id.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::Folder;
use super::marks::Mark;
use crate::record::{Id, MAX_RECORD_BYTES};
use crate::sys;
use crate::sys::{Contents, user};
use crate::text;

/// A waiter touches its record and its notes several times within this.
pub const SIGN_OF_LIFE: Duration = Duration::from_secs(3);
const MAX_NOTE_BYTES: u64 = 256;

impl Folder {
    fn read_note(&self, name: &str) -> Option<Contents> {
        self.read_mark(name, MAX_NOTE_BYTES)
    }

    /// In a shared folder anyone can leave a file, so only this user's or root's counts.
    fn read_trusted_note(&self, name: &str) -> Option<Vec<u8>> {
        let note = self.read_note(name)?;
        user::is_trusted(note.stat.owner).then_some(note.bytes)
    }

    /// The request holds its own name, so that no other file of this user can be renamed into one.
    pub fn request_stop(&self, id: Id) -> sys::Result<()> {
        let name = Mark::Stop.name(id);
        self.publish_mark(&name, name.as_bytes()).map(drop)
    }

    pub fn withdraw_stop(&self, id: Id) {
        self.remove_mark(&Mark::Stop.name(id));
    }

    pub fn has_stop_request(&self, id: Id) -> bool {
        let name = Mark::Stop.name(id);
        self.read_trusted_note(&name)
            .is_some_and(|bytes| bytes == name.as_bytes())
    }

    /// Removing the request tells its sender that it has been heard.
    pub fn take_stop_request(&self, id: Id) -> bool {
        let is_requested = self.has_stop_request(id);
        if is_requested {
            self.withdraw_stop(id);
        }
        is_requested
    }

    /// Returns whether the run had no schedule yet. A run is ended even if its schedule cannot be written.
    pub fn begin_stop(&self, id: Id, schedule: &[u8]) -> bool {
        let created = self
            .marks()
            .and_then(|marks| marks.create(Mark::StopSchedule.name(id), schedule));
        created.is_ok() || self.stop_schedule(id).is_none()
    }

    pub fn stop_schedule(&self, id: Id) -> Option<Vec<u8>> {
        self.read_trusted_note(&Mark::StopSchedule.name(id))
    }

    pub fn forget_stop_schedule(&self, id: Id) {
        self.remove_mark(&Mark::StopSchedule.name(id));
    }

    /// A waiter does this again and again for each run around it, so that those need not read the queue.
    pub fn note_waiter_inside(&self, run: Id) {
        let name = Mark::WaiterInside.name(run);
        if let Ok(marks) = self.marks()
            && marks.touch(&name).is_err()
        {
            let _ = marks.create(&name, b"");
        }
    }

    pub fn has_waiter_inside(&self, run: Id) -> bool {
        self.read_note(&Mark::WaiterInside.name(run))
            .is_some_and(|note| note.stat.age() < SIGN_OF_LIFE)
    }

    /// A waiter says that it has its locks but for room or ports. Those behind it then need not read further.
    pub fn note_lacking_share(&self, waiter: Id) {
        let _ = self
            .marks()
            .and_then(|marks| marks.create(Mark::LacksShare.name(waiter), b""));
    }

    pub fn is_lacking_share(&self, waiter: Id) -> bool {
        self.read_note(&Mark::LacksShare.name(waiter)).is_some()
    }

    pub fn forget_lacking_share(&self, waiter: Id) {
        self.remove_mark(&Mark::LacksShare.name(waiter));
    }

    /// The calls inside a run need its resources' variables, which no other user may read.
    pub fn keep_private_variables(&self, id: Id, variables: &impl Serialize) -> sys::Result<()> {
        let file = self
            .marks()?
            .create_private(Mark::Variables.name(id), &text::json_line(variables))?;
        // Only its holder's end removes it, and that may be a lease's.
        sys::keep_until(&file, Duration::from_secs(365 * 24 * 3600));
        Ok(())
    }

    pub fn private_variables<T: DeserializeOwned>(&self, id: Id) -> Option<T> {
        let note = self.read_mark(&Mark::Variables.name(id), MAX_RECORD_BYTES)?;
        let is_trusted = user::is_trusted(note.stat.owner);
        serde_json::from_slice(&note.bytes)
            .ok()
            .filter(|_| is_trusted)
    }

    pub fn forget_private_variables(&self, id: Id) {
        self.remove_mark(&Mark::Variables.name(id));
    }

    /// A runner with an open handle lives on after its tests. This is only for people, and is cleared as litter.
    pub fn note_tests_ended(&self, id: Id) -> sys::Result<()> {
        self.publish_mark(&Mark::TestsEnded.name(id), b"").map(drop)
    }

    pub fn have_tests_ended(&self, id: Id) -> bool {
        self.read_note(&Mark::TestsEnded.name(id)).is_some()
    }

    pub fn set_idle(&self, id: Id, since: Option<f64>) {
        let name = Mark::Idle.name(id);
        if let Some(since) = since {
            let _ = self.publish_mark(&name, since.to_string().as_bytes());
        } else {
            self.remove_mark(&name);
        }
    }

    pub fn idle_since(&self, id: Id) -> Option<f64> {
        let note = self.read_note(&Mark::Idle.name(id))?;
        str::from_utf8(&note.bytes).ok()?.parse().ok()
    }
}
