//! Keeps or drops a run's databases when the run ends.

use crate::error::Error;
use crate::resources::postgres::link::{Order, Verdict};
use crate::resources::slots::event::DatabaseEvent;
use crate::resources::slots::{Slots, UseOutcome};
use crate::supervise::event::JobEvent;

impl Slots<'_> {
    /// Decides whether the run's databases are kept, and says so. Returns the first kept database.
    ///
    /// A test runner gives its status before it ends, so this may be called twice. Only news is reported then.
    pub fn judge_databases(&self, outcome: UseOutcome) -> Option<String> {
        let kept: Vec<_> = (0..self.in_use.len())
            .filter_map(|index| self.judge(index, outcome))
            .collect();
        kept.into_iter().next()
    }

    fn judge(&self, index: usize, outcome: UseOutcome) -> Option<String> {
        let database = self.in_use[index]
            .database
            .as_ref()
            .filter(|database| database.has_started)?;
        let has_failed = outcome == UseOutcome::Failed;
        let earlier = database.judged.borrow().clone();
        if let Some((earlier, kept)) = &earlier
            && (*earlier == UseOutcome::Failed || !has_failed)
        {
            return kept.clone();
        }
        let verdict: Verdict = database
            .link
            .tell(&Order::Judge { has_failed })?
            .unwrap_or_else(|trouble| {
                self.observer
                    .job_event(JobEvent::PassedOver(&Error::from(trouble)));
                Verdict::default()
            });
        if let Some(name) = &verdict.kept {
            self.database_event(
                index,
                DatabaseEvent::Kept {
                    name,
                    others: verdict.also_kept,
                },
            );
        }
        if let Some(name) = verdict.strayed_to.as_ref().filter(|_| earlier.is_none()) {
            let variable = self
                .resource_request
                .database_variables(self.developer(index))[0];
            self.database_event(index, DatabaseEvent::Strayed { name, variable });
        }
        database
            .judged
            .replace(Some((outcome, verdict.kept.clone())));
        verdict.kept
    }

    /// Has each link drop its run's databases, unless they are kept. A later run drops any that remain.
    pub fn finish_databases(&self) {
        for database in self.in_use.iter().filter_map(|slot| slot.database.as_ref()) {
            if let Some(Err(trouble)) = database.link.tell::<()>(&Order::Finish) {
                self.observer
                    .job_event(JobEvent::PassedOver(&Error::from(trouble)));
            }
        }
    }

    /// Collects the links' processes, once the slots have been left.
    pub fn reap_links(&self) {
        for database in self.in_use.iter().filter_map(|slot| slot.database.as_ref()) {
            database.link.reap();
        }
    }
}
