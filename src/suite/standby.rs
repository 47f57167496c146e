//! A crew that the first in line assembles while it waits, so that no fork stands between two runs.
//!
//! It is a guess. If the lock or the program turn out otherwise, it is called off and another is assembled.

use nix::sys::signal::kill;

use super::crew::Crew;
use super::{Job, Program};
use crate::lock::{Footprint, Guard};
use crate::sys::{self, Signal};

pub struct Standby {
    crew: Crew,
    program: Program,
    footprint: Footprint,
}

impl Standby {
    pub fn assemble(mut forecast: Guard, program: &Program, job: &mut Job) -> Option<Self> {
        // Over a long wait, a cleaner might remove a private TMPDIR.
        if job.options.has_private_tmp || !sys::MARKS_GATED_COMMANDS {
            return None;
        }
        let footprint = forecast.footprint()?;
        Some(Self {
            crew: Crew::assemble(&mut forecast, program, job).ok()?,
            program: program.clone(),
            footprint,
        })
    }

    pub(super) fn confirm(self, guard: &Guard, program: &Program) -> Option<Crew> {
        if self.program != *program || guard.footprint() != Some(self.footprint) || !self.crew.is_whole() {
            return None;
        }
        // The job may have been suspended, and only this process resumed. The pid is the command's still, as
        // its keeper has not reaped it.
        kill(self.crew.command.pid, Signal::SIGCONT).ok()?;
        Some(self.crew)
    }
}
