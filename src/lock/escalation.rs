//! Sends the signals that end a run's processes, from the gentlest to SIGKILL.
//!
//! The schedule is stored in the lock folder. A run is therefore interrupted only once, however many callers stop it.
//! If its keeper is killed, the caller that notices continues the schedule.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::store::folder::Folder;
use crate::record::{Id, Member};
use crate::sys::{Process, Signal, clock};
use crate::text;

/// A process that is still alive this long after SIGKILL counts as one that cannot be killed.
const KILL_PATIENCE_S: f64 = 2.0;

/// When each signal is due, in seconds after the first signal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Schedule {
    began: f64,
    interrupts: bool,
    terminate_s: f64,
    kill_s: f64,
}

impl Schedule {
    /// Returns the schedule for stopping a run. SIGINT comes first, because it lets pytest tear down its fixtures.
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

    /// Stores this schedule for `run`, unless the run has one already. Returns whether this was the first.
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
    /// The processes are still alive although SIGKILL has had time to work.
    Unkillable,
}

/// The progress of a `Schedule`: which signals have been sent, and which are still to come.
pub struct Escalation {
    began: Instant,
    /// How long another process had already been ending the run at `began`, in seconds.
    head_start_s: f64,
    /// Each signal before SIGKILL that has not been sent yet, and when it is due.
    gentle: Vec<(f64, Signal)>,
    kill_s: f64,
    first_killed_s: Option<f64>,
    /// The processes that have already received SIGINT from a nested call.
    interrupted: HashSet<Process>,
    is_first: bool,
}

impl Escalation {
    /// Starts ending the run according to `wanted`. If the run is already being ended, the first signals have been
    /// sent, so this continues the stored schedule instead. SIGKILL then comes no later than it would under `wanted`.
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
        // Send SIGKILL every time, to reach processes that were forked since the last one.
        self.send(Signal::KILL, members);
        Prospect::MayStillEnd
    }

    fn send(&self, signal: Signal, members: &[Member]) {
        for member in members {
            let process = member.info.process;
            // Avoid signalling a process twice, because a second SIGINT would cut its teardown short. The wrapper of
            // a nested call would forward the signal to a command that also gets it directly.
            let would_be_second = match signal {
                Signal::INT => member.relays || self.interrupted.contains(&process),
                Signal::TERM => member.relays,
                _ => false,
            };
            if would_be_second {
                continue;
            }
            // Each step sends its signal only once, so retry in case the failure was temporary.
            if process.signal(signal).is_err() {
                let _ = process.signal(signal);
            }
        }
    }
}
