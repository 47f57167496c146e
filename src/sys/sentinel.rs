//! The sentinel is an idle process in runlock's process group. If a signal kills it, that signal was sent to the whole
//! group and not only to runlock.
//!
//! The sentinel is `cat`. A fork of runlock would also be hit by `killall runlock`, and bash, which is macOS's `sh`,
//! ignores SIGQUIT.
//!
//! It must get the same signals as the command, so it is a grandchild of runlock, as the command is. `pkill -P` then
//! misses both, and a tool that signals a whole tree reaches both. Its parent is a shell that survives signals and
//! reports how `cat` ended.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{Life, Pid, ProcessInfo, Signal, fork, os, process, signal_pipe};

/// NixOS has no `/bin/cat`.
const CAT_PATHS: [&str; 2] = ["/bin/cat", "/run/current-system/sw/bin/cat"];
/// A limit of one byte is too small for a core file. Linux ignores every other limit, including 0, if its
/// `core_pattern` pipes to a program such as systemd-coredump.
const CORE_LIMIT: libc::rlim_t = 1;
/// A shell reports a child that a signal has killed with this code plus the signal's number.
const SIGNAL_BASE: i32 = 128;

pub struct Sentinel {
    shell: Child,
}

impl Sentinel {
    /// Starts a sentinel. It exits when its input is closed, so it never outlives this process.
    pub fn start() -> Option<Self> {
        let cat = CAT_PATHS.into_iter().find(|cat| Path::new(cat).exists())?;
        let fatal: Vec<String> = signal_pipe::fatal_signals()
            .map(|signal| signal.0.to_string())
            .collect();
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &format!("trap : {}; {cat}; exit $?", fatal.join(" "))])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Lower this process's own core limit while the shell starts, so that `cat` leaves no core dump after SIGQUIT.
        // `pre_exec` is not an option: with it, or with `current_dir` in a static build, std forks and then waits
        // forever if a sandbox denies `recvfrom`.
        let (soft, hard) = getrlimit(Resource::RLIMIT_CORE).ok()?;
        setrlimit(Resource::RLIMIT_CORE, CORE_LIMIT.min(hard), hard).ok()?;
        let shell = fork::spawn(&mut shell);
        let _ = setrlimit(Resource::RLIMIT_CORE, soft, hard);
        Some(Self { shell: shell.ok()? })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.shell.try_wait(), Ok(None))
    }

    /// Whether the sentinel has ended without a signal, for example because the shell could not start `cat`.
    pub fn has_failed(&mut self) -> bool {
        let status = self.shell.try_wait().ok().flatten();
        status.is_some_and(|status| status.code().is_some_and(|code| code <= SIGNAL_BASE))
    }

    /// Closes the sentinel's input and waits for it to end. Returns the signal that was sent to it before then, if any,
    /// however slowly it reacted.
    pub fn dismiss(mut self) -> Option<Signal> {
        if !self.has_ended() {
            self.resume();
        }
        let code = self.shell.wait().ok()?.code()?;
        (code > SIGNAL_BASE).then_some(Signal(code - SIGNAL_BASE))
    }

    /// Resumes both processes, because a suspended sentinel would never read the end of its input.
    fn resume(&self) {
        // The shell's pid cannot be reused until it is reaped, so it is safe to signal.
        let shell = Pid::from_raw(self.shell.id() as i32);
        let _ = os::kill(shell, Signal::CONT);
        let roots = Vec::from_iter(ProcessInfo::of(shell).ok().flatten());
        for info in process::with_descendants(roots).unwrap_or_default() {
            if info.life != Life::Ended && info.process.pid != shell {
                let _ = info.process.signal(Signal::CONT);
            }
        }
    }
}
