//! Runs the real binary under ptrace, and kills it or fails a system call wherever a test says.
//!
//! strace's `inject` counts calls in each process alike, so it cannot reach the keeper's third `openat` without
//! hitting the wrapper's first. This tracer tells the processes apart.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::sync::{Mutex, mpsc};

use assert_cmd::assert::Assert;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use syscalls::Sysno;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Wrapper,
    Keeper,
    /// Until it has become the suite.
    Command,
}

/// A system call that is about to be made.
#[derive(Debug)]
pub struct SystemCall {
    pub role: Role,
    pub pid: Pid,
    pub name: Sysno,
    pub arguments: [u64; 4],
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Allow,
    Kill,
    KillGroup,
    KillWithWrapper,
    /// Skip the call, and let it return this.
    Return(i64),
}

impl Action {
    pub fn fail(errno: Errno) -> Self {
        Self::Return(-(errno as i64))
    }
}

impl SystemCall {
    /// Whether this is a waiter's sleep between two checks.
    pub fn is_nap(&self) -> bool {
        self.name == Sysno::poll && self.arguments[2] == 750
    }

    /// The argument at `index`, read as a path.
    pub fn text(&self, index: usize) -> String {
        let mut bytes = [0; 256];
        let _ = File::open(format!("/proc/{}/mem", self.pid))
            .and_then(|memory| memory.read_at(&mut bytes, self.arguments[index]));
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap()).into_owned()
    }

    /// The path of the descriptor that is the first argument.
    pub fn file(&self) -> String {
        std::fs::read_link(format!("/proc/{}/fd/{}", self.pid, self.arguments[0]))
            .unwrap_or_default()
            .display()
            .to_string()
    }
}

struct Tracee {
    role: Role,
    is_in_call: bool,
    forced_result: Option<i64>,
    has_stopped: bool,
    is_done: bool,
}

/// Returns when runlock's processes have all ended. If the call is a script, its first child is runlock.
pub fn trace(call: Call, mut decide: impl FnMut(&SystemCall) -> Action + Send) -> Assert {
    let (living, (is_tracing, ended)) = (&Mutex::default(), mpsc::channel::<()>());
    // On a thread of its own, which then waits only for its own children.
    let tracing = move || {
        let _is_tracing = is_tracing;
        let is_script = call.command.get_program() == "sh";
        let running = call.before_exec(ptrace::traceme).start();
        let wrapper = if is_script {
            first_child(running.pid())
        } else {
            running.pid()
        };
        let status = follow(wrapper, living, &mut decide);
        Assert::new(Output {
            status,
            stdout: Vec::new(),
            stderr: running.stderr().into_bytes(),
        })
    };
    std::thread::scope(|scope| {
        let tracer = scope.spawn(tracing);
        let has_hung = ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout);
        if has_hung {
            for &pid in living.lock().unwrap().iter() {
                let _ = nix::sys::signal::kill(pid, SIGKILL);
            }
        }
        let result = tracer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        assert!(!has_hung, "it hung: {result}");
        result
    })
}

/// Leaves the script to itself, and its child about to stop just after its exec.
fn first_child(script: Pid) -> Pid {
    let run_to = |pid: Pid, event: i32| {
        while !matches!(waitpid(pid, Some(WaitPidFlag::__WALL)).unwrap(), WaitStatus::PtraceEvent(_, _, seen) if seen == event)
        {
            ptrace::setoptions(
                pid,
                Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEEXEC,
            )
            .unwrap();
            ptrace::cont(pid, None).unwrap();
        }
    };
    run_to(script, libc::PTRACE_EVENT_FORK);
    let child = Pid::from_raw(ptrace::getevent(script).unwrap() as i32);
    ptrace::detach(script, None).unwrap();
    run_to(child, libc::PTRACE_EVENT_EXEC);
    kill(child, SIGSTOP);
    ptrace::cont(child, None).unwrap();
    child
}

