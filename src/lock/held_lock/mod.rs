//! A lock that is held. The wrapper and the keeper each have a copy, and one of them gives it back.

mod idle;
mod nested;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::backend;
use super::backend::BackendLock;
use super::backend::site::Claimant;
use super::server::Session;
use super::store::folder::Folder;
use super::store::records::Store;
use super::store::{private_tmp, spent, tidy};
use crate::error::{Cause, Error, Result};
use crate::record::{Capacity, Event, Grant, Header, Id, MAX_RECORD_BYTES};
use crate::sys;
use crate::sys::{Context, Pid, Process, Stat, clock, retry, unless_missing};

pub struct HeldLock {
    pub(in crate::lock) store: Arc<Store>,
    header: Header,
    /// This is `None` for a script whose record has not been published.
    record: Option<File>,
    pub(in crate::lock) locks: Vec<BackendLock>,
    budget: Capacity,
    is_closed: bool,
    pub session: Option<Session>,
}

impl HeldLock {
    pub(in crate::lock) fn new(
        store: &Arc<Store>,
        header: Header,
        record: Option<File>,
        budget: Capacity,
    ) -> Self {
        Self {
            store: Arc::clone(store),
            header,
            record,
            locks: Vec::new(),
            budget,
            is_closed: false,
            session: None,
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    fn id(&self) -> Id {
        self.header.id
    }

    /// Returns the id of the run that others see and wait for. For a script, this is the id of the call that runs the
    /// script.
    fn run_id(&self) -> Id {
        self.header.script_of.unwrap_or(self.header.id)
    }

    pub(in crate::lock) fn claimant(&self) -> Claimant<'_> {
        Claimant {
            store: &self.store,
            header: &self.header,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn folder(&self) -> &Folder {
        &self.store.folder
    }

    /// Records that the claim stands and will not be withdrawn in a moment. Waiters then show it as a holder, and a
    /// call with `-n` gives up.
    pub fn stand(&self) -> sys::Result<()> {
        self.append(&[Event::Since(clock::unix_time())]).map(drop)
    }

    /// Confirms the claim by recording what holds the lock, and reads the record back to verify it.
    pub fn grant(&self, grant: Grant) -> Result<()> {
        if self.record.is_none() {
            return Ok(());
        }
        let line = self.append(&[Event::Since(clock::unix_time()), Event::Granted(grant)])?;
        let found = self
            .store
            .records
            .read(self.id().to_string(), MAX_RECORD_BYTES)?;
        if !found.is_some_and(|found| found.bytes.ends_with(&line)) {
            let path = self.store.record_path(self.id());
            return Err(Cause::ReadBack {
                path,
                why: "it has changed".into(),
            }
            .into());
        }
        Ok(())
    }

    fn append(&self, events: &[Event]) -> sys::Result<Vec<u8>> {
        let line: Vec<u8> = events.iter().flat_map(Event::to_line).collect();
        let copies = self.locks.iter().filter_map(BackendLock::record_copy);
        for mut file in self.record.iter().chain(copies) {
            file.write_all(&line)
                .at("write", self.store.record_path(self.id()))?;
        }
        Ok(line)
    }

    /// Protects the record from cleaners of `/tmp` for `time`. This is for locks that no process will refresh.
    pub fn keep_for(&self, time: Duration) {
        if let Some(record) = &self.record {
            sys::keep_until(record, time);
        }
    }

    /// Whether the record is still in the lock folder. This checks by path, as a waiter would.
    fn is_on_record(&self) -> sys::Result<bool> {
        let Some(record) = &self.record else {
            return Ok(true);
        };
        let path = self.store.record_path(self.id());
        let own = Stat::of(record, &path)?;
        Ok(unless_missing(Stat::at(&path))?.is_some_and(|found| found.identity == own.identity))
    }

    fn lost_record(&self) -> Error {
        Cause::Lost(format!(
            "its record {} was removed",
            self.store.record_path(self.id()).display()
        ))
        .into()
    }

    /// Touches the lock's files, so that cleaners of `/tmp` leave them alone. Fails if the record has been removed.
    pub fn refresh(&self) -> Result<()> {
        self.record.iter().for_each(sys::touch);
        for lock in &self.locks {
            lock.refresh();
        }
        if self.is_on_record().unwrap_or(true) {
            Ok(())
        } else {
            Err(self.lost_record())
        }
    }

    /// Writes this process's pid into the mkdir locks. A keeper that outlives its wrapper does this, because shell
    /// scripts that read a lock's pid must find a living process.
    pub fn adopt(&mut self) {
        for lock in &mut self.locks {
            lock.adopt(Pid::this());
        }
    }

    pub fn take_stop_request(&self) -> bool {
        self.store.folder.take_stop_request(self.id())
    }

    /// Stops admitting nested calls. If the event cannot be written, a late nested call still excludes others through
    /// its own record.
    pub fn close(&mut self) -> sys::Result<()> {
        self.is_closed = true;
        self.append(&[Event::Closing]).map(drop)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn record_stuck(&self, processes: Vec<Process>) -> sys::Result<()> {
        retry(|| self.append(&[Event::Stuck(processes.clone())])).map(drop)
    }

    /// Removes the stop schedule that this run, or a run around it, may have stored for it.
    pub fn forget_stop_schedule(&self) {
        self.store.folder.forget_stop_schedule(self.id());
    }

    /// Removes the run's private `TMPDIR`. If `may_have_daemons` is set, this first checks whether a daemon still
    /// uses it.
    pub fn remove_tmp(&self, tmp: &Path, may_have_daemons: bool) -> sys::Result<()> {
        private_tmp::remove(&self.store.folder, &self.header, tmp, may_have_daemons)
    }

    /// Releases the backend's locks, then the server's lock, and last the record that others wait for. Returns any
    /// errors, none of which changes the command's exit code.
    pub fn give_back(mut self) -> Vec<Error> {
        let locks = std::mem::take(&mut self.locks);
        let mut trouble = Vec::new();
        for lock in locks {
            if let Err(error) = lock.release(&self.claimant()) {
                trouble.push(error);
            }
        }
        if let Some(session) = self.session.take() {
            session.close();
        }
        if let Err(error) = self.remove_record() {
            trouble.push(error);
        }
        trouble
    }

    fn remove_record(&self) -> Result<()> {
        if !retry(|| self.is_on_record())? {
            return Err(self.lost_record());
        }
        if self.header.parent.is_some() {
            self.store.folder.forget_worker_markers(self.id());
        }
        self.store.remove(self.id())?;
        if !self.header.terms.resources.is_empty() {
            self.store.folder.forget_private_variables(self.id());
        }
        Ok(())
    }

    /// Reaps the process that talked to the server, which is the wrapper's child. The wrapper calls this once the
    /// keeper has released the lock.
    pub fn reap_server_link(self) {
        if let Some(session) = self.session {
            session.reap();
        }
    }

    /// Removes what earlier runs have left in the lock folder. Most of this work is done only every few minutes.
    pub fn tidy(&self) {
        let Ok(marks) = self.store.folder.marks() else {
            return;
        };
        spent::remove(&marks);
        private_tmp::remove_unused(&marks, &self.header.domain);
        if tidy::take_turn(&marks).unwrap_or(false) {
            let _ = tidy::clear_litter(&self.store, &marks);
            backend::clear_abandoned(&self.claimant());
        }
    }
}
