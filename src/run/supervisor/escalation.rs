//! The signals that end a set of processes, from the gentlest to SIGKILL.

use std::time::{Duration, Instant};

use crate::sys::{Process, Signal};

/// After this, a process that was sent SIGKILL counts as one that cannot be killed.
const KILL_PATIENCE: Duration = Duration::from_secs(2);

pub struct Escalation {
    began: Instant,
    /// Each signal that has not been sent yet, and how long after the beginning it is due.
    gentle: Vec<(Duration, Signal)>,
    kill_after: Duration,
    first_killed: Option<Instant>,
}

impl Escalation {
    /// SIGINT comes first because it lets pytest tear its fixtures down.
    pub fn for_stop(grace: Duration, can_interrupt: bool, is_interrupt_ignored: bool) -> Self {
        if !can_interrupt {
            return Self::for_leftovers(grace);
        }
        let terminate_after = if is_interrupt_ignored {
            Duration::ZERO
        } else {
            grace / 2
        };
        Self::new(
            grace,
            vec![
                (Duration::ZERO, Signal::INT),
                (Duration::ZERO, Signal::CONT),
                (terminate_after, Signal::TERM),
            ],
        )
    }

    pub fn for_leftovers(grace: Duration) -> Self {
        Self::new(
            grace,
            vec![
                (Duration::ZERO, Signal::TERM),
                (Duration::ZERO, Signal::CONT),
            ],
        )
    }

    fn new(grace: Duration, gentle: Vec<(Duration, Signal)>) -> Self {
        Self {
            began: Instant::now(),
            gentle: if grace.is_zero() { Vec::new() } else { gentle },
            kill_after: grace,
            first_killed: None,
        }
    }

    /// Makes SIGKILL due no later than `grace` from now.
    pub fn hurry(&mut self, grace: Duration) {
        self.kill_after = self
            .kill_after
            .min(self.began.elapsed().saturating_add(grace));
    }

    /// Sends what is due. Each process comes with whether it passes signals on, as a nested call's wrapper does.
    /// Returns false once SIGKILL has had time to work.
    pub fn send_due(&mut self, processes: impl Iterator<Item = (Process, bool)> + Clone) -> bool {
        let elapsed = self.began.elapsed();
        let due = self
            .gentle
            .iter()
            .take_while(|(at, _)| elapsed >= *at)
            .count();
        let mut signals: Vec<Signal> = self.gentle.drain(..due).map(|(_, signal)| signal).collect();
        if elapsed >= self.kill_after {
            if self.first_killed.get_or_insert_with(Instant::now).elapsed() >= KILL_PATIENCE {
                return false;
            }
            // This is sent every time, for those that were forked since the last.
            signals = vec![Signal::KILL];
        }
        for signal in signals {
            // A nested call's command gets it directly. A second SIGINT would cut its teardown short.
            for (process, _) in processes
                .clone()
                .filter(|&(_, relays)| !relays || [Signal::CONT, Signal::KILL].contains(&signal))
            {
                let _ = process.signal(signal).or_else(|_| process.signal(signal));
            }
        }
        true
    }
}
