//! What each signal means in each phase of a run. This is the whole policy.
//!
//! A signal that the caller ignored stays ignored. The command gets the caller's mask and dispositions back.

use crate::sys;
use crate::sys::signal_pipe::{Received, SignalPipe};
use crate::sys::{Pid, Process, ProcessInfo, Signal, process, retry, signal_pipe};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The wrapper waits for the lock.
    Waiting,
    /// The keeper is holding the command at its gate, and has only just left the caller's process group.
    Gated,
    Running,
    /// The command has ended, and the wrapper waits for the clean-up.
    CleaningUp,
    /// `runlock hold` has the lock, and must keep it until its parent has finished its teardown.
    ForParent,
    /// The keeper supervises. Only SIGKILL ends it.
    Keeping,
}

/// The stages that one process goes through, once the suite has started.
#[derive(Clone, Copy)]
pub struct Stages {
    pub while_running: Stage,
    pub after_end: Stage,
}

impl Stages {
    pub const OF_WRAPPER: Self = Self {
        while_running: Stage::Running,
        after_end: Stage::CleaningUp,
    };
    pub const OF_HOLD: Self = Self {
        while_running: Stage::ForParent,
        after_end: Stage::ForParent,
    };
    pub const OF_KEEPER: Self = Self {
        while_running: Stage::Keeping,
        after_end: Stage::Keeping,
    };
}

#[derive(PartialEq)]
enum Response {
    Die,
    /// The signal goes to the command, unless it was sent to the whole group, as the terminal's are.
    Relay,
    /// A signal from the terminal is forwarded to the command, which may not have existed yet when the signal was sent.
    CatchUp,
    Suspend,
    SuspendWithCommand,
    Nothing,
}

fn response(stage: Stage, signal: Signal) -> Response {
    use Response::{CatchUp, Die, Nothing, Relay, Suspend, SuspendWithCommand};
    #[rustfmt::skip]
    let [to_fatal, to_ctrl_z] = match stage {
        //                    Any signal that ends   SIGTSTP
        //                    a process by default
        Stage::Waiting    => [Die,                   Suspend],
        Stage::Gated      => [CatchUp,               CatchUp],
        Stage::Running    => [Relay,                 SuspendWithCommand],
        Stage::CleaningUp => [Die,                   Suspend],
        Stage::ForParent    => [Nothing,               Suspend],
        Stage::Keeping    => [Nothing,               Nothing],
    };
    match signal {
        Signal::TSTP => to_ctrl_z,
        _ if signal_pipe::is_fatal(signal) => to_fatal,
        // SIGCHLD and SIGURG only wake the process, which then checks what has changed.
        _ => Nothing,
    }
}

pub fn catch() -> sys::Result<SignalPipe> {
    sys::poll::check_allowed()?;
    SignalPipe::catch(signal_pipe::fatal_signals().chain([Signal::TSTP, Signal::CHLD, Signal::URG]))
}

/// Acts on the received signals. Returns the signal, if any, by which this process should die after it has cleaned up.
pub fn respond(
    pipe: &SignalPipe,
    received: &[Received],
    stage: Stage,
    command: Option<Process>,
) -> Option<Signal> {
    let mut fatal = None;
    for &received in received {
        match (response(stage, received.signal), command) {
            (Response::Die, _) => fatal = fatal.or(Some(received.signal)),
            (Response::Relay, Some(command)) if !has_reached(command, received) => {
                send(command, received.signal)
            }
            (Response::CatchUp, Some(command)) if received.is_from_terminal => {
                send(command, received.signal)
            }
            (Response::SuspendWithCommand, Some(command)) => suspend_with(pipe, command, received),
            (Response::Suspend, _) => pipe.suspend(),
            _ => {}
        }
    }
    fatal
}

fn send(command: Process, signal: Signal) {
    // Ignore errors. If runlock may not signal the command, as under sudo, the sender could not have signalled it
    // directly either.
    let _ = retry(|| command.signal(signal));
}

/// Whether the command has received this signal too, so that forwarding it would deliver it twice.
fn has_reached(command: Process, received: Received) -> bool {
    if !received.is_from_terminal {
        return received.is_for_group && process::is_in_my_group(command.pid);
    }
    // When a terminal hangs up, only the session leader gets SIGHUP.
    let is_leader = || ProcessInfo::current().is_ok_and(|me| me.session == Pid::this());
    if received.signal == Signal::HUP && is_leader() {
        return false;
    }
    process::is_in_my_group(command.pid)
}

fn suspend_with(pipe: &SignalPipe, command: Process, received: Received) {
    if process::leads_a_group(command.pid) {
        // Use SIGSTOP. The group's parent is in another session, which makes it an orphaned group, and the kernel would
        // discard a SIGTSTP for it.
        let _ = command.signal_group(Signal::STOP);
        pipe.suspend();
        let _ = command.signal_group(Signal::CONT);
    } else if has_reached(command, received) {
        pipe.suspend();
    } else {
        send(command, Signal::TSTP);
        pipe.suspend();
        send(command, Signal::CONT);
    }
}
