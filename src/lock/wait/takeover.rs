//! Ending what is left of a run whose keeper did not live to do so.

use std::time::{Duration, Instant};

use crate::lock::WaitStatus;
use crate::sys::{ProcessInfo, Signal};

/// Leftovers get this long to end by themselves, as a `tee` does.
const SILENT_MOMENT: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Takeover {
    first_seen: Option<Instant>,
    told_at: Option<Instant>,
}

impl Takeover {
    /// Sends whatever signal is due, to this user's processes only. Returns them when they are first told to end.
    pub fn end_leftovers(
        &mut self,
        status: &WaitStatus,
        is_overdue: bool,
    ) -> Option<Vec<ProcessInfo>> {
        let all = status
            .holders
            .iter()
            .flat_map(|(_, holder)| &holder.leftovers);
        let mine: Vec<ProcessInfo> = all.filter(|it| it.process.is_mine()).cloned().collect();
        if mine.is_empty() {
            *self = Self::default();
            return None;
        }
        let send = |signal| mine.iter().for_each(|it| drop(it.process.signal(signal)));
        match self.told_at {
            None if is_overdue
                || self.first_seen.get_or_insert_with(Instant::now).elapsed() >= SILENT_MOMENT =>
            {
                [Signal::TERM, Signal::CONT].into_iter().for_each(send);
                self.told_at = Some(Instant::now());
                return Some(mine);
            }
            Some(at) if at.elapsed() >= GRACE => send(Signal::KILL),
            _ => {}
        }
        None
    }
}
