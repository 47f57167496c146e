//! `--private-tmp`. The wrapper names the folder and the keeper makes it, so either can remove it.

use std::path::{Path, PathBuf};

use crate::sys;
use crate::sys::{Context, files};

/// A Unix socket's path has about 100 bytes, and suites put sockets well below `TMPDIR`.
const MAX_PARENT_BYTES: usize = 30;

/// The folder is below the caller's own `TMPDIR` if that is short, since it may have been chosen for its room.
pub fn choose() -> sys::Result<PathBuf> {
    let is_fit = |dir: &PathBuf| {
        dir.to_str()
            .is_some_and(|path| path.len() <= MAX_PARENT_BYTES && path.starts_with('/'))
    };
    let callers = std::env::var_os("TMPDIR")
        .map(PathBuf::from)
        .filter(|dir| is_fit(dir) && files::is_folder(dir));
    let parent = callers.as_deref().unwrap_or(Path::new("/tmp"));
    let mut namer = tempfile::Builder::new();
    let named = namer
        .prefix("run.")
        .rand_bytes(8)
        .disable_cleanup(true)
        .make_in(parent, |_| Ok(()));
    Ok(named
        .at("name a private TMPDIR in", parent)?
        .path()
        .to_owned())
}

pub fn make(path: &Path) -> sys::Result<()> {
    files::create_private_folder(path).at("create the private TMPDIR", path)
}
