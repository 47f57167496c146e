//! Asking git for the commit that HEAD points at.

use std::path::Path;
use std::process::Command;

/// Returns the commit's id, or `None` if there is no commit or git cannot be run.
///
/// Git runs without the caller's `GIT_*` variables, which inside a git hook can name another repository.
pub fn id(git_dir: &Path) -> Option<Vec<u8>> {
    let others =
        std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"GIT_"));
    let output = Command::new("git")
        .env_clear()
        .envs(others)
        .arg("--git-dir")
        .arg(git_dir)
        .args(["rev-parse", "--quiet", "--verify", "HEAD"])
        .output()
        .ok()?;
    let id = output.stdout.trim_ascii();
    output.status.success().then(|| id.to_vec())
}
