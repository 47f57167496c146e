//! The keeper: the process that starts the command, sees the run through, and gives the lock back.

use std::path::PathBuf;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::command::Program;
use super::journal::Journal;
use super::notice::{Notice, Observer};
use super::options::RunOptions;
use super::outcome::{Ending, StopReason};
use super::private_tmp;
use super::signals::{self, Stage};
use super::supervisor::{HoldOrder, Milestone, Post, Supervised, Supervisor};
use crate::lock::{Cause, Claim, Error, Holding, Result};
use crate::record::{Grant, Slot};
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::fork::{self, Forked};
use crate::sys::launch::GatedCommand;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{self, Pid, Process, ProcessInfo, descriptors};

/// A stop opens this many at once, to walk the run's processes and signal them.
const SPARE_DESCRIPTORS: usize = 4;

/// All that the keeper is told of its run.
pub struct Plan<'a> {
    pub task: Task,
    pub options: &'a RunOptions,
    pub tmp: Option<PathBuf>,
    pub slots: Vec<(String, Slot)>,
}

pub enum Task {
    Start(Program),
    /// The command is this process, which is running already.
    Hold(Process),
}

#[derive(Serialize, Deserialize)]
pub enum KeeperNews {
    /// The command is on record, and its gate is about to open.
    Started { keeper: Process, command: Process },
    /// The command will not start. The lock is the wrapper's to give back.
    Failed(String),
    /// The command has ended, and the clean-up may take a while.
    CommandEnded,
    /// If the keeper lingers, it still holds the lock, and is not to be waited for.
    Done { ending: Ending, lingers: bool },
}

/// The keeper as the wrapper sees it. Each learns of the other's death by the end of a pipe.
pub struct KeeperHandle {
    pub pid: Pid,
    pub news: Receiver<KeeperNews>,
    pub orders: Sender<HoldOrder>,
}

impl Plan<'_> {
    pub fn supervised(
        &self,
        command: Process,
        keeper: Process,
        started: Instant,
    ) -> Supervised<'_> {
        let is_hold = matches!(self.task, Task::Hold(_));
        Supervised {
            command,
            keeper,
            is_hold,
            options: self.options,
            tmp: self.tmp.as_deref(),
            started,
        }
    }
}

/// Forks the keeper. This consumes the claim, so from here on no panic or early return can withdraw it.
pub fn start(
    claim: Claim,
    plan: &Plan,
    signals: &SignalPipe,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> sys::Result<(Holding, KeeperHandle)> {
    let ((to_wrapper, news), (orders, from_wrapper)) = (channel()?, channel()?);
    match fork::split()? {
        Forked::Parent { child } => Ok((
            claim.hand_over(),
            KeeperHandle {
                pid: child,
                news,
                orders,
            },
        )),
        Forked::Child => fork::live_as_child(move || {
            drop((news, orders));
            let mut gated = None;
            if let Err(error) = keep(
                claim.hand_over(),
                plan,
                signals,
                (&to_wrapper, from_wrapper),
                &mut gated,
                journal,
                observer,
            ) {
                gated
                    .into_iter()
                    .for_each(|gated| fork::kill_and_reap(gated.pid));
                to_wrapper.send(&KeeperNews::Failed(error.to_string()));
            }
        }),
    }
}

/// It can fail only before the gate opens.
fn keep(
    mut holding: Holding,
    plan: &Plan,
    wrappers_signals: &SignalPipe,
    (wrapper, orders): (&Sender<KeeperNews>, Receiver<HoldOrder>),
    gated: &mut Option<GatedCommand>,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<()> {
    // 1. Fork the command, which so stays in the caller's process group, and then step aside.
    if Pid::parent().as_raw() == 0 {
        return Err(Error::invalid(
            "its children get a new pid namespace that it is not in; add --fork to `unshare`",
        ));
    }
    fork::take_keepers_name();
    let (command, adopts_orphans) = match &plan.task {
        Task::Start(program) => {
            let adopts_orphans = fork::adopt_orphans();
            let launch = program.launch(
                holding.header(),
                plan.tmp.as_deref(),
                &plan.slots,
                wrappers_signals.inherited(),
            );
            (gated.insert(launch.start()?).pid, adopts_orphans)
        }
        Task::Hold(parent) => {
            descriptors::release_input_and_output();
            (parent.pid, false)
        }
    };
    fork::step_aside()?;
    let signals = wrappers_signals.for_child()?;
    descriptors::check_spare(&signals, SPARE_DESCRIPTORS)?;

    // 2. Put both pids on record, and read them back.
    let command = if let Task::Hold(parent) = plan.task {
        parent
    } else {
        Process::identify(command)?
    };
    let keeper = ProcessInfo::current()?.process;
    holding.grant(Grant::Run {
        keeper,
        command,
        tmp: plan.tmp.clone(),
    })?;
    if holding
        .session
        .as_mut()
        .is_some_and(|session| session.is_lost())
    {
        return Err(Cause::Server("lost the server just before the start".into()).into());
    }
    plan.tmp.as_deref().map(private_tmp::make).transpose()?;

    // 3. Open the gate. If the wrapper died before the grant, another call may have taken the lock for free.
    if Pid::parent() != holding.header().process.pid
        || !wrapper.send(&KeeperNews::Started { keeper, command })
    {
        let _ = plan.tmp.as_ref().map(|tmp| holding.remove_tmp(tmp, false));
        return Err(Cause::Keeper(StopReason::WrapperKilled.to_string()).into());
    }
    if let Some(gated) = gated {
        signals::respond(&signals, &signals.take(), Stage::Gated, Some(command));
        gated.open_gate()?;
    }

    // 4. See the run through. If the wrapper is not there to hear of its end, record that too.
    let mut tell = |mut ending: Ending, lingers: bool, observer: &mut dyn Observer| {
        ending.exec_error = gated
            .as_ref()
            .filter(|_| ending.status.is_some())
            .and_then(GatedCommand::exec_error);
        if !wrapper.send(&KeeperNews::Done { ending, lingers }) {
            let killed = gated.as_ref().map(|_| StopReason::WrapperKilled);
            journal.record(
                &Ending {
                    stopped: ending.stopped.or(killed),
                    ..ending
                }
                .into_outcome(),
                observer,
            );
        }
        journal.close_report();
    };
    let run = plan.supervised(command, keeper, Instant::now());
    let mut supervisor = Supervisor::new(
        holding,
        run,
        Post::Keeper {
            orders,
            adopts_orphans,
        },
        &signals,
        observer,
    );
    let mut has_told = false;
    loop {
        match supervisor.run() {
            Milestone::CleaningUp => _ = wrapper.send(&KeeperNews::CommandEnded),
            Milestone::Lingering => {
                supervisor.observer.notice(Notice::Lingering);
                tell(supervisor.ending(), true, supervisor.observer);
                descriptors::detach_from_caller();
                has_told = true;
            }
            Milestone::Over => break,
        }
    }

    // 5. Give the lock back.
    let ending = supervisor.finish();
    if !has_told {
        tell(ending, false, observer);
    }
    Ok(())
}
