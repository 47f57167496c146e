//! The error for a failed system call. Its message says what runlock was doing, and with which path.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;

pub type Result<T> = std::result::Result<T, SysError>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {doing}{}: {}{}", self.place(), self.reason(), self.remedy())]
pub struct SysError {
    doing: &'static str,
    path: Option<PathBuf>,
    cause: io::Error,
}

impl SysError {
    pub fn new(doing: &'static str, path: impl Into<PathBuf>, cause: impl Into<io::Error>) -> Self {
        Self {
            doing,
            path: Some(path.into()),
            cause: cause.into(),
        }
    }

    pub fn pathless(doing: &'static str, cause: impl Into<io::Error>) -> Self {
        Self {
            doing,
            path: None,
            cause: cause.into(),
        }
    }

    pub fn is(&self, errno: Errno) -> bool {
        self.cause.raw_os_error() == Some(errno as i32)
    }

    pub fn is_any(&self, errnos: &[Errno]) -> bool {
        errnos.iter().any(|&errno| self.is(errno))
    }

    /// Whether the error concerns a path inside `folder`.
    pub fn is_below(&self, folder: &Path) -> bool {
        self.path
            .as_ref()
            .is_some_and(|path| path.starts_with(folder))
    }

    pub fn is_denied(&self) -> bool {
        self.cause.kind() == io::ErrorKind::PermissionDenied
    }

    /// Whether the problem is the file rather than the system. For example, the file is a link, a folder, too large, or
    /// not readable by this user.
    pub fn is_unfit_file(&self) -> bool {
        self.is_denied()
            || self.cause.kind() == io::ErrorKind::InvalidData
            || self.is_any(&[Errno::ELOOP, Errno::EISDIR, Errno::ENXIO])
    }

    /// Whether a sandbox, a read-only mount or the file's permissions prevented a write.
    pub fn is_read_only(&self) -> bool {
        self.is_denied() || self.is(Errno::EROFS)
    }

    pub fn reason(&self) -> String {
        reason(&self.cause)
    }

    fn remedy(&self) -> &'static str {
        if self.is(Errno::EMFILE) {
            " (raise `ulimit -n`)"
        } else {
            ""
        }
    }

    fn place(&self) -> String {
        self.path
            .as_ref()
            .map(|path| format!(" {}", path.display()))
            .unwrap_or_default()
    }
}

/// Returns an error's message without the "(os error N)" that std appends.
pub fn reason(error: &dyn std::error::Error) -> String {
    error
        .to_string()
        .split(" (os error")
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// Converts an I/O error into a `SysError`. `doing` completes the phrase "cannot ...", for example "open the folder".
pub trait Context<T> {
    fn doing(self, doing: &'static str) -> Result<T>;
    fn at(self, doing: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn doing(self, doing: &'static str) -> Result<T> {
        self.map_err(|cause| SysError::pathless(doing, cause))
    }

    fn at(self, doing: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| SysError::new(doing, path.as_ref(), cause))
    }
}

/// Turns "no such file" into `None`.
pub fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(Errno::ENOENT) => Ok(None),
        other => other.map(Some),
    }
}

/// Makes `call` up to four times, with short pauses, until it succeeds. Use this where giving up is costly. The caller
/// must still handle an error that persists.
pub fn retry<T, E>(
    mut call: impl FnMut() -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    for pause in [0, 1, 10] {
        if let Ok(value) = call() {
            return Ok(value);
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    call()
}
