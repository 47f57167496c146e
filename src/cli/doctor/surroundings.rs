//! Finds what a sandbox or a container prevents runlock from doing, and says what the user can do about it.

use crate::lock::request::Request;
use crate::record::BackendKind;
use crate::sys::{Stat, fork, process, user};

const OWN_PIDS: &str = "this sandbox or container has its own pids, so callers outside it cannot see when the \
    process given with a lease's --pid ends; give leases a short --ttl";
const OWN_PIDS_WITH_MKDIR: &str = "if this sandbox or container is killed, its mkdir lock stays until somebody runs \
    `runlock break`; use --backend flock to avoid that";
const OWN_TMP: &str = "if this /tmp is private, runs outside the sandbox take turns with these runs only within \
    one clone; to cover other clones, names and leases, mount the lock folder into the sandbox";
const OUTER_PROC: &str = "/proc belongs to another pid namespace, which makes it slower to inspect processes; mount \
    a fresh /proc if you can";
const HIDDEN_BOOT: &str = "the boot id is hidden here, so leases expire by the wall clock";
const MAPPED_ROOT: &str = "you are root only in a user namespace, so your real user's lock folder is used, and \
    other users' leases are not yours";
const NO_ADOPTION: &str = "runlock cannot adopt orphaned processes here, so it finds them by the variable \
    RUNLOCK_RUN; make tools that filter the environment pass it on, for example with tox's pass_env";

pub fn limits(request: &Request) -> Vec<String> {
    let domain = &request.header.domain;
    let is_flock = request.header.backend == BackendKind::Flock;
    let device = |path: &str| Stat::at(path.as_ref()).ok().map(|found| found.identity.0);
    let has_own_tmp = !domain.is_outermost()
        && request.location.path().starts_with("/tmp")
        && device("/tmp") != device("/");
    let mut limits = Vec::new();
    if !domain.is_outermost() {
        limits.push(if is_flock {
            OWN_PIDS
        } else {
            OWN_PIDS_WITH_MKDIR
        });
    }
    if has_own_tmp {
        limits.push(OWN_TMP);
    }
    if process::has_outer_view() {
        limits.push(OUTER_PROC);
    }
    if domain.boot.is_empty() {
        limits.push(HIDDEN_BOOT);
    }
    if user::real() != user::effective() {
        limits.push(MAPPED_ROOT);
    }
    if !fork::adopt_orphans() {
        limits.push(NO_ADOPTION);
    }
    limits.into_iter().map(String::from).collect()
}
