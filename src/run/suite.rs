//! What has the lock: a child that runlock starts, or a parent that is running already. All that differs between
//! the two is decided here.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::Path;

use super::command::Program;
use super::exit::Exit;
use super::outcome::{Ending, Outcome, StopReason};
use super::signals::Stages;
use super::tags::Tags;
use super::variables::Variables;
use crate::lock::{Error, Result};
use crate::record::Id;
use crate::sys::fork::{self, Status};
use crate::sys::launch::GatedCommand;
use crate::sys::signal_pipe::Inherited;
use crate::sys::{self, Pid, Process, ProcessInfo, Signal, descriptors, process};

pub enum Suite {
    Child(Vec<OsString>),
    Parent(HeldParent),
}

pub struct HeldParent {
    info: ProcessInfo,
    /// Its children that are the run's although they are running already.
    companions: Vec<Process>,
    link: ParentLink,
}

/// How the parent of a hold says that it is done.
#[derive(Clone, Copy, PartialEq)]
pub enum ParentLink {
    /// The wrapper stays, and reads a line from its input.
    Line,
    /// The wrapper leaves, and the parent says nothing: the lock lasts until it ends.
    Lifetime,
    /// The wrapper leaves. The keeper reads orders from this descriptor, and closes its output when it is done.
    Adapter(RawFd),
}

/// A suite that is on its way to the start, in the keeper.
pub enum Starting {
    Child {
        gated: GatedCommand,
        adopts_orphans: bool,
    },
    Parent {
        process: Process,
        tags: Tags,
    },
}

impl Suite {
    /// A hold for the process that started this one.
    ///
    /// One that has only adopted this orphan, such as pid 1, must never be taken for it: every call on the machine
    /// would count as nested in it.
    pub fn parent() -> Result<Self> {
        let me = ProcessInfo::current()?;
        let has_started_me = |parent: &ProcessInfo| {
            parent.session == me.session || me.session == me.process.pid || parent.is_keeper
        };
        let parent = match Pid::parent() {
            pid if pid.as_raw() > 0 => ProcessInfo::of(pid)?,
            _ => None,
        };
        let Some(info) = parent.filter(has_started_me) else {
            let problem = "the process that started `runlock hold` has ended, or is outside its pid namespace";
            return Err(Error::invalid(problem));
        };
        Ok(Self::Parent(HeldParent {
            info,
            companions: Vec::new(),
            link: ParentLink::Line,
        }))
    }

    /// A hold for an ancestor. Of `companions`, only its children count.
    pub fn ancestor(pid: Pid, link: ParentLink, companions: &[Pid]) -> Result<Self> {
        let refusal = |why: &str| Error::invalid(format!("--for {pid}: {why}"));
        let ancestors = process::ancestors()?;
        let ancestor = ancestors.iter().find(|ancestor| ancestor.pid == pid);
        let info = match ancestor {
            Some(ancestor) => ancestor.info()?,
            None => None,
        };
        let Some(info) = info else {
            return Err(refusal(
                "that process is no ancestor of this call; in a script, give --for $$",
            ));
        };
        if !info.process.is_mine() {
            return Err(refusal("that process is another user's"));
        }
        let mut children = Vec::new();
        for &companion in companions {
            if let Some(child) = ProcessInfo::of(companion)?
                && child.parent == pid
            {
                children.push(child.process);
            }
        }
        Ok(Self::Parent(HeldParent {
            info,
            companions: children,
            link,
        }))
    }

    pub fn held_parent(&self) -> Option<&ProcessInfo> {
        match self {
            Self::Child(_) => None,
            Self::Parent(parent) => Some(&parent.info),
        }
    }

    pub(super) fn companions(&self) -> &[Process] {
        match self {
            Self::Child(_) => &[],
            Self::Parent(parent) => &parent.companions,
        }
    }

    pub(super) fn link(&self) -> Option<ParentLink> {
        match self {
            Self::Child(_) => None,
            Self::Parent(parent) => Some(parent.link),
        }
    }

    /// Whether the wrapper exits as soon as the lock is had, and leaves all the rest to the keeper.
    pub(super) fn is_detached(&self) -> bool {
        self.link().is_some_and(|link| link != ParentLink::Line)
    }

