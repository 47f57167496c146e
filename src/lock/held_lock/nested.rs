//! Handles the calls inside a run. They keep the run's lock held, and they are stopped when the run is.

use std::path::Path;

use super::HeldLock;
use crate::lock::escalation::{Escalation, Schedule};
use crate::lock::store::holders::Holders;
use crate::lock::store::wake::WakeFifo;
use crate::record::{
    Grant, Header, Id, Judged, Keys, Leftovers, LockSpec, Member, Membership, Reach, StopRules,
};
use crate::sys;
use crate::sys::{ProcessInfo, clock, retry};
use crate::text;
use crate::text::secrets;

/// A call that still runs inside a run which has ended.
pub struct NestedCall {
    /// The FIFO that becomes readable when the call ends.
    pub fifo: WakeFifo,
    /// Whether its own command has ended too.
    pub is_ending: bool,
}

impl HeldLock {
    /// Creates the lock for a resource's script, as a call inside this one. No other call has the script's key, so
    /// the script never waits.
    pub fn for_script(
        &self,
        label: String,
        words: Vec<String>,
        folder: &Path,
    ) -> sys::Result<Self> {
        let run = self.header();
        let id = Id::random();
        let header = Header {
            id,
            terms: LockSpec {
                outer: [run.terms.outer.as_slice(), &[run.id]].concat(),
                ..LockSpec::exclusive(Keys::of_script(id, label))
            },
            process: ProcessInfo::current()?.process,
            cwd: text::decode(folder),
            command: secrets::recorded_command(&words),
            since: clock::unix_time(),
            stop_rules: StopRules::new(run.stop_rules.grace(), Leftovers::All),
            inside: Some(run.id),
            script_of: Some(run.id),
            slot: None,
            parent: None,
            need: None,
            signature: None,
            companions: Vec::new(),
            idle_limit_ms: None,
            allocation: Default::default(),
            env: Default::default(),
            fingerprints: Default::default(),
            ..run.clone()
        };
        Ok(Self::new(&self.store, header, None, self.budget))
    }

    /// Publishes a script's record. The slot then stays taken for as long as the script lives, even if the run's
    /// other processes are killed.
    pub fn publish(mut self) -> sys::Result<Self> {
        self.record = Some(self.store.publish_claim(&self.header)?);
        Ok(self)
    }

    fn nested_calls(&self) -> sys::Result<Vec<Judged>> {
        let holders = retry(|| Holders::look(&*self.store, Some(self.id())))?;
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
            if retry(|| self.store.records.stat_of(call.id.to_string()))?.is_some() {
                return Ok(Some(NestedCall {
                    fifo,
                    is_ending: call.is_ending(),
                }));
            }
            self.store.folder.notify(call.id);
        }
    }

    /// Asks the calls inside this one to stop. This is for calls whose processes no longer belong to this run.
    pub fn stop_nested_calls(&self) {
        for call in self.nested_calls().unwrap_or_default() {
            let _ = self.store.folder.request_stop(call.id);
        }
    }

    /// Begins to end `members`, or continues the schedule if another process has already begun.
    ///
    /// The same schedule is stored for each nested call among the members, so that its own limits do not send a
    /// second SIGINT. If a nested call is already being ended, its processes count as interrupted.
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
            if !is_reached || is_covered {
                continue;
            }
            let is_first_to_end_it = schedule.claim(folder, call.id);
            if is_first_to_end_it {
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
}
