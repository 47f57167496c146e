//! The keeper: the process that starts the command, sees the run through, and gives the lock back.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::command::Program;
use super::journal::Journal;
use super::machine_watch::MachineWatch;
use super::notice::{Notice, Observer};
use super::options::RunOptions;
use super::outcome::{Ending, StopReason};
use super::signals::Stage;
use super::slots::{Fate, Slots};
use super::suite::{Starting, Suite};
use super::supervisor::events::KeeperInputs;
use super::supervisor::supervised::Supervised;
use super::supervisor::{Milestone, Supervisor, SupervisorRole};
use super::{private_tmp, signals};
use crate::error::{Cause, Error, Result};
use crate::lock::claim::Claim;
use crate::lock::tenure::Tenure;
use crate::record::Grant;
use crate::sys;
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::fork::{Environment, Forked};
use crate::sys::launch::GatedCommand;
use crate::sys::poll;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{Pid, Process, ProcessInfo, descriptors, fork};

/// A stop opens this many at once, to walk the run's processes and signal them.
const SPARE_DESCRIPTORS: usize = 4;
/// A wrapper that is suspended must not keep the lock from others.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// All that the keeper is told of its run.
pub struct Plan<'a> {
    pub suite: &'a Suite,
    pub program: Option<Program>,
    pub options: &'a RunOptions,
    pub slots: Slots<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum KeeperNews {
    /// The command is on record, and its gate is about to open.
    Started {
        keeper: Process,
        command: Process,
    },
    /// The command will not start. The lock is the wrapper's to give back.
    Failed(String),
    /// The command has ended, and the clean-up may take a while.
    CommandEnded,
    /// Only the wrapper is in the caller's process group, and hears the signals that the command may have caught.
    AsksIfInterrupted,
    Done(Ending, Parting),
}

/// What the keeper does once it has told how the run has ended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Parting {
    Exits,
    /// It still holds the lock, and is not to be waited for.
    Lingers,
}

/// The keeper as the wrapper sees it. Each learns of the other's death by the end of a pipe.
pub struct KeeperHandle {
    pub pid: Pid,
    pub news: Receiver<KeeperNews>,
    _lifeline: Sender<()>,
    /// Only a keeper with slots asks anything.
    answers: Option<Sender<bool>>,
}

impl KeeperHandle {
    pub fn answer(&self, was_interrupted: bool) {
        if let Some(answers) = &self.answers {
            answers.send(&was_interrupted);
        }
    }
}

impl Plan<'_> {
    pub fn supervised(
        &self,
        command: Process,
        keeper: Process,
        started: Instant,
    ) -> Supervised<'_> {
        Supervised {
            suite: self.suite,
            command,
            keeper,
            options: self.options,
            tmp: self.slots.tmp.as_deref(),
            has_chores: self.slots.has_chores(),
            started,
        }
    }

    /// Where the run keeps its temporary files.
    fn tmp_folder(&self) -> PathBuf {
        self.slots
            .variables
            .get("TMPDIR")
            .map_or_else(std::env::temp_dir, PathBuf::from)
    }

    fn leave_slots(
        &self,
        ending: &mut Ending,
        tenure: &mut Tenure,
        signals: &SignalPipe,
        observer: &mut dyn Observer,
    ) {
        ending.after = self
            .slots
            .leave(Fate::of(ending, self.suite), tenure, signals, observer);
    }

    /// Leaves the slots and gives the lock back, once the run is over.
    pub fn finish(&self, supervisor: Supervisor, signals: &SignalPipe) -> Ending {
        supervisor.finish_with(|ending, tenure, observer| {
            self.leave_slots(ending, tenure, signals, observer)
        })
    }
}

