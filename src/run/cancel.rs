//! Whether anybody still wants a waiting command to run.

use std::io::stdout;
use std::os::fd::{AsFd, BorrowedFd};

use super::outcome::CancelReason;
use super::signals::{self, Stage};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{ExitWatch, Pid, Process, Signal, poll, process};

pub struct CancelWatch<'a> {
    signals: &'a SignalPipe,
    /// This is `None` for a background job, which is meant to outlive its parent.
    parent: Option<Pid>,
    serves_parent: bool,
    tied_to: Option<(Process, Option<ExitWatch>)>,
}

impl<'a> CancelWatch<'a> {
    /// A call that `serves_parent` leaves with that parent, however it was started.
    pub fn new(signals: &'a SignalPipe, tied_to: Option<Process>, serves_parent: bool) -> Self {
        let parent = Pid::parent();
        // Shells start a background job with SIGINT ignored, or in a process group of its own.
        let is_foreground = ![Signal::HUP, Signal::INT]
            .iter()
            .any(|&signal| signals.inherited().ignores(signal))
            && parent.as_raw() > 0
            && process::is_in_my_group(parent);
        Self {
            signals,
            parent: (is_foreground || serves_parent).then_some(parent),
            serves_parent,
            tied_to: tied_to.map(|process| (process, process.watch())),
        }
    }

    pub fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        let tied = self
            .tied_to
            .as_ref()
            .and_then(|(_, watch)| watch.as_ref())
            .map(AsFd::as_fd);
        [self.signals.as_fd()].into_iter().chain(tied).collect()
    }

    /// A call that never had to wait runs even without a reader or a parent, as the bare command would. A
    /// hold would be of no use to anybody.
    pub fn reason(&self, has_waited: bool) -> Option<CancelReason> {
        if let Some(signal) =
            signals::respond(self.signals, &self.signals.take(), Stage::Waiting, None)
        {
            Some(CancelReason::Signal(signal))
        } else if self
            .tied_to
            .as_ref()
            .is_some_and(|(process, _)| process.has_ended())
        {
            Some(CancelReason::TiedProcessEnded)
        } else if !has_waited && !self.serves_parent {
            None
        } else if !self.signals.inherited().ignores(Signal::HUP)
            && poll::has_lost_its_reader(stdout().as_fd())
        {
            Some(CancelReason::ReaderGone)
        } else {
            self.parent
                .filter(|&parent| parent != Pid::parent())
                .map(|_| CancelReason::ParentGone)
        }
    }
}
