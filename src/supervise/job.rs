//! A *job* is what a keeper runs: a suite, the parent of a hold, or one of a resource's scripts.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::command::Program;
use super::kind::JobKind;
use super::options::RunOptions;
use super::outcome::Ending;
use crate::environment::Variables;
use crate::lock::held_lock::HeldLock;
use crate::sys::Process;
use crate::sys::signal_pipe::SignalPipe;

pub struct Job<'a> {
    pub kind: &'a JobKind,
    /// The program to start. A hold has none, because its parent is running already.
    pub program: Option<Program>,
    pub variables: &'a Variables,
    pub options: &'a RunOptions,
    /// The private `TMPDIR` that is removed when the job ends.
    pub tmp: Option<&'a Path>,
    /// Whether the job uses slots. Its epilogue then needs the caller's environment, and needs to know whether the
    /// job was interrupted.
    pub has_slots: bool,
    /// Whether a resource's scripts run before or after the job. If so, the private `TMPDIR` was created for them, and
    /// they may have left daemons that use it.
    pub has_scripts: bool,
}

impl Job<'_> {
    /// Where the job keeps its temporary files.
    pub fn tmp_folder(&self) -> PathBuf {
        self.variables
            .get("TMPDIR")
            .map_or_else(std::env::temp_dir, PathBuf::from)
    }
}

/// The processes of a job that has started.
#[derive(Clone, Copy)]
pub struct Started {
    pub keeper: Process,
    pub command: Process,
    pub at: Instant,
}

/// What a process needs to start jobs inside a lock that it holds.
pub struct Host<'a> {
    pub held_lock: &'a mut HeldLock,
    pub signals: &'a SignalPipe,
}

/// The work that follows a job. The keeper does it, or the wrapper if the keeper has been killed.
pub trait Epilogue {
    /// Called in the keeper of a hold, before it closes the file descriptors that it inherited.
    fn keep_descriptors(&mut self) {}

    /// Called when the parent of a hold says how it expects to end. It waits until this has returned.
    fn hear_status(&mut self, _expected: &Ending) {}

    /// Called once the job's processes are gone, while its record still holds the lock.
    fn before_release(&mut self, ending: &mut Ending, is_wrapper_gone: bool, host: &mut Host);

    /// Called in the keeper after it has told the wrapper how the job ended. If no wrapper was there to receive that
    /// message, `unheard` holds the ending.
    fn after_telling(&mut self, _unheard: Option<Ending>) {}
}
