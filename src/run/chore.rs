//! Running one of a resource's commands. It has a keeper and a record as any run has, inside the call that it is for.
//!
//! The process that starts it plays the wrapper's part. That is the call's wrapper, or for `after` its keeper.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::command::Program;
use super::notice::{Notice, Observer};
use super::options::RunOptions;
use super::outcome::{Ending, StopReason};
use super::suite::Suite;
use super::supervisor::events::KeeperInputs;
use super::supervisor::supervised::Supervised;
use super::supervisor::{Supervisor, SupervisorRole};
use crate::error::{Cause, Error, Result};
use crate::lock::tenure::Tenure;
use crate::record::Grant;
use crate::resources::recipe::ChoreKind;
use crate::resources::variables::Variables;
use crate::sys::capture::{Capture, Tail};
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::fork::{Environment, Forked};
use crate::sys::launch::{Apart, Launch};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{Pid, Process, ProcessInfo, Signal, fork, poll};

pub struct Chore {
    pub kind: ChoreKind,
    /// As in `setup of db`.
    pub label: String,
    pub script: String,
    pub folder: PathBuf,
    pub variables: Variables,
    pub time_limit: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
enum ChoreNews {
    Started { keeper: Process, command: Process },
    Failed(String),
    Done(Ending),
}

/// All that a chore's supervisor needs, be that its keeper or the one who started it.
struct ChorePlan {
    suite: Suite,
    options: RunOptions,
    started: Instant,
}

pub struct RunningChore {
    plan: ChorePlan,
    tenure: Tenure,
    output: Capture,
    kind: ChoreKind,
    keeper: Process,
    command: Process,
    news: Receiver<ChoreNews>,
    lifeline: Option<Sender<()>>,
}

/// The call itself says how a chore has ended, so its keeper tells only of trouble.
struct OnlyTrouble<'a>(&'a mut dyn Observer);

impl Observer for OnlyTrouble<'_> {
    fn notice(&mut self, notice: Notice) {
        if matches!(notice, Notice::Trouble(_) | Notice::Unkillable(_)) {
            self.0.notice(notice);
        }
    }
}

impl ChorePlan {
    fn supervised(&self, command: Process, keeper: Process) -> Supervised<'_> {
        Supervised {
            suite: &self.suite,
            command,
            keeper,
            options: &self.options,
            tmp: None,
            has_chores: false,
            started: self.started,
        }
    }
}

impl Chore {
    /// If this process is killed during `setup` or `before`, the chore's keeper ends that and then calls `heir`.
    pub fn start(
        &self,
        run: &mut Tenure,
        signals: &SignalPipe,
        observer: &mut dyn Observer,
        heir: impl FnOnce(&mut Tenure, &SignalPipe, &mut dyn Observer),
    ) -> Result<RunningChore> {
        let output = Capture::new()?;
        let (to_starter, mut news) = channel()?;
        let (lifeline, from_starter) = channel()?;
        let lines = self
            .script
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        let shown = vec![
            "sh".into(),
            "-ec".into(),
            lines.collect::<Vec<_>>().join("; "),
        ];
        let tenure = run.for_chore(self.label.clone(), shown, &self.folder)?;
        let plan = ChorePlan {
            suite: Suite::Child(["/bin/sh", "-ec", &self.script].map(OsString::from).into()),
            options: RunOptions {
                time_limit: self.time_limit,
                ending: tenure.header().ending,
                ..RunOptions::default()
            },
            started: Instant::now(),
        };
        let started = match fork::split() {
            Ok(Forked::Parent { child }) => {
                drop(to_starter);
                await_start(&mut news).inspect_err(|_| fork::kill_and_reap(child))
            }
            Ok(Forked::Child) => fork::live_as_child(move || {
                drop((news, lifeline));
                let keeper = ChoreKeeper {
                    chore: self,
                    plan: &plan,
                    output: &output,
                    starter: &to_starter,
                };
                let heir = |signals: &SignalPipe, observer: &mut dyn Observer| {
                    heir(run, signals, observer)
                };
                if let Err(error) = keeper.keep(tenure, signals, from_starter, observer, heir) {
                    to_starter.send(&ChoreNews::Failed(error.to_string()));
                }
            }),
            Err(error) => Err(error.into()),
        };
        match started {
            Ok((keeper, command)) => Ok(RunningChore {
                kind: self.kind,
                plan,
                tenure,
                output,
                keeper,
                command,
                news,
                lifeline: Some(lifeline),
            }),
            Err(error) => {
                tenure.give_back();
                Err(error)
            }
        }
    }
}

/// Returns the keeper and the command.
fn await_start(news: &mut Receiver<ChoreNews>) -> Result<(Process, Process)> {
    match news.receive() {
        Some(ChoreNews::Started { keeper, command }) => Ok((keeper, command)),
        Some(ChoreNews::Failed(why)) => Err(Cause::Keeper(why).into()),
        _ => Err(Cause::Keeper(StopReason::KeeperKilled.to_string()).into()),
    }
}

