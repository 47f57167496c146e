//! A lock that is held. The wrapper and the keeper each have a copy, and one of them gives it back.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::lock::admission;
use crate::lock::backend::{self, BackendLock, Claimant};
use crate::lock::holder::census::Holders;
use crate::lock::holder::escalation::{Escalation, Schedule};
use crate::lock::request::nesting::Ancestry;
use crate::lock::server::Session;
use crate::lock::store::queue::Queue;
use crate::lock::store::{Breadth, Focus, Store, WakeFifo, private_tmp, spent, tidy};
use crate::lock::{Cause, Error, Request, Result};
use crate::record::{
    Event, Grant, Header, Id, Judged, MAX_RECORD_BYTES, Member, Membership, Reach, Room,
};
use crate::sys::{self, Context, Pid, Process, Stat, clock, retry, unless_missing};

/// A call that still runs inside a run which has ended.
pub struct NestedCall {
    /// This tells of its end.
    pub fifo: WakeFifo,
    /// Whether its own command has ended too.
    pub is_ending: bool,
}

pub struct Holding {
    pub(in crate::lock) store: Arc<Store>,
    header: Header,
    record: File,
    /// The identity of the worktree, for which the slots of its resources stay warm.
    worktree: String,
    pub(in crate::lock) locks: Vec<BackendLock>,
    budget: Room,
    is_closed: bool,
    pub session: Option<Session>,
}

