//! Finding the program to run.

use crate::environment::{Variables, removed_by};
use crate::sys;
use crate::sys::launch::{Apart, ExecError, Launch};
use crate::sys::signal_pipe::Inherited;
use crate::sys::{Errno, files};
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The search path if `PATH` is not set, as in execvp(3).
const DEFAULT_PATH: &str = "/usr/bin:/bin";

pub struct Program {
    file: CString,
    arguments: Vec<CString>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CannotRun {
    #[error("command not found")]
    NotFound,
    #[error("{}", sys::reason(&std::io::Error::from(*.0)))]
    NotExecutable(Errno),
}

impl From<Errno> for CannotRun {
    fn from(errno: Errno) -> Self {
        if errno == Errno::ENOENT {
            Self::NotFound
        } else {
            Self::NotExecutable(errno)
        }
    }
}

impl From<ExecError> for CannotRun {
    fn from(ExecError(number): ExecError) -> Self {
        Errno::from_raw(number).into()
    }
}

impl Program {
    /// Looks the command's name up in `PATH`. A name with a slash is not checked, because the run that holds the lock
    /// may still be building that file.
    pub fn find(arguments: &[OsString]) -> Result<Self, CannotRun> {
        let name = arguments.first().ok_or(CannotRun::NotFound)?;
        let file = if name.as_bytes().contains(&b'/') {
            name.into()
        } else {
            search(name)?
        };
        let c_string = |text: &OsStr| CString::new(text.as_bytes()).map_err(|_| Errno::EINVAL);
        Ok(Self {
            file: c_string(file.as_os_str())?,
            arguments: arguments
                .iter()
                .map(|argument| c_string(argument))
                .collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn launch<'a>(
        &'a self,
        variables: &'a Variables,
        signals: Inherited,
        apart: Option<Apart<'a>>,
    ) -> Launch<'a> {
        Launch {
            file: &self.file,
            arguments: &self.arguments,
            variables,
            removed: removed_by(variables),
            signals,
            apart,
        }
    }
}

fn search(name: &OsStr) -> Result<PathBuf, CannotRun> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    which::which_in(name, Some(&path), ".").or_else(|_| {
        // Search again to find the right error, because `which` does not distinguish a missing file from one that is
        // not executable.
        let candidates = std::env::split_paths(&path).map(|folder| folder.join(name));
        let found: Vec<PathBuf> = candidates.filter(|file| files::is_regular(file)).collect();
        let absence = if found.is_empty() {
            Errno::ENOENT
        } else {
            Errno::EACCES
        };
        found
            .into_iter()
            .find(|file| files::is_executable(file))
            .ok_or(absence.into())
    })
}
