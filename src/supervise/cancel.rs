//! Detects when a call should be cancelled before its command starts, for example because its caller has gone.

use std::io::stdout;
use std::os::fd::{AsFd, BorrowedFd};

use super::outcome::CancelReason;
use super::signals;
use super::signals::Stage;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{ExitWatch, Pid, Process, ProcessInfo, Signal, poll, process};

/// The process whose exit cancels the call.
enum Caller {
    Parent(Pid),
    /// The process that a hold is for.
    Held(Process),
    /// No process. A background job is meant to outlive its parent.
    Nobody,
}

pub struct CancelWatch<'a> {
    pub signals: &'a SignalPipe,
    caller: Caller,
    tied_to: Option<Process>,
    /// Watches for the exit of `tied_to`, and of the parent of a hold.
    exits: Vec<ExitWatch>,
}

impl<'a> CancelWatch<'a> {
    pub fn new(
        signals: &'a SignalPipe,
        tied_to: Option<Process>,
        held: Option<&ProcessInfo>,
    ) -> Self {
        let parent = Pid::parent();
        // Work out whether this call is in the foreground. Shells start a background job with SIGINT ignored, or in a
        // process group of its own.
        let inherited = signals.inherited();
        let is_foreground = !inherited.ignores(Signal::HUP)
            && !inherited.ignores(Signal::INT)
            && parent.as_raw() > 0
            && process::is_in_my_group(parent);
        let caller = match held {
            Some(held) => Caller::Held(held.process),
            None if is_foreground => Caller::Parent(parent),
            None => Caller::Nobody,
        };
        Self {
            signals,
            caller,
            tied_to,
            exits: tied_to
                .into_iter()
                .chain(held.map(|held| held.process))
                .filter_map(Process::watch)
                .collect(),
        }
    }

    /// File descriptors that become readable when there may be a reason to cancel.
    pub fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        let mut alarms = vec![self.signals.as_fd()];
        alarms.extend(self.exits.iter().map(AsFd::as_fd));
        alarms
    }

    /// Handles pending signals, and returns why the call should be cancelled, or `None` if it should continue.
    pub fn reason(&self, has_waited: bool) -> Option<CancelReason> {
        if let Some(signal) =
            signals::respond(self.signals, &self.signals.take(), Stage::Waiting, None)
        {
            return Some(CancelReason::Signal(signal));
        }
        if self.tied_to.is_some_and(Process::has_ended) {
            return Some(CancelReason::TiedProcessEnded);
        }
        // A call that never had to wait runs even if its reader or its parent has gone, as the command would without
        // runlock. A hold is the exception, because it is useless without its parent.
        if !has_waited && !matches!(self.caller, Caller::Held(_)) {
            return None;
        }
        if !self.signals.inherited().ignores(Signal::HUP)
            && poll::has_lost_its_reader(stdout().as_fd())
        {
            return Some(CancelReason::ReaderGone);
        }
        let is_caller_gone = match self.caller {
            Caller::Parent(parent) => parent != Pid::parent(),
            Caller::Held(process) => process.has_ended(),
            Caller::Nobody => false,
        };
        is_caller_gone.then_some(CancelReason::ParentGone)
    }
}
