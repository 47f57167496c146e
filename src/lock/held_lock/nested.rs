//! The calls inside a run, which keep its lock and are ended with it.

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
    /// This tells of its end.
    pub fifo: WakeFifo,
    /// Whether its own command has ended too.
    pub is_ending: bool,
}

impl HeldLock {
    /// The lock of a resource's script, as a call inside this one. No other call has its key, so it waits for nobody.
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

    /// Puts a script on record. It then keeps the slot from others for as long as it lives, whoever else is killed.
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
