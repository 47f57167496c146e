//! Small files in `marks/` about one call, each named after its id.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::{Folder, Part};
use super::marks::Mark;
use crate::record::{Id, MAX_RECORD_BYTES};
use crate::sys;
use crate::sys::{Contents, user};
use crate::text;

/// A waiter counts as absent if it has not touched its files for this long. It touches them several times in that
/// period.
pub const SIGN_OF_LIFE: Duration = Duration::from_secs(3);
const MAX_NOTE_BYTES: u64 = 256;

impl Folder {
    fn read_note(&self, name: &str) -> Option<Contents> {
        self.read_mark(name, MAX_NOTE_BYTES)
    }

    /// Reads a note only if this user or root owns it, because anyone can create a file in a shared folder.
    fn read_trusted_note(&self, name: &str) -> Option<Vec<u8>> {
        let note = self.read_note(name)?;
        user::is_trusted(note.stat.owner).then_some(note.bytes)
    }

    /// Asks a call to stop. The file contains its own name, so that nobody can forge a request by renaming another of
    /// this user's files.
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

    /// Returns whether there is a stop request, and removes it. The removal tells the sender that the request has
    /// arrived.
    pub fn take_stop_request(&self, id: Id) -> bool {
        let is_requested = self.has_stop_request(id);
        if is_requested {
            self.withdraw_stop(id);
        }
        is_requested
    }

    /// Stores a run's stop schedule, and returns whether the run had none yet. That is also true if the schedule
    /// cannot be written, because the run must still be ended.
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

    /// Notes that a call inside `run` is waiting, so that the run need not read the queue. A waiter repeats this
    /// regularly for each run around it.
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

    /// Notes that a waiter's locks are free and that it lacks only capacity or ports. Waiters behind it then need not
    /// read the rest of the queue.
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

    /// Stores a run's resource variables for the calls inside it, in a file that other users cannot read.
    pub fn keep_private_variables(&self, id: Id, variables: &impl Serialize) -> sys::Result<()> {
        let file = self
            .marks()?
            .create_private(Mark::Variables.name(id), &text::json_line(variables))?;
        // Protect the file from cleaners of `/tmp`. It is needed until its holder ends, and that holder may be a long
        // lease.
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

    /// Notes that a runner's tests have ended, because a runner with an open handle keeps running afterwards. The
    /// note is only used in messages, and tidying removes it.
    pub fn note_tests_ended(&self, id: Id) -> sys::Result<()> {
        self.publish_mark(&Mark::TestsEnded.name(id), b"").map(drop)
    }

    pub fn have_tests_ended(&self, id: Id) -> bool {
        self.read_note(&Mark::TestsEnded.name(id)).is_some()
    }

    /// The folder for the markers of a hold's workers. The adapter creates it if it needs it, and runlock removes it,
    /// because a runner that is killed cannot.
    pub fn worker_markers(&self, hold: Id) -> PathBuf {
        self.root
            .path()
            .join(Part::Marks.name())
            .join(Mark::Workers.name(hold))
    }

    pub fn forget_worker_markers(&self, hold: Id) {
        let name = Mark::Workers.name(hold);
        if let Ok(Some(marks)) = self.part(Part::Marks)
            && let Ok(markers) = marks.folder(&name)
        {
            for marker in markers.names().unwrap_or_default() {
                let _ = markers.remove(marker);
            }
            let _ = marks.remove_folder(name);
        }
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
