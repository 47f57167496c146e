//! Whether a run that is idle must give way to a waiter.

use super::HeldLock;
use crate::lock::admission::idle;
use crate::lock::server::Session;
use crate::lock::store::holders::{Holders, RecordStore};
use crate::lock::store::queue::Queue;
use crate::record::{Id, Judged};
use crate::sys;
use crate::sys::clock;

impl HeldLock {
    /// Records when the run became idle, for `runlock status`. `None` means that it is no longer idle.
    pub fn show_idle(&self, since: Option<f64>) {
        self.store.folder.set_idle(self.run_id(), since);
    }

    /// Whether a call inside this run waits in the queue.
    pub fn has_waiting_call(&self) -> bool {
        self.store.folder.has_waiter_inside(self.id())
    }

    /// Whether this run, which is past its idle limit, is one of those that must end so that a waiter can go.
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
        // A run closes its record before it removes its schedule, so the record must be read again afterwards.
        let is_ending = |holder: &&Judged| {
            holder.is_ending()
                || folder.stop_schedule(holder.id).is_some()
                || self.is_releasing(holder.id, &holders)
        };
        let ending: Vec<Id> = holders
            .living
            .iter()
            .filter(is_ending)
            .map(|holder| holder.id)
            // Do not count this script's own run as ending, because the run keeps its lock until its `after` has
            // finished.
            .filter(|&id| self.header.script_of != Some(id))
            .collect();
        let idle = self.past_idle_limit(&holders);
        let needed = idle::must_give_way(
            &idle,
            &ending,
            &holders.contenders(),
            &queue.contenders(),
            self.budget,
        );
        Ok(needed.contains(&self.run_id())
            || self.session.as_ref().is_some_and(Session::is_awaited))
    }

    /// Whether a run has ended, and has nothing left but its own clean-up to do before it releases its lock.
    fn is_releasing(&self, run: Id, holders: &Holders) -> bool {
        let is_closed = |now: Judged| {
            now.record
                .is_ok_and(|record| record.is_closing && record.stuck.is_empty())
        };
        let is_its_script = |inner: &Judged| {
            inner
                .header()
                .is_some_and(|header| header.script_of == Some(run))
        };
        holders.running_inside(run).all(is_its_script)
            && self
                .store
                .examine(run)
                .is_ok_and(|now| now.is_none_or(is_closed))
    }

    /// Returns the holders that are past their idle limits, starting with the one that passed its limit first. Every
    /// keeper computes the same order, so they agree on which run gives way.
    fn past_idle_limit(&self, holders: &Holders) -> Vec<Id> {
        let now = clock::unix_time();
        let mut idle = Vec::new();
        for holder in &holders.living {
            let due = self.end_of_idle_limit(holder);
            if holder.id == self.run_id() || due.is_some_and(|due| due <= now) {
                idle.push((due.unwrap_or(now), holder.id));
            }
        }
        idle.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        idle.into_iter().map(|(_, id)| id).collect()
    }

    fn end_of_idle_limit(&self, holder: &Judged) -> Option<f64> {
        let limit_ms = holder.header()?.idle_limit_ms?;
        let since = self.store.folder.idle_since(holder.id)?;
        Some(since + limit_ms as f64 / 1000.0)
    }
}
