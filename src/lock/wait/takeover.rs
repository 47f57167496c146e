//! Ending what is left of a run whose keeper did not live to do so.

use std::collections::HashMap;
use std::time::Instant;

use crate::lock::holder::escalation::{Escalation, Schedule};
use crate::lock::store::Folder;
use crate::record::{Id, Judged, Member, Verdict};
use crate::sys::ProcessInfo;

enum Step {
    /// The leftovers may still end by themselves.
    Watching {
        since: Instant,
    },
    Signalling(Escalation),
}

#[derive(Default)]
pub struct Takeover {
    runs: HashMap<Id, Step>,
}

impl Takeover {
    /// Sends whatever signal is due, to this user's processes only. Returns those that it has begun to end now.
    pub fn end_leftovers(
        &mut self,
        folder: &Folder,
        holders: &[Judged],
        is_overdue: bool,
    ) -> Vec<ProcessInfo> {
        let mut newly_signalled = Vec::new();
        for holder in holders {
            let (Verdict::Abandoned(leftovers), Ok(record)) = (&holder.verdict, &holder.record)
            else {
                continue;
            };
            let mut mine: Vec<Member> = leftovers.clone();
            mine.retain(|member| member.info.process.is_mine());
            let rules = record.header.ending;
            let step = self.runs.entry(holder.id).or_insert(Step::Watching {
                since: Instant::now(),
            });
            if let Step::Watching { since } = step
                && (is_overdue || since.elapsed() >= rules.silent_moment())
            {
                let schedule = Schedule::for_leftovers(rules.grace());
                *step = Step::Signalling(Escalation::begin(folder, holder.id, schedule));
                newly_signalled.extend(mine.iter().map(|member| member.info.clone()));
            }
            if let Step::Signalling(escalation) = step {
                escalation.send_due(&mine);
            }
        }
        newly_signalled
    }
}
