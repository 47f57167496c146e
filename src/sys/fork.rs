//! Starting a child, and collecting it when it has ended.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::time::TimeValLike;
use nix::unistd::{self, ForkResult, Pid};
use serde::{Deserialize, Serialize};

use super::{Context, Errno, Result, Signal, os, retry, startup};

static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Signaled(Signal),
}

impl Status {
    pub(super) fn from_raw(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signaled(Signal(libc::WTERMSIG(status)))
        } else {
            Self::Exited(libc::WEXITSTATUS(status))
        }
    }
}

pub enum Forked {
    Parent {
        child: Pid,
    },
    /// Every signal is blocked, and the child must go on to `live_as_child`.
    Child,
}

/// Must come before this process starts a thread or looks up a host name.
pub fn forbid() {
    IS_FORBIDDEN.store(true, SeqCst);
}

/// # Safety
///
/// The process must have one thread, and must never have looked up a host name. The child goes on to allocate
/// and to use libc, which is sound only if no other thread held a lock, and macOS's resolver survives no fork.
unsafe fn fork() -> nix::Result<Forked> {
    // The child must not run its parent's handlers.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: The caller has promised it.
    let forked = unsafe { unistd::fork() };
    if !matches!(forked, Ok(ForkResult::Child)) {
        let _ = mask.thread_set_mask();
    }
    Ok(match forked? {
        ForkResult::Parent { child } => Forked::Parent { child },
        ForkResult::Child => Forked::Child,
    })
}

/// Makes two processes of this one.
pub fn split() -> Result<Forked> {
    assert!(
        startup::is_runlock() && !IS_FORBIDDEN.load(SeqCst),
        "this process may have threads"
    );
    // SAFETY: The binary starts with one thread, and calls `forbid` before it starts another or looks up a host.
    unsafe { fork() }.doing("start a process")
}

/// Runs `body` and exits, so that a child never returns or unwinds into its parent's code.
pub fn live_as_child(body: impl FnOnce()) -> ! {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(()) => exit_now(0),
        Err(_) => exit_now(1),
    }
}

pub fn exit_now(code: i32) -> ! {
    // SAFETY: The call ends the process.
    unsafe { libc::_exit(code) }
}

/// Gives a new child the name by which outer runs know to leave it alone.
pub fn take_keepers_name() {
    os::take_keepers_name();
}

/// Asks that orphans below this process become its children, and says whether they will.
pub fn adopt_orphans() -> bool {
    os::adopt_orphans()
}

/// Whether a keeper still needs the caller's variables, as for a resource's commands.
#[derive(Clone, Copy)]
pub enum Environment {
    Needed,
    NotNeeded,
}

/// Takes a child out of the caller's session, and out of sight of whoever kills by command line or variable.
pub fn step_aside(environment: Environment) -> Result<()> {
    match environment {
        Environment::Needed => startup::wipe_but_remember(),
        Environment::NotNeeded => startup::wipe(),
    }
    unistd::setsid()
        .map(drop)
        .doing("leave the caller's session")
}

pub enum Reaped {
    Child(Pid, Status),
    AllRunning,
    NoChildren,
}

/// nix's own wrapper fails on a child that a real-time signal has killed.
fn wait(which: libc::pid_t, options: i32) -> nix::Result<(Pid, Status)> {
    let mut status = 0;
    // SAFETY: The call writes one integer.
    let pid = Errno::result(unsafe { libc::waitpid(which, &mut status, options) })?;
    Ok((Pid::from_raw(pid), Status::from_raw(status)))
}

/// Collects one child that has ended, without blocking.
pub fn reap_any() -> Reaped {
    match wait(-1, libc::WNOHANG) {
        Ok((pid, status)) if pid.as_raw() > 0 => Reaped::Child(pid, status),
        Err(Errno::ECHILD) => Reaped::NoChildren,
        // After any other error, the caller's next look tries again.
        _ => Reaped::AllRunning,
    }
}

/// A child that cannot be waited for has been collected already.
pub fn wait_for(child: Pid) {
    let _ = retry(|| wait(child.as_raw(), 0));
}

/// Starts another program. A child that Ctrl-Z caught before its exec would keep this process waiting for that exec,
/// so that the job would neither run nor stop.
pub(super) fn spawn(command: &mut Command) -> std::io::Result<Child> {
    let mask = SigSet::from(nix::sys::signal::SIGTSTP).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let child = command.spawn();
    mask.thread_set_mask()?;
    child
}

/// Starts this program anew under the keeper's name, with one argument and with these as its input and output.
///
/// This is for work that is not safe after a plain fork, as macOS's resolver and its keychain are not.
#[cfg(feature = "postgres")]
pub fn start_anew(
    role: &str,
    input: impl Into<std::process::Stdio>,
    output: impl Into<std::process::Stdio>,
) -> Result<Pid> {
    use std::os::unix::process::CommandExt;
    let doing = "start another process of runlock";
    let mut command = Command::new(os::own_program().doing(doing)?);
    command
        .arg0(&*os::KEEPER_NAME.to_string_lossy())
        .arg(role)
        .stdin(input)
        .stdout(output);
    Ok(Pid::from_raw(spawn(&mut command).doing(doing)?.id() as i32))
}

/// Whether these are the arguments that `start_anew` has given. If so, no signal but SIGKILL ends this process.
#[cfg(feature = "postgres")]
pub fn was_started_anew(role: &str, words: &[std::ffi::OsString]) -> bool {
    let is_anew = matches!(words, [name, given] if name.as_encoded_bytes() == os::KEEPER_NAME.to_bytes() && given == role);
    is_anew && SigSet::all().thread_block().is_ok()
}

/// A child's pid stays its own until it is collected, so no check is needed here.
pub fn kill_and_reap(child: Pid) {
    if retry(|| os::kill(child, Signal::KILL)).is_ok() {
        wait_for(child);
    }
}

/// What the children that were collected have used.
#[derive(Default)]
pub struct ReapedUsage {
    pub cpu: Duration,
    /// The most memory that any one of them had.
    pub largest_bytes: u64,
}

pub fn usage_of_reaped() -> ReapedUsage {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else {
        return ReapedUsage::default();
    };
    let cpu = usage.user_time() + usage.system_time();
    ReapedUsage {
        cpu: Duration::from_micros(cpu.num_microseconds() as u64),
        largest_bytes: usage.max_rss() as u64 * os::MAX_RSS_UNIT,
    }
}
