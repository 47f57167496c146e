//! The keeper: the process that starts a job's command, supervises it to its end, and gives the lock back.

use std::time::Instant;

use super::backchannel::{KeeperExit, KeeperMessage};
use super::event::{JobEvent, JobObserver};
use super::job::{Epilogue, Job, Started};
use super::kind::{JobKind, Starting};
use super::monitor::Monitor;
use super::outcome::{Ending, StopReason};
use super::signals::Stage;
use super::supervisor::events::KeeperInputs;
use super::supervisor::{Milestone, Supervisor, SupervisorRole};
use super::{private_tmp, signals};
use crate::error::{Cause, Error, Result};
use crate::lock::held_lock::HeldLock;
use crate::record::Grant;
use crate::sys::channel::Sender;
use crate::sys::fork::Environment;
use crate::sys::launch::GatedCommand;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{Pid, ProcessInfo, descriptors, fork};

/// A stop opens this many file descriptors at once, to walk the job's processes and signal them.
const SPARE_DESCRIPTORS: usize = 4;

pub struct Keeper<'a> {
    pub job: &'a Job<'a>,
    pub epilogue: &'a mut dyn Epilogue,
    pub wrapper: Sender<KeeperMessage>,
}

impl Keeper<'_> {
    pub fn run(
        mut self,
        held_lock: HeldLock,
        wrapper_signals: &SignalPipe,
        inputs: KeeperInputs,
        observer: &dyn JobObserver,
    ) {
        if let Err(error) = self.keep(held_lock, wrapper_signals, inputs, observer) {
            self.wrapper.send(&KeeperMessage::Failed(error.to_string()));
        }
    }

    /// Takes the job through its five steps. It can fail only before the gate opens, and the wrapper must then release
    /// the lock. The *gate* is where the forked command waits, before exec, until its pid is in the record.
    fn keep(
        &mut self,
        mut held_lock: HeldLock,
        wrapper_signals: &SignalPipe,
        inputs: KeeperInputs,
        observer: &dyn JobObserver,
    ) -> Result<()> {
        let job = self.job;

        // 1. Fork the command first, so that it stays in the caller's process group. Then leave that group.
        if Pid::parent().as_raw() == 0 {
            let problem = "runlock's child processes would start in a different pid namespace from runlock itself; add --fork \
                 to `unshare`";
            return Err(Error::invalid(problem));
        }
        fork::take_keepers_name();
        if job.kind.parent().is_some() {
            self.epilogue.keep_descriptors();
        }
        // A script does not stay in that group. If it left the group itself, a SIGSTOP for the group could catch it just
        // then, and the group's SIGCONT would miss it.
        let is_script = job.kind.is_script();
        if is_script {
            fork::step_aside(Environment::Needed)?;
        }
        let starting = job.kind.prepare(
            job.program.as_ref(),
            held_lock.header().id,
            job.variables,
            wrapper_signals.inherited(),
        )?;
        // Create the monitor before the environment is wiped, because it reads `TMPDIR`.
        let parent = job.kind.parent().map(|parent| parent.process);
        let monitor = Monitor::new(job, &held_lock.header().cwd, parent);
        if !is_script {
            fork::step_aside(if job.has_slots {
                Environment::Needed
            } else {
                Environment::NotNeeded
            })?;
        }
        let signals = wrapper_signals.for_child()?;
        descriptors::check_spare(&signals, SPARE_DESCRIPTORS)?;

        // 2. Write the keeper's and the command's pids to the record, and read them back.
        let command = starting.process()?;
        let keeper = ProcessInfo::current()?.process;
        held_lock.grant(Grant::Run {
            keeper,
            command,
            tmp: job.tmp.map(Into::into),
        })?;
        if let Some(session) = &mut held_lock.session
            && session.is_lost()
        {
            return Err(Cause::Server(
                "lost the server just before the command was to start".into(),
            )
            .into());
        }
        if let Some(tmp) = job.tmp.filter(|_| !job.has_scripts) {
            private_tmp::make(tmp)?;
        }

        // 3. Open the gate, unless the wrapper died before the grant. Another call may have taken the lock then.
        let (mut gated, role) = match starting {
            Starting::Child {
                gated,
                adopts_orphans,
            } => (
                Some(gated),
                SupervisorRole::KeeperOfChild {
                    inputs,
                    monitor,
                    adopts_orphans,
                },
            ),
            Starting::Parent { tags, .. } => (
                None,
                SupervisorRole::KeeperOfParent {
                    inputs,
                    monitor,
                    tags,
                },
            ),
        };
        if job.kind.is_detached() {
            held_lock.adopt();
        }
        let is_wrapper_alive = Pid::parent() == held_lock.header().process.pid;
        let started = Started {
            keeper,
            command,
            at: Instant::now(),
        };
        // Create the supervisor before telling the wrapper. The parent of a hold may exit as soon as it learns of the
        // grant, so it must be watched by then.
        let mut supervisor = Supervisor::new(held_lock, job, started, role, &signals, observer);
        let has_told_wrapper = is_wrapper_alive
            && self
                .wrapper
                .send(&KeeperMessage::Started { keeper, command });
        if !has_told_wrapper {
            // Leave `after` to the slots' next holder, because another call may have taken the slots by now.
            if let Some(tmp) = job.tmp {
                supervisor.held_lock().remove_tmp(tmp, job.has_scripts)?;
            }
            return Err(Cause::Keeper(StopReason::WrapperKilled.to_string()).into());
        }
        if let Some(gated) = &mut gated {
            signals::respond(&signals, &signals.take(), Stage::Gated, Some(command));
            gated.open_gate()?;
        }

        // 4. Supervise the job. Tidy the lock folder first, because at this point that delays nobody.
        supervisor.held_lock().tidy();
        loop {
            match supervisor.run() {
                Milestone::StatusTold(status) => {
                    self.epilogue.hear_status(&Ending {
                        status: Some(status),
                        ..supervisor.ending()
                    });
                    if let JobKind::Parent(parent) = job.kind {
                        parent.tell_status_heard();
                    }
                }
                Milestone::CleaningUp => {
                    self.wrapper.send(&KeeperMessage::CommandEnded);
                }
                // Keep a script's wrapper waiting, because the nested calls that the script started are part of its
                // work.
                Milestone::Lingering if job.kind.is_script() => {}
                Milestone::Lingering => {
                    self.ask_if_interrupted(&mut supervisor);
                    self.linger(supervisor, gated.as_ref());
                    return Ok(());
                }
                Milestone::Over => break,
            }
        }

        // 5. Run the epilogue, and give the lock back.
        self.ask_if_interrupted(&mut supervisor);
        let mut ending = supervisor.run_epilogue(self.epilogue);
        if job.kind.is_detached() {
            // Record the run before releasing the lock. Nobody waits for this process, so the run must be in the
            // history by the time that its record is gone.
            ending.is_lock_lost |= supervisor.held_lock().refresh().is_err();
            self.tell(ending, KeeperExit::Now, None);
            supervisor.release(ending);
        } else {
            let ending = supervisor.release(ending);
            self.tell(ending, KeeperExit::Now, gated.as_ref());
        }
        Ok(())
    }

    /// Asks the wrapper whether it has seen a signal. If it does not answer, the run counts as interrupted.
    fn ask_if_interrupted(&self, supervisor: &mut Supervisor) {
        if !self.job.has_slots || self.job.kind.is_detached() {
            return;
        }
        let has_asked = self.wrapper.send(&KeeperMessage::AsksIfInterrupted);
        if !has_asked || supervisor.await_answer() != Some(false) {
            supervisor.note_interruption();
        }
    }

    /// Lets the wrapper return to its caller, and keeps the lock until nested calls and unkillable processes have
    /// ended.
    fn linger(&mut self, mut supervisor: Supervisor, gated: Option<&GatedCommand>) {
        supervisor.held_lock().adopt();
        supervisor.observer.job_event(JobEvent::Lingering);
        self.tell(supervisor.ending(), KeeperExit::Later, gated);
        descriptors::detach_from_caller();
        supervisor.run_to_end().finish(self.epilogue);
    }

    /// Tells the wrapper how the job has ended. If there is no wrapper to hear it, the epilogue is told instead.
    fn tell(&mut self, mut ending: Ending, exit: KeeperExit, gated: Option<&GatedCommand>) {
        if ending.status.is_some() {
            ending.exec_error = gated.and_then(GatedCommand::exec_error);
        }
        let kind = self.job.kind;
        // A killed wrapper closes its pipes one by one, so a message to it may still seem to arrive.
        let is_wrapper_gone =
            kind.is_detached() || ending.stopped == Some(StopReason::WrapperKilled);
        let has_told_wrapper =
            !is_wrapper_gone && self.wrapper.send(&KeeperMessage::Done(ending, exit));
        if !has_told_wrapper && kind.dies_with_wrapper() {
            ending.stopped.get_or_insert(StopReason::WrapperKilled);
        }
        self.epilogue
            .after_telling((!has_told_wrapper).then_some(ending));
    }
}
