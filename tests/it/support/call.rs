//! One process that a test starts.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use assert_cmd::assert::Assert;
use nix::sys::signal::{SigHandler, killpg, signal};

use super::{Pid, SIGHUP, SIGINT, SIGKILL, SIGQUIT, Sandbox, Signal, wait_until};

pub struct Call<'a> {
    sandbox: &'a Sandbox,
    pub command: Command,
    outputs: [File; 2],
}

/// Killed, with its process group, when dropped.
pub struct Running {
    pub child: Child,
    outputs: [File; 2],
}

#[allow(
    unsafe_code,
    reason = "a session and signal dispositions can be set only between fork and exec"
)]
impl<'a> Call<'a> {
    /// In a session of its own, and hearing the signals that the test run may have been started without.
    pub fn new(sandbox: &'a Sandbox, program: impl AsRef<OsStr>) -> Self {
        let outputs = [(); 2].map(|()| tempfile::tempfile_in(sandbox.path(".")).unwrap());
        let mut command = sandbox.command(program);
        command
            .stdout(outputs[0].try_clone().unwrap())
            .stderr(outputs[1].try_clone().unwrap());
        let call = Self {
            sandbox,
            command,
            outputs,
        }
        .before_exec(|| nix::unistd::setsid().map(drop));
        [SIGHUP, SIGINT, SIGQUIT]
            .into_iter()
            .fold(call, |call, it| {
                call.with_disposition(it, SigHandler::SigDfl)
            })
    }

    /// `step` must be async-signal-safe.
    pub fn before_exec(
        mut self,
        step: impl Fn() -> nix::Result<()> + Send + Sync + 'static,
    ) -> Self {
        // SAFETY: every step is a plain system call.
        unsafe { self.command.pre_exec(move || Ok(step()?)) };
        self
    }

    fn with_disposition(self, which: Signal, handler: SigHandler) -> Self {
        // SAFETY: no function is installed, only "default" or "ignore".
        self.before_exec(move || unsafe { signal(which, handler) }.map(drop))
    }

    pub fn ignoring(self, which: Signal) -> Self {
        self.with_disposition(which, SigHandler::SigIgn)
    }

    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(words);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Passes on what finds the caller's Python and its packages.
    pub fn with_python(mut self) -> Self {
        let needed = ["HOME", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV"];
        self.command.envs(
            std::env::vars_os().filter(|(name, _)| needed.iter().any(|needed| name == needed)),
        );
        self
    }

    pub fn dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(self.sandbox.path(folder));
        self
    }

    pub fn stdout(mut self, to: impl Into<Stdio>) -> Self {
        self.command.stdout(to);
        self
    }

    pub fn start(mut self) -> Running {
        Running {
            child: self.command.spawn().unwrap(),
            outputs: self.outputs,
        }
    }

    #[track_caller]
    pub fn assert(self) -> Assert {
        self.start().finish()
    }

    /// What a shell under this call makes of `variables`.
    #[track_caller]
    pub fn printed(self, variables: &str) -> String {
        let run = self
            .args(["--", "sh", "-c", &format!("echo \"{variables}\"")])
            .assert()
            .success();
        String::from_utf8_lossy(&run.get_output().stdout)
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn until_up(self, name: &str) -> Running {
        let sandbox = self.sandbox;
        let mut running = self.start();
        wait_until(&format!("{name} starts"), || {
            running.has_ended() || sandbox.has_started(name)
        });
        assert!(
            sandbox.has_started(name),
            "{name} did not start: {}",
            running.stderr()
        );
        running
    }

    #[track_caller]
    pub fn until_waiting(self) -> Running {
        let mut running = self.start();
        running.await_stderr("waiting for");
        running
    }
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        super::kill(self.pid(), signal);
    }

    pub fn signal_group(&self, signal: Signal) {
        killpg(self.pid(), signal).unwrap();
    }

    /// Kills the whole run, so that no process is left to give its lock back.
    #[track_caller]
    pub fn kill_with_keeper(&mut self, keeper: Pid) {
        self.signal_group(Signal::SIGSTOP);
        super::kill(keeper, SIGKILL);
        self.signal_group(SIGKILL);
        self.dies_by(SIGKILL);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.outputs[1])).into_owned()
    }

    #[track_caller]
    pub fn await_stderr(&mut self, text: &str) {
        wait_until(text, || self.has_ended() || self.stderr().contains(text));
        assert!(
            self.stderr().contains(text),
            "ended without {text:?}: {}",
            self.stderr()
        );
    }

    #[track_caller]
    pub fn finish(&mut self) -> Assert {
        wait_until("the call ends", || self.has_ended());
        let [stdout, stderr] = self.outputs.each_ref().map(contents);
        Assert::new(Output {
            status: self.child.wait().unwrap(),
            stdout,
            stderr,
        })
    }

    #[track_caller]
    pub fn dies_by(&mut self, signal: Signal) {
        assert_eq!(
            self.finish().get_output().status.signal(),
            Some(signal as i32),
            "{}",
            self.stderr()
        );
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let [stdout, stderr] = self.outputs.each_ref().map(contents);
            let output = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
            eprintln!(
                "call {} has the status {:?}, and printed:\n{output}",
                self.pid(),
                self.child.try_wait()
            );
        }
        // Only while it has not been reaped is its pid still its own.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(self.pid(), SIGKILL);
            let _ = self.child.wait();
        }
    }
}
