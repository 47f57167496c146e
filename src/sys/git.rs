//! Runs git to learn which files it tracks or ignores, and which commit is checked out.
//!
//! Nothing here writes to the repository or uses the network.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::{Context, Result, SysError};

const DOING: &str = "ask git about the files in";
/// The least that any pipe can hold. Input up to this size can be written before git starts, without blocking.
const PIPE_BYTES: usize = 4096;
/// The most paths to pass to git. It compares every file with every path, so with more it is faster to list all files.
const MAX_PATHS: usize = 256;

/// A worktree to ask git about.
pub struct Git {
    /// The top of the worktree. All other paths are relative to it.
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// False for a Jujutsu workspace, where the repository's index describes another folder.
    pub has_index: bool,
}

impl Git {
    /// Lists the tracked files, and the untracked files that are not ignored. The list includes every such file at or
    /// below `paths`, and may include others. Returns `None` if git is not installed.
    ///
    /// A submodule is listed like a file. Any other nested repository is listed with a `/` at its end.
    pub fn list_files(&self, paths: &[&Path]) -> Result<Option<Vec<PathBuf>>> {
        let mut command = self.command();
        command
            .args(["--literal-pathspecs", "ls-files", "-z", "--cached"])
            .args(["--others", "--exclude-standard", "--"])
            .stdin(Stdio::null());
        if paths.len() <= MAX_PATHS {
            command.args(paths.iter().map(|path| Path::new(".").join(path)));
        }
        super::unless_missing(self.paths_from(command, &[0]))
    }

    /// Returns the paths that match an ignore rule, whether or not they contain tracked files.
    pub fn ignored_among(&self, paths: &[&Path]) -> Result<Vec<PathBuf>> {
        let mut batches: Vec<Vec<u8>> = Vec::new();
        for path in paths {
            // Without the `./`, git would read a leading `:` as pathspec syntax.
            let line = [b"./", path.as_os_str().as_bytes(), b"\0"].concat();
            match batches.last_mut() {
                Some(batch) if batch.len() + line.len() <= PIPE_BYTES => batch.extend(line),
                _ => batches.push(line),
            }
        }
        let mut ignored = Vec::new();
        for batch in batches {
            let (input, mut writer) = io::pipe().at(DOING, &self.top)?;
            writer.write_all(&batch).at(DOING, &self.top)?;
            drop(writer);
            let mut command = self.command();
            command
                .args(["check-ignore", "--no-index", "-z", "--stdin"])
                .stdin(input);
            // Exit code 1 means that none of the paths is ignored.
            let answer = self.paths_from(command, &[0, 1])?;
            ignored.extend(answer.iter().map(|path| path.iter().skip(1).collect()));
        }
        Ok(ignored)
    }

    fn command(&self) -> Command {
        let mut command = command_for(&self.git_dir);
        command
            .arg("-C")
            .arg(&self.top)
            .env("GIT_WORK_TREE", &self.top);
        if !self.has_index {
            command.env("GIT_INDEX_FILE", "");
        }
        command
    }

    fn paths_from(&self, mut command: Command, good_codes: &[i32]) -> Result<Vec<PathBuf>> {
        let output = keeping_exit_codes(|| command.output()).at(DOING, &self.top)?;
        let code = output.status.code();
        if !code.is_some_and(|code| good_codes.contains(&code)) {
            let said = String::from_utf8_lossy(&output.stderr);
            let why = format!("{} ({})", said.trim(), output.status);
            return Err(SysError::new(DOING, &self.top, io::Error::other(why)));
        }
        Ok(output
            .stdout
            .split(|&byte| byte == 0)
            .filter(|path| !path.is_empty())
            .map(|path| OsStr::from_bytes(path).into())
            .collect())
    }
}

/// Returns the id of the commit that HEAD points at, or `None` if there is no commit or git cannot be run.
pub fn head_commit(git_dir: &Path) -> Option<Vec<u8>> {
    let mut command = command_for(git_dir);
    command.args(["rev-parse", "--quiet", "--verify", "HEAD"]);
    let output = keeping_exit_codes(|| command.output()).ok()?;
    let id = output.stdout.trim_ascii();
    output.status.success().then(|| id.to_vec())
}

/// Prepares a git command for the repository in `git_dir`, without the caller's `GIT_*` variables.
fn command_for(git_dir: &Path) -> Command {
    let mut command = Command::new("git");
    // Inside a git hook, these variables point at the hook's repository and at a temporary index.
    for (name, _) in std::env::vars_os() {
        if name.as_bytes().starts_with(b"GIT_") {
            command.env_remove(name);
        }
    }
    // Naming the repository skips git's check of its owner, so that root and containers can use a user's clone.
    // That check stops git from running programs that the repository configures. These commands could run two,
    // the file system monitor and the transport of a partial clone, so both are turned off.
    command
        .args(["-c", "core.fsmonitor="])
        .env("GIT_DIR", git_dir)
        .env("GIT_NO_LAZY_FETCH", "1")
        .env("GIT_ALLOW_PROTOCOL", "")
        // Keep git out of the caller's process group, where a Ctrl-C that is meant for the tests would kill it.
        .process_group(0);
    command
}

/// Runs `wait` with SIGCHLD not ignored. A caller can pass on an ignored SIGCHLD, and the kernel then discards the
/// exit codes of all children.
fn keeping_exit_codes<T>(wait: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    // SAFETY: All zeros are a valid `sigaction`, and with no new action the call only reads the current one.
    let is_ignored = unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    };
    if !is_ignored {
        return wait();
    }
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: The default action runs no code in this process.
    let ignoring = unsafe { sigaction(Signal::SIGCHLD, &default) }?;
    let result = wait();
    // SAFETY: Neither does the action that ignores the signal.
    unsafe { sigaction(Signal::SIGCHLD, &ignoring) }?;
    result
}