/// Forks the keeper. This consumes the claim, so from here on no panic or early return can withdraw it.
pub fn start(
    claim: Claim,
    plan: &Plan,
    signals: &SignalPipe,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> sys::Result<(Tenure, KeeperHandle)> {
    let (to_wrapper, news) = channel()?;
    let (lifeline, from_wrapper) = channel()?;
    let (answers, wrappers_answers) = (!plan.slots.is_empty()).then(channel).transpose()?.unzip();
    let orders = plan.suite.orders()?;
    if let Forked::Parent { child } = fork::split()? {
        return Ok((
            claim.hand_over(),
            KeeperHandle {
                pid: child,
                news,
                _lifeline: lifeline,
                answers,
            },
        ));
    }
    fork::live_as_child(move || {
        drop((news, lifeline, answers));
        let inputs = KeeperInputs {
            wrapper: Some(from_wrapper),
            orders,
        };
        let mut keeper = Keeper {
            plan,
            wrapper: to_wrapper,
            answers: wrappers_answers,
            journal,
        };
        if let Err(error) = keeper.keep(claim.hand_over(), signals, inputs, observer) {
            keeper.wrapper.send(&KeeperNews::Failed(error.to_string()));
        }
    })
}

struct Keeper<'a, 'call> {
    plan: &'a Plan<'a>,
    wrapper: Sender<KeeperNews>,
    answers: Option<Receiver<bool>>,
    journal: &'a mut Journal<'call>,
}

impl Keeper<'_, '_> {
    /// It can fail only before the gate opens.
    fn keep(
        &mut self,
        mut tenure: Tenure,
        wrappers_signals: &SignalPipe,
        inputs: KeeperInputs,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let plan = self.plan;

        // 1. Fork the command, which so stays in the caller's process group, and then step aside.
        if Pid::parent().as_raw() == 0 {
            let problem =
                "its children get a new pid namespace that it is not in; add --fork to `unshare`";
            return Err(Error::invalid(problem));
        }
        fork::take_keepers_name();
        let machine = MachineWatch::new([tenure.header().cwd.clone().into(), plan.tmp_folder()]);
        if plan.suite.hold_parent().is_some() {
            self.journal.copy_report_descriptor();
        }
        let id = tenure.header().id;
        let starting = plan.suite.prepare(
            plan.program.as_ref(),
            id,
            &plan.slots.variables,
            wrappers_signals.inherited(),
        )?;
        fork::step_aside(if plan.slots.is_empty() {
            Environment::NotNeeded
        } else {
            Environment::Needed
        })?;
        let signals = wrappers_signals.for_child()?;
        descriptors::check_spare(&signals, SPARE_DESCRIPTORS)?;

        // 2. Put both pids on record, and read them back.
        let command = starting.process()?;
        let keeper = ProcessInfo::current()?.process;
        tenure.grant(Grant::Run {
            keeper,
            command,
            tmp: plan.slots.tmp.clone(),
        })?;
        if let Some(session) = &mut tenure.session
            && session.is_lost()
        {
            return Err(Cause::Server("lost the server just before the start".into()).into());
        }
        // A resource's commands have needed it earlier.
        if let Some(tmp) = plan.slots.tmp.as_ref().filter(|_| !plan.slots.has_chores()) {
            private_tmp::make(tmp)?;
        }

        // 3. Open the gate. If the wrapper died before the grant, another call may have taken the lock for free.
        let (mut gated, role) = match starting {
            Starting::Child {
                gated,
                adopts_orphans,
            } => (
                Some(gated),
                SupervisorRole::KeeperOfChild {
                    inputs,
                    adopts_orphans,
                },
            ),
            Starting::Parent { tags, .. } => {
                (None, SupervisorRole::KeeperOfParent { inputs, tags })
            }
        };
        if plan.suite.is_detached() {
            tenure.adopt();
        }
        let is_wrapper_alive = Pid::parent() == tenure.header().process.pid;
        // A parent may end as soon as it is told, so it is watched from before then.
        let run = plan.supervised(command, keeper, Instant::now());
        let mut supervisor = Supervisor::new(tenure, run, role, &signals, observer);
        supervisor.watch_machine(machine);
        let has_told_wrapper =
            is_wrapper_alive && self.wrapper.send(&KeeperNews::Started { keeper, command });
        if !has_told_wrapper {
            // The slots may be another call's by now, so `after` is left to their next holder.
            if let Some(tmp) = &plan.slots.tmp {
                supervisor
                    .tenure()
                    .remove_tmp(tmp, plan.slots.has_chores())?;
            }
            return Err(Cause::Keeper(StopReason::WrapperKilled.to_string()).into());
        }
        if let Some(gated) = &mut gated {
            signals::respond(&signals, &signals.take(), Stage::Gated, Some(command));
            gated.open_gate()?;
        }

        // 4. See the run through. Tidying is done now, when nobody is waiting for this process.
        supervisor.tenure().tidy();
        loop {
            match supervisor.run() {
                Milestone::CleaningUp => {
                    self.wrapper.send(&KeeperNews::CommandEnded);
                }
                Milestone::Lingering => {
                    self.ask_if_interrupted(&mut supervisor);
                    self.linger(supervisor, gated.as_ref(), &signals);
                    return Ok(());
                }
                Milestone::Over => break,
            }
        }

        // 5. Leave the slots, and give the lock back.
        self.ask_if_interrupted(&mut supervisor);
        let mut has_told = false;
        let ending = supervisor.finish_with(|ending, tenure, observer| {
            plan.leave_slots(ending, tenure, &signals, observer);
            // Nobody waits for this process, so the run must be in the history by the time that its record has gone.
            if plan.suite.is_detached() {
                ending.is_lock_lost |= tenure.refresh().is_err();
                self.tell(*ending, Parting::Exits, None, observer);
                has_told = true;
            }
        });
        if !has_told {
            self.tell(ending, Parting::Exits, gated.as_ref(), observer);
        }
        Ok(())
    }

    /// A wrapper that does not answer leaves it in doubt.
    fn ask_if_interrupted(&mut self, supervisor: &mut Supervisor) {
        let Some(mut answers) = self
            .answers
            .take()
            .filter(|_| !self.plan.suite.is_detached())
        else {
            return;
        };
        let has_answered = self.wrapper.send(&KeeperNews::AsksIfInterrupted)
            && poll::readable(&[answers.as_fd()], ANSWER_PATIENCE)[0];
        if !has_answered || answers.receive() != Some(false) {
            supervisor.note_interruption();
        }
    }

    /// Lets the caller go on, while calls inside the run or processes that cannot be killed keep the lock.
    fn linger(
        &mut self,
        mut supervisor: Supervisor,
        gated: Option<&GatedCommand>,
        signals: &SignalPipe,
    ) {
        supervisor.tenure().adopt();
        supervisor.observer.notice(Notice::Lingering);
        self.tell(
            supervisor.ending(),
            Parting::Lingers,
            gated,
            supervisor.observer,
        );
        descriptors::detach_from_caller();
        self.plan.finish(supervisor.run_to_end(), signals);
    }

    /// Tells the wrapper how the run has ended. If that is not there to record it, the keeper does.
    fn tell(
        &mut self,
        mut ending: Ending,
        parting: Parting,
        gated: Option<&GatedCommand>,
        observer: &mut dyn Observer,
    ) {
        if ending.status.is_some() {
            ending.exec_error = gated.and_then(GatedCommand::exec_error);
        }
        let suite = self.plan.suite;
        let has_told_wrapper =
            !suite.is_detached() && self.wrapper.send(&KeeperNews::Done(ending, parting));
        if !has_told_wrapper {
            if suite.dies_with_wrapper() {
                ending.stopped.get_or_insert(StopReason::WrapperKilled);
            }
            self.journal.record(&ending.into_outcome(), observer);
        }
        self.journal.close_report();
    }
}
