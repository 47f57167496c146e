//! The run that a supervisor sees through.

use std::path::Path;
use std::time::Instant;

use crate::run::options::RunOptions;
use crate::run::suite::Suite;
use crate::sys::Process;

pub struct Supervised<'a> {
    pub suite: &'a Suite,
    pub command: Process,
    pub keeper: Process,
    pub options: &'a RunOptions,
    pub tmp: Option<&'a Path>,
    /// What a resource's commands have left running may be using the `TMPDIR`.
    pub has_chores: bool,
    pub started: Instant,
}
