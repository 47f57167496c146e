//! The holders' records on disk. A record is never renamed, because a concurrent listing could then miss it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::{Folder, Location, Part};
use super::holders::{LAPSED_LEASE_KEPT, RecordStore};
use super::marks::Mark;
use super::private_tmp;
use crate::error::Result;
use crate::record::listing::Listing;
use crate::record::{
    BackendKind, Damage, Grant, Header, Id, Judge, Judged, LaterState, LeaseState,
    MAX_RECORD_BYTES, Record, Verdict,
};
use crate::sys;
use crate::sys::{Dir, clock, flock};
use crate::text;

/// An open lock folder, and the judge that decides whether its holders are alive.
pub struct Store {
    pub folder: Folder,
    pub records: Dir,
    pub judge: Judge,
}

/// Publishes a record. On the flock backend it stays locked for as long as the returned file is open.
pub fn publish(dir: &Dir, name: &str, header: &Header) -> sys::Result<File> {
    dir.publish_prepared(&header.id.draft_name(), name, &header.to_line(), |file| {
        if header.backend == BackendKind::Flock {
            let advice =
                |error| io::Error::other(format!("flock failed, so try --backend mkdir: {error}"));
            if !flock::try_lock(file, flock::LockMode::Exclusive).map_err(advice)? {
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
        Ok(())
    })
}

/// Whether a file is empty or a record.
pub fn holds_a_record(dir: &Dir, name: &str) -> bool {
    matches!(dir.read(name, MAX_RECORD_BYTES), Ok(Some(found)) if Record::could_be(&found.bytes))
}

impl Store {
    pub fn open_or_create(location: &Location, judge: &Judge) -> Result<Self> {
        let folder = location.open_or_create()?;
        let records = folder.part_or_create(Part::Held)?;
        folder.pass_on_access(&records);
        Ok(Self {
            folder,
            records,
            judge: judge.clone(),
        })
    }

    /// Opens the store without creating anything. Returns `None` if no lock was ever taken there.
    pub fn open(location: &Location, judge: &Judge) -> Result<Option<Self>> {
        let Some(folder) = location.open()? else {
            return Ok(None);
        };
        Ok(folder.part(Part::Held)?.map(|records| Self {
            folder,
            records,
            judge: judge.clone(),
        }))
    }

    pub fn record_path(&self, id: Id) -> PathBuf {
        self.records.path().join(id.to_string())
    }

    pub fn publish_claim(&self, header: &Header) -> sys::Result<File> {
        publish(&self.records, &header.id.to_string(), header)
    }

    /// Checks that records can be written, by publishing one under a name that readers ignore and removing it again.
    pub fn try_publishing(&self, header: &Header) -> sys::Result<()> {
        let name = Id::random().draft_name();
        publish(&self.records, &name, header)
            .and_then(|_| self.records.remove(name))
            .map(drop)
    }

    /// Removes a record, and wakes whoever waits for it. Returns whether it was there.
    pub fn remove(&self, id: Id) -> sys::Result<bool> {
        let was_there = self.records.remove_any(id.to_string())?;
        self.folder.notify(id);
        Ok(was_there)
    }

    pub fn set_lease_state(&self, lease: Id, state: &LeaseState) -> sys::Result<File> {
        self.folder
            .publish_mark(&Mark::LeaseTerm.name(lease), &text::json_line(state))
    }

    pub fn forget_lease_state(&self, lease: Id) -> sys::Result<()> {
        self.folder
            .marks()?
            .remove(Mark::LeaseTerm.name(lease))
            .map(drop)
    }

    /// Describes a holder for display, including how long it has been idle.
    pub fn listing(&self, holder: &Judged) -> Listing {
        let is_run = matches!(holder.grant(), Some(Grant::Run { .. }));
        let idle_s = || {
            self.folder
                .idle_since(holder.id)
                .map_or(0.0, |since| (clock::unix_time() - since).max(0.0))
        };
        let mut listing = Listing::of(holder);
        listing.idle_s = is_run.then(|| (idle_s() * 10.0).round() / 10.0);
        let is_hold = holder
            .header()
            .is_some_and(|header| header.parent.is_some());
        listing.details.has_outlived_its_tests = is_hold && self.folder.have_tests_ended(holder.id);
        listing
    }

    fn later_state(&self, lease: Id) -> sys::Result<LaterState> {
        let Some(marks) = self.folder.part(Part::Marks)? else {
            return Ok(LaterState::Unchanged);
        };
        let name = Mark::LeaseTerm.name(lease);
        let state = match marks.read(&name, MAX_RECORD_BYTES) {
            Ok(None) => return Ok(LaterState::Unchanged),
            Ok(Some(file)) => serde_json::from_slice(&file.bytes).ok(),
            Err(error) if error.is_unfit_file() => None,
            Err(error) => return Err(error),
        };
        Ok(match state {
            Some(state) => LaterState::Changed(state),
            None => {
                let path = marks.path().join(name);
                LaterState::Unreadable(format!("its expiry {} cannot be read", path.display()))
            }
        })
    }
}

impl RecordStore for Store {
    fn list(&self) -> sys::Result<Vec<Id>> {
        let names = self.records.names()?;
        Ok(names
            .iter()
            .filter_map(|name| name.to_str()?.parse().ok())
            .collect())
    }

    fn examine(&self, id: Id) -> sys::Result<Option<Judged>> {
        self.judge
            .examine_holder(&self.records, Path::new(&id.to_string()), id, || {
                self.later_state(id)
            })
    }

    fn read_back(&self, me: Id) -> sys::Result<Option<std::result::Result<Record, Damage>>> {
        Ok(self
            .records
            .read(me.to_string(), MAX_RECORD_BYTES)?
            .map(|found| Record::parse(&found.bytes)))
    }

    fn clear(&self, over: &Judged) -> sys::Result<bool> {
        match (&over.record, &over.verdict) {
            // Remove the private TMPDIR that the keeper would have removed. Trust the path only if this user owns the
            // record.
            (
                Ok(Record {
                    grant: Some(Grant::Run { tmp: Some(tmp), .. }),
                    header,
                    ..
                }),
                Verdict::Gone,
            ) if over.is_mine() => {
                let _ = private_tmp::remove(&self.folder, header, tmp, true);
            }
            (Ok(lease), Verdict::Lapsed(ago_s)) if *ago_s < LAPSED_LEASE_KEPT.as_secs_f64() => {
                self.folder
                    .note_loss(&lease.header, clock::unix_time() - ago_s);
            }
            _ => {}
        }
        let was_there = self.remove(over.id)?;
        self.folder.forget_private_variables(over.id);
        if over.terms().holder.is_some() {
            let _ = self.forget_lease_state(over.id);
        } else {
            self.folder.set_idle(over.id, None);
            self.folder.forget_stop_schedule(over.id);
            self.folder.forget_worker_markers(over.id);
        }
        Ok(was_there)
    }
}
