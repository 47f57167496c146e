//! Finds out whether a signal was sent to the whole process group. If it was, the command has received it already, and
//! the wrapper must not forward it.
//!
//! `kill` and `killpg` look the same to their target, but only `killpg` also reaches other processes in the group. So
//! the wrapper keeps a *sentinel*, an idle process in the same group, and sees whether the signal kills it.

use std::time::{Duration, Instant};

use crate::sys::sentinel::Sentinel;
use crate::sys::signal_pipe;
use crate::sys::signal_pipe::{Received, SignalPipe};
use crate::sys::{Signal, poll};

/// How long to wait before starting a sentinel. A command that has ended by then, or has hardly begun, has no teardown
/// that a second signal could cut short, so very short commands avoid the cost.
const START_AFTER: Duration = Duration::from_millis(3);
/// Two signals within this time count as one, because timeout(1) signals its child and then the group.
const MOMENT: Duration = Duration::from_millis(50);

enum Watching {
    NotYet(Instant),
    With(Sentinel),
    /// No sentinel could be started, so every signal is passed on.
    Unable,
}

pub struct GroupWatch {
    watching: Watching,
    /// The signals that the group received recently, each with the time at which it was noticed.
    seen: Vec<(Signal, Instant)>,
}

impl GroupWatch {
    pub fn new() -> Self {
        Self {
            watching: Watching::NotYet(Instant::now() + START_AFTER),
            seen: Vec::new(),
        }
    }

    /// Starts or replaces the sentinel if necessary, and returns how long the caller may sleep. SIGCHLD wakes the
    /// caller if the sentinel ends.
    pub fn keep_up(&mut self) -> Duration {
        match &mut self.watching {
            Watching::NotYet(due) if Instant::now() < *due => {
                return due.saturating_duration_since(Instant::now());
            }
            Watching::NotYet(_) => self.replace_sentinel(),
            Watching::With(sentinel) => {
                if sentinel.has_ended() {
                    self.replace_sentinel();
                }
            }
            Watching::Unable => {}
        }
        if self.seen.is_empty() {
            Duration::MAX
        } else {
            MOMENT
        }
    }

    /// Starts the new sentinel before dismissing the old one, so that no signal is missed in between.
    fn replace_sentinel(&mut self) {
        // Give up if a sentinel has failed by itself. Each new one would fail too, in an endless loop.
        if let Watching::With(last) = &mut self.watching
            && last.has_failed()
        {
            self.watching = Watching::Unable;
            return;
        }
        let next = Sentinel::start().map_or(Watching::Unable, Watching::With);
        let Watching::With(last) = std::mem::replace(&mut self.watching, next) else {
            return;
        };
        self.seen
            .extend(last.dismiss().map(|signal| (signal, Instant::now())));
    }

    fn has_seen(&self, signal: Signal) -> bool {
        self.seen.iter().any(|&(seen, _)| seen == signal)
    }

    /// Returns the pending signals, and marks those that the group received too. It can take up to `MOMENT` to
    /// establish that the group did not receive a signal.
    pub fn take(&mut self, pipe: &SignalPipe) -> Vec<Received> {
        let began = Instant::now();
        let mut signals = pipe.take();
        for received in &mut signals {
            if signal_pipe::is_fatal(received.signal) && !received.is_from_terminal {
                received.is_for_group = self.await_sight_of(received.signal, began);
            }
        }
        // Forget old signals only now, and by the time at which this call began. However slow this process is, no
        // matching signal can then still be pending.
        self.seen.retain(|&(_, at)| began < at + MOMENT);
        signals
    }

    fn await_sight_of(&mut self, signal: Signal, began: Instant) -> bool {
        while !self.has_seen(signal)
            && let Watching::With(sentinel) = &mut self.watching
        {
            let left = MOMENT.saturating_sub(began.elapsed());
            if left.is_zero() {
                self.replace_sentinel();
                break;
            } else if sentinel.has_ended() {
                self.replace_sentinel();
            } else {
                poll::pause(left);
            }
        }
        self.has_seen(signal)
    }
}

impl Drop for GroupWatch {
    fn drop(&mut self) {
        if let Watching::With(sentinel) = std::mem::replace(&mut self.watching, Watching::Unable) {
            sentinel.dismiss();
        }
    }
}