    /// Whether the wrapper's death is the suite's too.
    pub(super) fn dies_with_wrapper(&self) -> bool {
        matches!(self, Self::Child(_))
    }

    /// The command line that people are shown.
    pub(super) fn words(&self) -> Vec<OsString> {
        match self {
            Self::Child(words) => words.clone(),
            Self::Parent(parent) => {
                let mut words = parent.info.process.arguments();
                // A program that sets its title leaves the rest of its arguments empty.
                while words.last().is_some_and(|word| word.is_empty()) {
                    words.pop();
                }
                words
            }
        }
    }

    /// The words by which the history knows the command. The kernel shows a script after its interpreter, both
    /// with their whole paths, and those differ where each worktree has a `.venv`.
    pub(super) fn learned_words(&self) -> Vec<OsString> {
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
    pub(super) fn find_program(&self) -> std::result::Result<Option<Program>, Outcome> {
        match self {
            Self::Child(words) => Program::find(words).map(Some).map_err(Outcome::CannotRun),
            Self::Parent(_) => Ok(None),
        }
    }

    /// Forks a child up to its gate, or tags a parent. This is the keeper's first step.
    pub(super) fn prepare(
        &self,
        program: Option<&Program>,
        run: Id,
        variables: &Variables,
        signals: Inherited,
    ) -> sys::Result<Starting> {
        let Self::Parent(parent) = self else {
            let adopts_orphans = fork::adopt_orphans();
            let program = program.expect("a child has a program");
            let gated = program.launch(variables, signals).start()?;
            return Ok(Starting::Child {
                gated,
                adopts_orphans,
            });
        };
        let process = parent.info.process;
        match parent.link {
            ParentLink::Line => descriptors::release_input_and_output(),
            ParentLink::Lifetime => {
                // Whoever has captured the messages of `hold` waits for their end, as for that of its output.
                if descriptors::is_error_captured_by(process) {
                    descriptors::release_error();
                }
                descriptors::release_input_and_output();
                descriptors::release_others();
            }
            ParentLink::Adapter(_) => descriptors::release_others(),
        }
        let tags = Tags::put_on(run, [process].iter().chain(&parent.companions));
        Ok(Starting::Parent { process, tags })
    }

    /// How the wrapper treats signals.
    pub(super) fn signal_stages(&self) -> Stages {
        match self {
            Self::Child(_) => Stages::OF_WRAPPER,
            Self::Parent(_) => Stages::OF_HOLD,
        }
    }

    /// A background job of a script starts with SIGINT ignored, so a hold's own state says nothing of its parent's.
    pub(super) fn ignores_interrupt(&self, inherited: Inherited) -> bool {
        match self {
            Self::Child(_) => inherited.ignores(Signal::INT),
            Self::Parent(parent) => parent.info.process.ignores(Signal::INT),
        }
    }

    /// Notes the end of a suite whose status neither the system nor the suite itself has told.
    pub(super) fn end_without_status(&self, ending: &mut Ending) {
        match self.link() {
            None => {}
            Some(ParentLink::Line) => ending.stopped = Some(StopReason::NotReleased),
            Some(ParentLink::Adapter(_)) => ending.stopped = Some(StopReason::NoStatus),
            Some(ParentLink::Lifetime) => {
                ending.status = Some(Status::Exited(0));
                ending.is_status_assumed = true;
            }
        }
    }

    /// The wrapper's exit status. That of a parent is for the history only.
    pub(super) fn exit(&self, outcome: &Outcome, conflict_code: Option<u8>) -> Exit {
        match (self, outcome) {
            (
                Self::Parent(_),
                Outcome::Ran(Ending {
                    stopped: None | Some(StopReason::NotReleased),
                    ..
                }),
            ) => Exit::SUCCESS,
            _ => Exit::of(outcome, conflict_code),
        }
    }
}

impl Starting {
    pub(super) fn process(&self) -> sys::Result<Process> {
        match self {
            Self::Child { gated, .. } => Process::identify(gated.pid),
            Self::Parent { process, .. } => Ok(*process),
        }
    }
}
