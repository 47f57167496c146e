//! Starts child processes, and reaps them when they have ended.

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

/// How a process ended.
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

/// Which of the two processes this is after a fork.
pub enum Forked {
    Parent {
        child: Pid,
    },
    /// The child starts with every signal blocked, and must call `live_as_child` next.
    Child,
}

/// Makes every later `split` panic. Call this before starting a thread or looking up a host name, because a fork is not
/// safe after either.
pub fn forbid() {
    IS_FORBIDDEN.store(true, SeqCst);
}

/// Forks, and leaves every signal blocked in the child.
///
/// # Safety
///
/// The process must have one thread, and must never have looked up a host name. The child allocates and calls libc,
/// which is sound only if no other thread held a lock. macOS's resolver does not survive a fork.
unsafe fn fork() -> nix::Result<Forked> {
    // Block every signal, so that the child cannot run its parent's handlers.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: The caller guarantees the conditions above.
    let forked = unsafe { unistd::fork() };
    if !matches!(forked, Ok(ForkResult::Child)) {
        let _ = mask.thread_set_mask();
    }
    Ok(match forked? {
        ForkResult::Parent { child } => Forked::Parent { child },
        ForkResult::Child => Forked::Child,
    })
}

/// Forks this process. Panics in a program that uses the library, or after `forbid`, because there may be other
/// threads.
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

/// Exits without running destructors or flushing buffers.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: The call ends the process.
    unsafe { libc::_exit(code) }
}

/// Gives a new child the keeper's process name, so that an outer run does not stop it as a leftover.
pub fn take_keepers_name() {
    os::take_keepers_name();
}

/// Asks that orphaned descendants become children of this process, and returns whether they will.
pub fn adopt_orphans() -> bool {
    os::adopt_orphans()
}

/// Whether a keeper still needs the caller's environment variables, for example to run a resource's scripts.
#[derive(Clone, Copy)]
pub enum Environment {
    Needed,
    NotNeeded,
}

/// Moves a child into a new session, and wipes the command line and the environment that `ps` shows for it. A tool that
/// kills processes by their command line or by a variable then misses the child.
pub fn step_aside(environment: Environment) -> Result<()> {
    match environment {
        Environment::Needed => startup::wipe_but_remember(),
        Environment::NotNeeded => startup::wipe(),
    }
    unistd::setsid()
        .map(drop)
        .doing("leave the caller's session")
}

/// The result of `reap_any`.
pub enum Reaped {
    Child(Pid, Status),
    AllRunning,
    NoChildren,
}

/// Calls waitpid(2) directly, because nix's wrapper fails if a real-time signal killed the child.
fn wait(which: libc::pid_t, options: i32) -> nix::Result<(Pid, Status)> {
    let mut status = 0;
    // SAFETY: The call writes one integer.
    let pid = Errno::result(unsafe { libc::waitpid(which, &mut status, options) })?;
    Ok((Pid::from_raw(pid), Status::from_raw(status)))
}

/// Reaps one child that has ended, without blocking.
pub fn reap_any() -> Reaped {
    match wait(-1, libc::WNOHANG) {
        Ok((pid, status)) if pid.as_raw() > 0 => Reaped::Child(pid, status),
        Err(Errno::ECHILD) => Reaped::NoChildren,
        // Treat any other error as "nothing yet", so that the caller tries again later.
        _ => Reaped::AllRunning,
    }
}

/// Waits for a child to end, and reaps it. Errors are ignored, because they mean that the child was already reaped.
pub fn wait_for(child: Pid) {
    let _ = retry(|| wait(child.as_raw(), 0));
}

/// Starts another program, with SIGTSTP blocked meanwhile.
///
/// If Ctrl-Z suspended the child before its exec, this process would keep waiting for that exec. The job would then
/// neither run nor stop.
pub(super) fn spawn(command: &mut Command) -> std::io::Result<Child> {
    let mask = SigSet::from(nix::sys::signal::SIGTSTP).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let child = command.spawn();
    mask.thread_set_mask()?;
    child
}

/// Executes this program again in a new process, under the keeper's name. `role` is its only argument, and `input` and
/// `output` become its standard input and output.
///
/// Use this for work that is not safe after a plain fork, such as calling macOS's resolver or keychain.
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

/// Whether `words` is the command line that `start_anew` passes for `role`. If it is, this also blocks every signal, so
/// that only SIGKILL can end the process.
#[cfg(feature = "postgres")]
pub fn was_started_anew(role: &str, words: &[std::ffi::OsString]) -> bool {
    let is_anew = matches!(words, [name, given] if name.as_encoded_bytes() == os::KEEPER_NAME.to_bytes() && given == role);
    is_anew && SigSet::all().thread_block().is_ok()
}

/// Kills a child and reaps it. No check of its start time is needed, because its pid cannot be reused until it is
/// reaped.
pub fn kill_and_reap(child: Pid) {
    if retry(|| os::kill(child, Signal::KILL)).is_ok() {
        wait_for(child);
    }
}

/// The processor time and memory used by the children that have been reaped.
#[derive(Default)]
pub struct ReapedUsage {
    pub cpu: Duration,
    /// The peak memory of the largest single child.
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
