//! The three kinds of job: a command that runlock starts, a parent that is running already, and a resource's script.
//! Everything that differs between them is decided here.

use std::any::Any;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::command::Program;
use super::exit::Exit;
use super::outcome::{Ending, NotRun, Outcome, StopReason};
use super::parent::{Orders, Parent};
use super::signals::Stages;
use crate::environment::Variables;
use crate::record::Id;
use crate::sys;
use crate::sys::fork::Status;
use crate::sys::launch::{Apart, GatedCommand};
use crate::sys::signal_pipe::Inherited;
use crate::sys::{Process, ProcessInfo, Signal, fork};

pub enum JobKind {
    Command(Vec<OsString>),
    Parent(Box<dyn Parent>),
    Script(ScriptCommand),
}

/// A script runs in a session of its own, with none of the caller's file descriptors.
pub struct ScriptCommand {
    pub words: Vec<OsString>,
    pub folder: PathBuf,
    pub output: Rc<File>,
    /// Whether it carries on when the process that started it is killed, as `after` does.
    pub outlives_wrapper: bool,
}

/// A job that the keeper has prepared, but has not let start yet.
pub enum Starting {
    Child {
        gated: GatedCommand,
        adopts_orphans: bool,
    },
    Parent {
        process: Process,
        tags: Box<dyn Any>,
    },
}

impl JobKind {
    pub fn parent(&self) -> Option<&ProcessInfo> {
        match self {
            Self::Command(_) | Self::Script(_) => None,
            Self::Parent(parent) => Some(parent.info()),
        }
    }

    pub fn companions(&self) -> &[Process] {
        match self {
            Self::Command(_) | Self::Script(_) => &[],
            Self::Parent(parent) => parent.companions(),
        }
    }

    /// Opens the source of orders, if the job is the parent of a hold and gives orders.
    pub fn orders(&self) -> sys::Result<Option<Box<dyn Orders>>> {
        match self {
            Self::Command(_) | Self::Script(_) => Ok(None),
            Self::Parent(parent) => parent.open_orders(),
        }
    }

    /// Whether the wrapper exits as soon as it has the lock, and leaves the rest to the keeper.
    pub fn is_detached(&self) -> bool {
        matches!(self, Self::Parent(parent) if parent.is_detached())
    }

    /// Whether the job is stopped if its wrapper dies.
    pub fn dies_with_wrapper(&self) -> bool {
        match self {
            Self::Command(_) => true,
            Self::Parent(_) => false,
            Self::Script(script) => !script.outlives_wrapper,
        }
    }

    pub fn is_script(&self) -> bool {
        matches!(self, Self::Script(_))
    }

    /// The command line that people are shown.
    pub fn words(&self) -> Vec<OsString> {
        match self {
            Self::Command(words) | Self::Script(ScriptCommand { words, .. }) => words.clone(),
            Self::Parent(parent) => parent.words().to_vec(),
        }
    }

    /// The command line that identifies the command in the history. For the parent of a hold, absolute paths in the
    /// first two words are cut down to file names. The kernel shows a script's interpreter and the script with their
    /// full paths, which differ if each worktree has its own `.venv`.
    pub fn learned_words(&self) -> Vec<OsString> {
        let mut words = self.words();
        if let Self::Parent(_) = self {
            for word in words.iter_mut().take(2) {
                let path = Path::new(word);
                if path.is_absolute() {
                    *word = path.file_name().unwrap_or_default().to_owned();
                }
            }
        }
        words
    }

    /// The program to start, if there is one.
    pub fn find_program(&self) -> std::result::Result<Option<Program>, NotRun> {
        match self {
            Self::Command(words) | Self::Script(ScriptCommand { words, .. }) => {
                Program::find(words).map(Some).map_err(NotRun::CannotRun)
            }
            Self::Parent(_) => Ok(None),
        }
    }

    /// Forks a child up to its gate, or tags a parent. This is the keeper's first step.
    pub fn prepare(
        &self,
        program: Option<&Program>,
        run: Id,
        variables: &Variables,
        signals: Inherited,
    ) -> sys::Result<Starting> {
        let Self::Parent(parent) = self else {
            let adopts_orphans = fork::adopt_orphans();
            let program = program.expect("a child has a program");
            let apart = match self {
                Self::Script(script) => Some(Apart {
                    folder: &script.folder,
                    output: &script.output,
                }),
                _ => None,
            };
            let gated = program.launch(variables, signals, apart).start()?;
            return Ok(Starting::Child {
                gated,
                adopts_orphans,
            });
        };
        Ok(Starting::Parent {
            process: parent.info().process,
            tags: parent.attach(run),
        })
    }

    /// How the wrapper treats signals.
    pub fn signal_stages(&self) -> Stages {
        match self {
            Self::Command(_) | Self::Script(_) => Stages::OF_WRAPPER,
            Self::Parent(_) => Stages::OF_HOLD,
        }
    }

    /// Whether the job ignores SIGINT. For a hold this checks the parent itself, because a script starts its background
    /// jobs with SIGINT ignored, so the hold's own state says nothing about the parent's.
    pub fn ignores_interrupt(&self, inherited: Inherited) -> bool {
        match self {
            Self::Command(_) | Self::Script(_) => inherited.ignores(Signal::INT),
            Self::Parent(parent) => parent.info().process.ignores(Signal::INT),
        }
    }

    /// Fills in `ending` for a job whose exit status was reported neither by the operating system nor by the job
    /// itself.
    pub fn end_without_status(&self, ending: &mut Ending) {
        match self {
            Self::Command(_) | Self::Script(_) => {}
            Self::Parent(parent) if parent.gives_orders() => {
                ending.stopped = Some(StopReason::NoStatus)
            }
            Self::Parent(_) => {
                ending.status = Some(Status::Exited(0));
                ending.is_status_assumed = true;
            }
        }
    }

    /// The wrapper's exit status. A hold does not pass on its parent's status, which is only recorded in the history.
    pub fn exit(&self, outcome: &Outcome, conflict_code: Option<u8>) -> Exit {
        match (self, outcome) {
            (
                Self::Parent(_),
                Outcome::Ran(Ending {
                    stopped: None | Some(StopReason::NoStatus),
                    ..
                }),
            ) => Exit::SUCCESS,
            _ => Exit::of(outcome, conflict_code),
        }
    }
}

impl Starting {
    pub fn process(&self) -> sys::Result<Process> {
        match self {
            Self::Child { gated, .. } => Process::identify(gated.pid),
            Self::Parent { process, .. } => Ok(*process),
        }
    }
}
