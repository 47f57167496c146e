//! `--private-tmp`. The wrapper names the folder and the keeper makes it, so either can remove it.

use std::path::{Path, PathBuf};

use crate::sys;
use crate::sys::{Context, files};

/// The longest `TMPDIR` in which the private folder is created. A Unix socket's path is limited to about 100 bytes, and
/// suites put sockets several levels below `TMPDIR`.
const MAX_PARENT_BYTES: usize = 30;

/// Chooses the folder's path without creating it. The caller's own `TMPDIR` is preferred to `/tmp` if its path is short
/// enough, because it may have been chosen for its free space.
pub fn choose() -> sys::Result<PathBuf> {
    let is_usable = |dir: &PathBuf| {
        dir.to_str()
            .is_some_and(|path| path.len() <= MAX_PARENT_BYTES && path.starts_with('/'))
    };
    let callers = std::env::var_os("TMPDIR")
        .map(PathBuf::from)
        .filter(|dir| is_usable(dir) && files::is_folder(dir));
    let parent = callers.as_deref().unwrap_or(Path::new("/tmp"));
    let mut namer = tempfile::Builder::new();
    let named = namer
        .prefix("run.")
        .rand_bytes(8)
        .disable_cleanup(true)
        .make_in(parent, |_| Ok(()));
    Ok(named
        .at("choose a name for the private TMPDIR in", parent)?
        .path()
        .to_owned())
}

pub fn make(path: &Path) -> sys::Result<()> {
    files::create_private_folder(path).at("create the private TMPDIR", path)
}
