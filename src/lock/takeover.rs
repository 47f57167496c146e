//! Ends the leftover processes of a run whose keeper was killed before it could do so.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::escalation::{Escalation, Schedule};
use super::store::folder::Folder;
use crate::record::{Id, Judged, Member, Verdict};
use crate::sys::ProcessInfo;

struct KilledRun {
    found_at: Instant,
    /// This is `None` while its leftovers may still end by themselves.
    escalation: Option<Escalation>,
}

#[derive(Default)]
pub struct Takeover {
    runs: HashMap<Id, KilledRun>,
}

impl Takeover {
    /// Sends any signal that is due to the leftovers of killed runs, but only to this user's processes. Returns the
    /// processes that it has just begun to end.
    pub fn end_leftovers(
        &mut self,
        folder: &Folder,
        holders: &[Judged],
        is_overdue: bool,
    ) -> Vec<ProcessInfo> {
        let mut newly_signalled = Vec::new();
        // A process can be a leftover of both a run and a call inside it, but must get each signal only once.
        let mut seen = HashSet::new();
        for holder in holders {
            let (Verdict::Abandoned(leftovers), Ok(record)) = (&holder.verdict, &holder.record)
            else {
                continue;
            };
            let mut mine: Vec<Member> = leftovers.clone();
            mine.retain(|member| member.info.process.is_mine() && seen.insert(member.info.process));
            let rules = record.header.stop_rules;
            let run = self.runs.entry(holder.id).or_insert(KilledRun {
                found_at: Instant::now(),
                escalation: None,
            });
            let is_due = is_overdue || run.found_at.elapsed() >= rules.silent_moment();
            if is_due && run.escalation.is_none() {
                let schedule = Schedule::for_leftovers(rules.grace());
                run.escalation = Some(Escalation::begin(folder, holder.id, schedule));
                newly_signalled.extend(mine.iter().map(|member| member.info.clone()));
            }
            if let Some(escalation) = &mut run.escalation {
                escalation.send_due(&mine);
            }
        }
        newly_signalled
    }
}