impl Holding {
    pub(in crate::lock) fn new(
        store: &Arc<Store>,
        header: Header,
        record: File,
        request: &Request,
    ) -> Self {
        Self {
            store: Arc::clone(store),
            header,
            record,
            worktree: request.worktree.identity.clone(),
            locks: Vec::new(),
            budget: request.budget,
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

    pub(in crate::lock) fn claimant(&self) -> Claimant<'_> {
        Claimant {
            store: &self.store,
            header: &self.header,
        }
    }

    /// Confirms the claim by recording what holds it, and reads that back.
    pub fn grant(&self, grant: Grant) -> Result<()> {
        let line = self.append(&[Event::Since(clock::unix_time()), Event::Granted(grant)])?;
        let found = self
            .store
            .held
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
        for mut file in [&self.record]
            .into_iter()
            .chain(self.locks.iter().filter_map(BackendLock::record_copy))
        {
            file.write_all(&line)
                .at("write", self.store.record_path(self.id()))?;
        }
        Ok(line)
    }

    /// Shields the record from cleaners of `/tmp`, where no process will refresh it.
    pub(in crate::lock) fn keep_for(&self, time: Duration) {
        sys::keep_until(&self.record, time);
    }

    /// Looks by path, as a waiter would.
    fn is_on_record(&self) -> sys::Result<bool> {
        let path = self.store.record_path(self.id());
        let own = Stat::of(&self.record, &path)?;
        Ok(unless_missing(Stat::at(&path))?.is_some_and(|found| found.identity == own.identity))
    }

    fn lost_record(&self) -> Error {
        Cause::Lost(format!(
            "its record {} was removed",
            self.store.record_path(self.id()).display()
        ))
        .into()
    }

    /// Keeps the files fresh against cleaners of `/tmp`. Fails if the record has gone.
    pub fn refresh(&self) -> Result<()> {
        sys::touch(&self.record);
        for lock in &self.locks {
            lock.refresh();
        }
        if self.is_on_record().unwrap_or(true) {
            Ok(())
        } else {
            Err(self.lost_record())
        }
    }

    /// For a keeper that outlives its wrapper. Scripts that read the lock's pid must find a living one.
    pub fn adopt(&mut self) {
        for lock in &mut self.locks {
            lock.adopt(Pid::this());
        }
    }

    pub fn take_stop_request(&self) -> bool {
        self.store.folder.take_stop_request(self.id())
    }

    /// Tells `status` since when the run has been idle, or that it no longer is.
    pub fn show_idle(&self, since: Option<f64>) {
        self.store.folder.set_idle(self.id(), since);
    }

    /// Notes that this worktree is the last to have had its slots.
    pub fn note_slots(&self) {
        for resource in &self.header.terms.resources {
            self.store.folder.note_use(
                resource,
                self.header.allotment.slots[&resource.name],
                &self.worktree,
            );
        }
    }

    /// Whether this run, which is past its idle limit, is among the fewest whose end lets a waiter go.
    pub fn must_give_way(&self) -> sys::Result<bool> {
        let mut queue = Queue::list(&self.store)?;
        queue.read_all(&self.store)?;
        for entry in queue.entries.clone() {
            queue.confirm(&self.store, entry.id)?;
        }
        let holders = Holders::look(&*self.store, None)?;
        queue
            .entries
            .retain(|entry| holders.get(entry.id).is_none());
        let folder = &self.store.folder;
        let is_ending =
            |holder: &&Judged| holder.is_ending() || folder.ending_schedule(holder.id).is_some();
        let ending: Vec<Id> = holders
            .holding
            .iter()
            .filter(is_ending)
            .map(|holder| holder.id)
            .collect();
        let idle = self.past_idle_limit(&holders);
        let needed = admission::must_give_way(
            &idle,
            &ending,
            &holders.contenders(),
            &queue.contenders(),
            self.budget,
        );
        Ok(needed.contains(&self.id()) || self.session.as_ref().is_some_and(Session::is_awaited))
    }

    /// Every keeper puts these in the same order, so they agree on who gives way: the first to be past its limit.
    fn past_idle_limit(&self, holders: &Holders) -> Vec<Id> {
        let now = clock::unix_time();
        let mut idle = Vec::new();
        for holder in &holders.holding {
            let limit_ms = holder
                .record
                .as_ref()
                .ok()
                .and_then(|record| record.header.idle_limit_ms);
            let due = limit_ms.and_then(|limit_ms| {
                Some(self.store.folder.idle_since(holder.id)? + limit_ms as f64 / 1000.0)
            });
            if holder.id == self.id() || due.is_some_and(|due| due <= now) {
                idle.push((due.unwrap_or(now), holder.id));
            }
        }
        idle.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        idle.into_iter().map(|(_, id)| id).collect()
    }

    /// Whether a call inside this run waits in the queue.
    pub fn has_waiting_call(&self) -> bool {
        self.store.folder.has_waiter_inside(self.id())
    }

    /// Admits no more nested calls. Should the mark fail, a late one still keeps others out by its own record.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.note_slots();
        let _ = self.append(&[Event::Closing]);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn record_stuck(&self, processes: Vec<Process>) -> sys::Result<()> {
        retry(|| self.append(&[Event::Stuck(processes.clone())])).map(drop)
    }

    fn nested_calls(&self) -> sys::Result<Vec<Judged>> {
        let no_ancestry = Ancestry::default();
        let focus = Focus::new(&self.store, &self.header, &no_ancestry, Breadth::Narrow);
        let holders = retry(|| Holders::look(&focus, Some(self.id())))?;
        Ok(holders.running_inside(self.id()).cloned().collect())
    }

    /// One call that still runs inside this one, if there is any.
    pub fn nested_call(&self) -> sys::Result<Option<NestedCall>> {
        loop {
            let Some(call) = self
                .nested_calls()?
                .into_iter()
                .min_by_key(Judged::is_ending)
            else {
                return Ok(None);
            };
            let fifo = self.store.folder.listen(call.id);
            if retry(|| self.store.held.stat_of(call.id.to_string()))?.is_some() {
                return Ok(Some(NestedCall {
                    fifo,
                    is_ending: call.is_ending(),
                }));
            }
            self.store.folder.notify(call.id);
        }
    }

    /// Asks the calls inside this one to stop, where their processes are no longer this run's.
    pub fn stop_nested_calls(&self) {
        for call in self.nested_calls().unwrap_or_default() {
            let _ = self.store.folder.request_stop(call.id);
        }
    }

    /// Begins to end `members`, or joins whoever has begun.
    ///
    /// The same schedule goes on record for the nested calls among them, so that their own limits send no second
    /// SIGINT. The processes of one that is being ended already have had theirs.
    pub fn escalate(&self, schedule: Schedule, members: &[Member]) -> Escalation {
        let folder = &self.store.folder;
        let mut escalation = Escalation::begin(folder, self.id(), schedule);
        if !escalation.is_first() {
            return escalation;
        }
        let mut calls = self.nested_calls().unwrap_or_default();
        calls.sort_by_key(|call| call.terms().outer.len());
        let mut already_ending: Vec<Id> = Vec::new();
        for call in calls {
            let (Ok(record), Some(Grant::Run { command, .. })) = (&call.record, call.grant())
            else {
                continue;
            };
            let is_reached = !call.is_in_my_domain
                || members.iter().any(|member| member.info.process == *command);
            let is_covered = call
                .terms()
                .outer
                .iter()
                .any(|outer| already_ending.contains(outer));
            if !is_reached || is_covered || schedule.claim(folder, call.id) {
                continue;
            }
            already_ending.push(call.id);
            if call.is_in_my_domain
                && let Some(mut theirs) = Membership::of(record)
            {
                escalation.count_as_interrupted(&theirs.living(Reach::Stop).unwrap_or_default());
            }
        }
        escalation
    }

    /// Removes the schedule that this run, or one around it, may have put on record.
    pub fn forget_ending(&self) {
        self.store.folder.forget_ending(self.id());
    }

    /// Removes the run's private `TMPDIR`. If a daemon may be left, it is first looked for.
    pub fn remove_tmp(&self, tmp: &Path, may_have_daemons: bool) -> sys::Result<()> {
        private_tmp::remove(&self.store.folder, &self.header, tmp, may_have_daemons)
    }

    /// Gives back the backend's locks, then the server's, and last the record that others wait for.
    /// Returns what went wrong, none of which changes a command's status.
    pub fn give_back(mut self) -> Vec<Error> {
        let locks = std::mem::take(&mut self.locks);
        let mut trouble: Vec<Error> = locks
            .into_iter()
            .filter_map(|lock| lock.release(&self.claimant()).err())
            .collect();
        if let Some(session) = self.session.take() {
            session.close();
        }
        match retry(|| self.is_on_record()) {
            Ok(true) => trouble.extend(self.store.remove(self.id()).err().map(Error::from)),
            Ok(false) => trouble.push(self.lost_record()),
            Err(error) => trouble.push(error.into()),
        }
        trouble
    }

    /// Clears what earlier runs have left in the folder. Most of it is done only every few minutes.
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