fn follow(
    wrapper: Pid,
    living: &Mutex<Vec<Pid>>,
    decide: &mut impl FnMut(&SystemCall) -> Action,
) -> ExitStatus {
    let tracee = |role| Tracee {
        role,
        is_in_call: false,
        forced_result: None,
        has_stopped: false,
        is_done: false,
    };
    let mut tracees = HashMap::from([(wrapper, tracee(Role::Wrapper))]);
    let mut status = None;
    while tracees.values().any(|tracee| !tracee.is_done) {
        *living.lock().unwrap() = tracees
            .iter()
            .filter(|(_, tracee)| !tracee.is_done)
            .map(|(&pid, _)| pid)
            .collect();
        let event = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)).unwrap();
        let pid = event.pid().unwrap();
        // The wrapper forks the keeper, and the keeper the command.
        let next_role = if tracees.len() == 1 {
            Role::Keeper
        } else {
            Role::Command
        };
        let current = tracees.entry(pid).or_insert_with(|| tracee(next_role));
        current.is_done = matches!(event, WaitStatus::Exited(..) | WaitStatus::Signaled(..));
        let mut signal = None;
        match event {
            WaitStatus::Exited(_, code) if pid == wrapper => {
                status = Some(ExitStatus::from_raw(code << 8))
            }
            WaitStatus::Signaled(_, signal, _) if pid == wrapper => {
                status = Some(ExitStatus::from_raw(signal as i32))
            }
            WaitStatus::Stopped(..) if !current.has_stopped => {
                current.has_stopped = true;
                let options = Options::PTRACE_O_TRACESYSGOOD
                    | Options::PTRACE_O_TRACEFORK
                    | Options::PTRACE_O_TRACEEXEC;
                let _ = ptrace::setoptions(pid, options);
            }
            WaitStatus::Stopped(_, delivered) => signal = Some(delivered),
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC) => {
                current.is_done = ptrace::detach(pid, None).is_ok();
                continue;
            }
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_FORK) => {
                // This is the first news of a keeper whose first stop was cancelled by a SIGCONT.
                (current.has_stopped, current.is_in_call) = (true, true);
                let role = if pid == wrapper {
                    Role::Keeper
                } else {
                    Role::Command
                };
                if let Ok(child) = ptrace::getevent(pid) {
                    tracees
                        .entry(Pid::from_raw(child as i32))
                        .or_insert_with(|| tracee(role));
                }
            }
            WaitStatus::PtraceSyscall(_) => _ = intercept(pid, wrapper, current, decide),
            _ => {}
        }
        let _ = ptrace::syscall(pid, signal);
    }
    status.unwrap()
}

/// Fails only if the process has been killed meanwhile.
fn intercept(
    pid: Pid,
    wrapper: Pid,
    tracee: &mut Tracee,
    decide: &mut impl FnMut(&SystemCall) -> Action,
) -> nix::Result<()> {
    tracee.is_in_call = !tracee.is_in_call;
    if !tracee.is_in_call {
        let Some(result) = tracee.forced_result.take() else {
            return Ok(());
        };
        return ptrace::setregs(
            pid,
            libc::user_regs_struct {
                rax: result as u64,
                ..ptrace::getregs(pid)?
            },
        );
    }
    let registers = ptrace::getregs(pid)?;
    let Some(name) = Sysno::new(registers.orig_rax as usize) else {
        return Ok(());
    };
    let arguments = [registers.rdi, registers.rsi, registers.rdx, registers.r10];
    match decide(&SystemCall {
        role: tracee.role,
        pid,
        name,
        arguments,
    }) {
        Action::Allow => Ok(()),
        Action::Kill => nix::sys::signal::kill(pid, SIGKILL),
        Action::KillGroup => {
            nix::sys::signal::killpg(nix::unistd::getpgid(Some(wrapper))?, SIGKILL)
        }
        Action::KillWithWrapper => {
            let _ = nix::sys::signal::kill(wrapper, SIGKILL);
            nix::sys::signal::kill(pid, SIGKILL)
        }
        Action::Return(result) => {
            tracee.forced_result = Some(result);
            ptrace::setregs(
                pid,
                libc::user_regs_struct {
                    orig_rax: u64::MAX,
                    ..registers
                },
            )
        }
    }
}
