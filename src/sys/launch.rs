//! Starts the command in two steps. The child is forked first and waits at a *gate*, which is a pipe. It calls exec
//! only when the parent opens the gate, so the parent can record the child's pid before the command runs.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::{self, execv};
use serde::{Deserialize, Serialize};

use super::descriptors;
use super::fork;
use super::fork::Forked;
use super::signal_pipe::Inherited;
use super::{Context, Errno, Pid, Result, os, retry};

const SHELL: &CStr = c"/bin/sh";

/// The error number with which exec failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecError(pub i32);

/// A command to start.
pub struct Launch<'a> {
    pub file: &'a CStr,
    pub arguments: &'a [CString],
    /// The environment variables to add to the caller's.
    pub variables: &'a BTreeMap<String, String>,
    /// These are removed from the caller's environment.
    pub removed: Vec<&'a str>,
    pub signals: Inherited,
    /// How to detach the command from the caller. With `None`, the command starts just as if the caller had started it.
    pub apart: Option<Apart<'a>>,
}

/// Runs a command in a session of its own, with none of the caller's descriptors. The command starts in `folder`, and
/// its standard output and error go to `output`.
pub struct Apart<'a> {
    pub folder: &'a Path,
    pub output: &'a File,
}

impl Apart<'_> {
    fn enter(&self) -> nix::Result<()> {
        unistd::setsid()?;
        descriptors::detach_from_caller();
        unistd::dup2_stdout(self.output)?;
        unistd::dup2_stderr(self.output)
    }
}

/// A command that waits at its gate. If this is dropped before the gate is opened, the child is killed.
pub struct GatedCommand {
    pub pid: Pid,
    gate: PipeWriter,
    errors: PipeReader,
    has_passed: bool,
}

impl Launch<'_> {
    /// Forks the child, which then waits at the gate.
    pub fn start(&self) -> Result<GatedCommand> {
        let pipe = || std::io::pipe().doing("open a pipe to the command");
        let (gate_reader, gate) = pipe()?;
        let (errors, mut error_writer) = pipe()?;
        let parent = Pid::this();
        match fork::split()? {
            Forked::Parent { child } => Ok(GatedCommand {
                pid: child,
                gate,
                errors,
                has_passed: false,
            }),
            Forked::Child => fork::live_as_child(move || {
                drop(gate);
                let errno = match self.pass_gate(&gate_reader, parent) {
                    Ok(()) => self.exec(),
                    Err(errno) => errno,
                };
                let _ = retry(|| error_writer.write_all(&[errno as u8]));
            }),
        }
    }

    fn pass_gate(&self, mut gate: &PipeReader, parent: Pid) -> nix::Result<()> {
        match &self.apart {
            Some(apart) => apart.enter()?,
            None => os::signal_when_parent_dies(nix::sys::signal::SIGTERM),
        }
        for (name, value) in self.variables {
            // SAFETY: A new child has one thread.
            unsafe { std::env::set_var(name, value) };
        }
        for name in &self.removed {
            // SAFETY: A new child has one thread.
            unsafe { std::env::remove_var(name) };
        }
        // Check the parent as well. If it died before this child asked for a signal, none will come.
        if retry(|| gate.read(&mut [0])).ok() != Some(1) || Pid::parent() != parent {
            return Err(Errno::ECANCELED);
        }
        if let Some(apart) = &self.apart {
            unistd::chdir(apart.folder)?;
        }
        self.signals.restore();
        Ok(())
    }

    fn exec(&self) -> Errno {
        let Err(errno) = execv(self.file, self.arguments);
        if errno == Errno::ENOEXEC && self.is_script() {
            let mut arguments = vec![SHELL, self.file];
            arguments.extend(self.arguments.iter().skip(1).map(CString::as_c_str));
            let _ = execv(SHELL, &arguments);
        }
        errno
    }

    /// Whether the file should be run with `/bin/sh`. This follows the rule of shells: a file without a `#!` line is a
    /// script, unless its first line contains a NUL, as a binary's does.
    fn is_script(&self) -> bool {
        let mut start = [b'\n'; 80];
        let read = File::open(OsStr::from_bytes(self.file.to_bytes()))
            .and_then(|mut file| file.read(&mut start));
        let mut first_line = start.iter().take_while(|&&byte| byte != b'\n');
        read.is_ok() && first_line.all(|&byte| byte != 0)
    }
}

impl GatedCommand {
    /// Lets the child call exec.
    pub fn open_gate(&mut self) -> Result<()> {
        retry(|| (&self.gate).write_all(&[0])).doing("start the command")?;
        self.has_passed = true;
        Ok(())
    }

    /// Returns why the command could not start, or `None` if it started. This blocks until the child has ended or
    /// called exec.
    pub fn exec_error(&self) -> Option<ExecError> {
        let mut errno = [0];
        match retry(|| (&self.errors).read(&mut errno)) {
            Ok(1) => Some(ExecError(errno[0].into())),
            _ => None,
        }
    }
}

impl Drop for GatedCommand {
    fn drop(&mut self) {
        if !self.has_passed {
            fork::kill_and_reap(self.pid);
        }
    }
}
