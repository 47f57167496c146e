//! A process that does nothing but die of the signals that are sent to this process's whole group.
//!
//! It is `cat`. A fork of runlock would be hit by `killall runlock`, and bash, which is macOS's `sh`, ignores SIGQUIT.
//!
//! It must get the same signals as the command, so it is a grandchild too: `pkill -P` then misses both, and a tool
//! that signals a whole tree reaches both. Its parent is a shell that survives signals and reports how `cat` ended.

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
    /// Starts a sentinel, which ends with its input, and so with this process.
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
        // It must leave no core after SIGQUIT, so it inherits a limit. With `pre_exec`, or with `current_dir` in a
        // static build, std would fork, and wait for it for ever where a sandbox denies `recvfrom`.
        let (soft, hard) = getrlimit(Resource::RLIMIT_CORE).ok()?;
        setrlimit(Resource::RLIMIT_CORE, CORE_LIMIT.min(hard), hard).ok()?;
        let shell = fork::spawn(&mut shell);
        let _ = setrlimit(Resource::RLIMIT_CORE, soft, hard);
        Some(Self { shell: shell.ok()? })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.shell.try_wait(), Ok(None))
    }

    /// Whether it has ended without any signal, for example because the shell could not start `cat`.
    pub fn has_failed(&mut self) -> bool {
        let status = self.shell.try_wait().ok().flatten();
        status.is_some_and(|status| status.code().is_some_and(|code| code <= SIGNAL_BASE))
    }

    /// Ends it, and gives the signal that had been sent to it by then, however slow it was to die.
    pub fn dismiss(mut self) -> Option<Signal> {
        if !self.has_ended() {
            self.resume();
        }
        let code = self.shell.wait().ok()?.code()?;
        (code > SIGNAL_BASE).then_some(Signal(code - SIGNAL_BASE))
    }

    /// Resumes both processes, because a suspended sentinel would never read the end of its input.
    fn resume(&self) {
        // The shell's pid is its own until it is collected.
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