struct ChoreKeeper<'a> {
    chore: &'a Chore,
    plan: &'a ChorePlan,
    output: &'a Capture,
    starter: &'a Sender<ChoreNews>,
}

impl ChoreKeeper<'_> {
    /// It can fail only before the gate opens.
    fn keep(
        &self,
        tenure: Tenure,
        starters_signals: &SignalPipe,
        lifeline: Receiver<()>,
        observer: &mut dyn Observer,
        heir: impl FnOnce(&SignalPipe, &mut dyn Observer),
    ) -> Result<()> {
        // 1. Step aside, and fork the command up to its gate.
        fork::take_keepers_name();
        fork::step_aside(Environment::Needed)?;
        let adopts_orphans = fork::adopt_orphans();
        let shell = Program::find(&self.plan.suite.words())
            .map_err(|why| Error::invalid(why.to_string()))?;
        let launch = Launch {
            apart: Some(Apart {
                folder: &self.chore.folder,
                output: self.output,
            }),
            ..shell.launch(&self.chore.variables, starters_signals.inherited())
        };
        let mut gated = launch.start()?;
        let signals = starters_signals.for_child()?;

        // 2. Put both pids on record. If the starter died before that, another call may have taken the slot.
        let command = Process::identify(gated.pid)?;
        let keeper = ProcessInfo::current()?.process;
        tenure.grant(Grant::Run {
            keeper,
            command,
            tmp: None,
        })?;
        let starter = tenure.header().process.pid;
        if Pid::parent() != starter || !self.starter.send(&ChoreNews::Started { keeper, command }) {
            return Ok(());
        }
        // A command that could not enter its folder has left the gate, and tells why.
        let _ = gated.open_gate();

        // 3. See it through. Only `after` goes on without the one who started it.
        let is_after = self.chore.kind == ChoreKind::After;
        let inputs = KeeperInputs {
            wrapper: (!is_after).then_some(lifeline),
            orders: None,
        };
        let role = SupervisorRole::KeeperOfChild {
            inputs,
            adopts_orphans,
        };
        let mut quiet = OnlyTrouble(observer);
        let run = self.plan.supervised(command, keeper);
        let supervisor = Supervisor::new(tenure, run, role, &signals, &mut quiet).run_to_end();

        // 4. Tell the starter, or take its place while this record still keeps the slot.
        let ending = Ending {
            exec_error: supervisor.ending().status.and(gated.exec_error()),
            ..supervisor.ending()
        };
        let is_starter_gone = !self.starter.send(&ChoreNews::Done(ending));
        if is_starter_gone && !is_after {
            heir(&signals, supervisor.observer);
        }
        supervisor.finish();
        Ok(())
    }
}

impl RunningChore {
    pub fn notice(&self) -> Notice<'_> {
        Notice::ChoreRunning {
            kind: self.kind,
            header: self.tenure.header(),
            elapsed: self.plan.started.elapsed(),
        }
    }

    /// Sleeps for at most `limit`, or until one of `alarms` turns readable. Returns whether the chore has ended.
    pub fn await_end(&mut self, alarms: &[BorrowedFd], limit: Duration) -> bool {
        let all = [&[self.news.as_fd()], alarms].concat();
        let has_ended = self.news.has_buffered() || poll::readable(&all, limit)[0];
        if !has_ended {
            self.output.trim();
        }
        has_ended
    }

    /// The end of the lifeline stops the command. The request also reaches the calls that it has left inside.
    pub fn stop(&mut self) {
        self.lifeline = None;
        if self
            .tenure
            .folder()
            .request_stop(self.tenure.header().id)
            .is_ok()
        {
            // A keeper that cannot be woken finds the request by itself, a moment later.
            let _ = self.keeper.signal(Signal::URG);
        }
    }

    pub fn finish(mut self, signals: &SignalPipe, observer: &mut dyn Observer) -> (Ending, Tail) {
        let label = self.tenure.header().terms.keys.label();
        let news = self.news.receive();
        fork::wait_for(self.keeper.pid);
        if self.lifeline.is_none() {
            self.tenure.folder().withdraw_stop(self.tenure.header().id);
        }
        let ending = match news {
            Some(ChoreNews::Done(ending)) => ending,
            // The keeper was killed, so this process stops the command.
            _ => {
                let run = self.plan.supervised(self.command, self.keeper);
                let mut quiet = OnlyTrouble(observer);
                Supervisor::new(
                    self.tenure,
                    run,
                    SupervisorRole::Wrapper,
                    signals,
                    &mut quiet,
                )
                .run_to_end()
                .finish()
            }
        };
        let output = self.output.tail();
        observer.notice(Notice::ChoreEnded {
            label: &label,
            elapsed: self.plan.started.elapsed(),
            output: &output,
        });
        (ending, output)
    }
}
