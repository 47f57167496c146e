//! The signals that end a run's processes, from the gentlest to SIGKILL.
//!
//! The schedule is on record. So a run is interrupted once however many stop it, and whoever finds its keeper
//! killed carries on where that left off.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::store::folder::Folder;
use crate::record::{Id, Member};
use crate::sys::{Process, Signal, clock};
use crate::text;

/// After this, a process that was sent SIGKILL counts as one that cannot be killed.
const KILL_PATIENCE_S: f64 = 2.0;

/// The times count from the first signal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Schedule {
    began: f64,
    interrupts: bool,
    terminate_s: f64,
    kill_s: f64,
}

impl Schedule {
    /// SIGINT comes first because it lets pytest tear its fixtures down.
    pub fn for_stop(grace: Duration, is_interrupt_ignored: bool) -> Self {
        let terminate_after = if is_interrupt_ignored {
            Duration::ZERO
        } else {
            grace / 2
        };
        Self {
            interrupts: true,
            terminate_s: terminate_after.as_secs_f64(),
            ..Self::for_leftovers(grace)
        }
    }

    pub fn for_leftovers(grace: Duration) -> Self {
        Self {
            began: clock::unix_time(),
            interrupts: false,
            terminate_s: 0.0,
            kill_s: grace.as_secs_f64(),
        }
    }

    /// Puts this on record for `run`. Returns whether it is the first.
    pub(in crate::lock) fn claim(self, folder: &Folder, run: Id) -> bool {
        folder.begin_stop(run, &text::json_line(&self))
    }

    fn on_record(folder: &Folder, run: Id) -> Option<Self> {
        serde_json::from_slice(&folder.stop_schedule(run)?).ok()
    }

    fn gentle_steps(self) -> Vec<(f64, Signal)> {
        if self.kill_s == 0.0 {
            Vec::new()
        } else if self.interrupts {
            vec![
                (0.0, Signal::INT),
                (0.0, Signal::CONT),
                (self.terminate_s, Signal::TERM),
            ]
        } else {
            vec![(0.0, Signal::TERM), (0.0, Signal::CONT)]
        }
    }
}

#[derive(PartialEq)]
pub enum Prospect {
    MayStillEnd,
    /// SIGKILL has had time to work.
    Unkillable,
}

pub struct Escalation {
    began: Instant,
    /// The seconds for which somebody else had been ending the run by then.
    head_start_s: f64,
    /// Each signal before SIGKILL that has not been sent yet, and when it is due.
    gentle: Vec<(f64, Signal)>,
    kill_s: f64,
    first_killed_s: Option<f64>,
    /// These have had their SIGINT from a nested call.
    interrupted: HashSet<Process>,
    is_first: bool,
}

impl Escalation {
    /// Follows `wanted`, unless the run is being ended already. Then the first signals have been sent, and the
    /// schedule on record goes on, with its SIGKILL no later than `wanted` would have it.
    pub(in crate::lock) fn begin(folder: &Folder, run: Id, wanted: Schedule) -> Self {
        let is_first = wanted.claim(folder, run);
        let mut schedule = wanted;
        if !is_first {
            schedule = Schedule::on_record(folder, run).unwrap_or(wanted);
        }
        let mut escalation = Self {
            began: Instant::now(),
            head_start_s: (wanted.began - schedule.began).max(0.0),
            gentle: schedule.gentle_steps(),
            kill_s: schedule.kill_s,
            first_killed_s: None,
            interrupted: HashSet::new(),
            is_first,
        };
        if !is_first {
            escalation.gentle.retain(|&(due_s, _)| due_s > 0.0);
            escalation.hurry(Duration::from_secs_f64(wanted.kill_s));
        }
        escalation
    }

    pub(in crate::lock) fn is_first(&self) -> bool {
        self.is_first
    }

    pub(in crate::lock) fn count_as_interrupted(&mut self, members: &[Member]) {
        self.interrupted
            .extend(members.iter().map(|member| member.info.process));
    }

    fn elapsed_s(&self) -> f64 {
        self.head_start_s + self.began.elapsed().as_secs_f64()
    }

    /// Makes SIGKILL due no later than `grace` from now.
    pub fn hurry(&mut self, grace: Duration) {
        self.kill_s = self.kill_s.min(self.elapsed_s() + grace.as_secs_f64());
    }

    pub fn send_due(&mut self, members: &[Member]) -> Prospect {
        let elapsed_s = self.elapsed_s();
        if elapsed_s < self.kill_s {
            let due = self
                .gentle
                .partition_point(|&(due_s, _)| due_s <= elapsed_s);
            let steps: Vec<_> = self.gentle.drain(..due).collect();
            for (_, signal) in steps {
                self.send(signal, members);
            }
            return Prospect::MayStillEnd;
        }
        let first_killed_s = *self.first_killed_s.get_or_insert(elapsed_s);
        if elapsed_s - first_killed_s >= KILL_PATIENCE_S {
            return Prospect::Unkillable;
        }
        // This is sent every time, for those that were forked since the last.
        self.send(Signal::KILL, members);
        Prospect::MayStillEnd
    }

    fn send(&self, signal: Signal, members: &[Member]) {
        for member in members {
            let process = member.info.process;
            // A second SIGINT would cut a teardown short, and a nested call's command gets its own directly.
            let would_be_second = match signal {
                Signal::INT => member.relays || self.interrupted.contains(&process),
                Signal::TERM => member.relays,
                _ => false,
            };
            if would_be_second {
                continue;
            }
            // A signal is sent only once per step, so a passing failure gets one more try.
            if process.signal(signal).is_err() {
                let _ = process.signal(signal);
            }
        }
    }
}
