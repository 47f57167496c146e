//! Whether a signal was sent to the whole process group, and so has reached the command already.
//!
//! `kill` and `killpg` look the same to their target, but only the latter reaches a second process in the group.

use std::time::{Duration, Instant};

use crate::sys::sentinel::Sentinel;
use crate::sys::signal_pipe;
use crate::sys::signal_pipe::{Received, SignalPipe};
use crate::sys::{Signal, poll};

/// A command that is over by then, or has hardly begun, has no teardown to cut short. So it costs no sentinel.
const START_AFTER: Duration = Duration::from_millis(3);
/// timeout(1) signals its child and then the group. Two signals within this time are one.
const MOMENT: Duration = Duration::from_millis(50);

enum Watching {
    NotYet(Instant),
    With(Sentinel),
    /// No sentinel could be started, so every signal is passed on.
    Unable,
}

pub struct GroupWatch {
    watching: Watching,
    /// The signals that the group has had lately, each with the time at which that was seen.
    seen: Vec<(Signal, Instant)>,
}

impl GroupWatch {
    pub fn new() -> Self {
        Self {
            watching: Watching::NotYet(Instant::now() + START_AFTER),
            seen: Vec::new(),
        }
    }

    /// Keeps a sentinel in place, and returns how long the caller may sleep. SIGCHLD tells of a sentinel's end.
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

    /// The new one comes first, so that no signal falls in between.
    fn replace_sentinel(&mut self) {
        // After a sentinel has failed by itself, each new one would fail too, in an endless loop.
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

    /// Takes the signals that have come, and marks those that the group has had too. If it has not had one, this
    /// takes a moment.
    pub fn take(&mut self, pipe: &SignalPipe) -> Vec<Received> {
        let began = Instant::now();
        let mut signals = pipe.take();
        for received in &mut signals {
            if signal_pipe::is_fatal(received.signal) && !received.is_from_terminal {
                received.is_for_group = self.await_sight_of(received.signal, began);
            }
        }
        // Only now is it sure that no signal of that moment is still to be taken, however slow this process is.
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
