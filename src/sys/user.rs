//! Whose rights this process has. Inside a user namespace, root may be an ordinary user.

use std::path::Path;
use std::sync::OnceLock;

use super::{Stat, os};

/// In a user namespace, every file of a user who is not mapped shows this owner.
const UNMAPPED: u32 = 65534;

/// The user as this process sees it, for comparing with the owner of a file.
pub fn effective() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// The user as callers outside know it, for names that they must share.
///
/// A rootless container has a `/tmp` that its own root owns, and there root is the real user.
pub fn real() -> u32 {
    static REAL: OnceLock<u32> = OnceLock::new();
    *REAL.get_or_init(|| match effective() {
        0 if Stat::at(Path::new("/tmp")).is_ok_and(|tmp| tmp.owner != 0) => {
            os::user_behind_root().unwrap_or(0)
        }
        user => user,
    })
}

/// Whether this user may act for the owner of a file: it is that user, or it is root over that user.
pub fn has_say_over(owner: u32) -> bool {
    owner == effective()
        || (effective() == 0 && (owner != UNMAPPED || os::user_behind_root().is_none()))
}

/// Whether what a file of this owner says may be acted on: it is this user's, or root's.
pub fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == effective()
}
