//! The command to run.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{AccessFlags, access};

use crate::sys::{Errno, spawn};

pub struct Program(Vec<CString>);

#[derive(Clone, Copy, Debug)]
pub enum CannotRun {
    NotFound,
    NotExecutable(Errno),
}

impl From<Errno> for CannotRun {
    fn from(errno: Errno) -> Self {
        if errno == Errno::ENOENT { Self::NotFound } else { Self::NotExecutable(errno) }
    }
}

impl Program {
    /// A name that is missing from `PATH` fails now, not after the wait. A path is not checked, as the run
    /// ahead may be building it.
    pub fn find(arguments: &[OsString]) -> Result<Self, CannotRun> {
        let name = arguments.first().ok_or(CannotRun::NotFound)?;
        if let Some(path) = std::env::var_os("PATH").filter(|_| !name.as_bytes().contains(&b'/'))
            && which::which_in(name, Some(&path), ".").is_err()
        {
            explain_absence(name, &path)?;
        }
        let arguments = arguments.iter().map(|argument| CString::new(argument.as_bytes()));
        arguments.collect::<Result<_, _>>().map(Self).map_err(|_| Errno::EINVAL.into())
    }

    pub(super) fn exec(&self, variables: &[(&str, &OsStr)]) -> Errno {
        spawn::exec(&self.0, variables)
    }
}

/// `which` cannot tell a missing file from one that may not be run, and skips empty entries of `PATH`.
fn explain_absence(name: &OsStr, path: &OsStr) -> Result<(), CannotRun> {
    let files: Vec<_> =
        std::env::split_paths(path).map(|folder| folder.join(name)).filter(|it| it.is_file()).collect();
    match files.iter().any(|file| access(file, AccessFlags::X_OK).is_ok()) {
        true => Ok(()),
        false if files.is_empty() => Err(CannotRun::NotFound),
        false => Err(Errno::EACCES.into()),
    }
}
