//! Which user this process acts as. Inside a user namespace, root may really be an ordinary user.

use std::path::Path;
use std::sync::OnceLock;

use super::{Stat, os};

/// The owner that a user namespace shows for every file whose real owner is not mapped into it.
const UNMAPPED: u32 = 65534;

/// Returns the user id as this process sees it. Use it to compare with a file's owner.
pub fn effective() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Returns the user id as processes outside this user namespace see it. Use it in names that must be shared with them.
///
/// The exception is a rootless container whose root owns `/tmp`. That `/tmp` is the container's own, so root counts as
/// the real user there.
pub fn real() -> u32 {
    static REAL: OnceLock<u32> = OnceLock::new();
    *REAL.get_or_init(|| match effective() {
        0 if Stat::at(Path::new("/tmp")).is_ok_and(|tmp| tmp.owner != 0) => {
            os::user_behind_root().unwrap_or(0)
        }
        user => user,
    })
}

/// Whether this process may act for `owner`. It may if it is that user, or if it is root and that user is mapped into
/// its namespace.
pub fn has_say_over(owner: u32) -> bool {
    owner == effective()
        || (effective() == 0 && (owner != UNMAPPED || os::user_behind_root().is_none()))
}

/// Whether runlock may act on the contents of a file that `owner` owns. Only this user and root are trusted.
pub fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == effective()
}
