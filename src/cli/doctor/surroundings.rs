//! What a sandbox or a container takes away, and what to do about it.

use crate::lock::Request;
use crate::record::BackendKind;
use crate::sys::{Stat, fork, process, user};

pub fn limits(request: &Request) -> Vec<String> {
    let domain = &request.header.domain;
    let is_flock = request.header.backend == BackendKind::Flock;
    let device = |path: &str| Stat::at(path.as_ref()).ok().map(|found| found.identity.0);
    let has_own_tmp = !domain.is_outermost()
        && request.location.path().starts_with("/tmp")
        && device("/tmp") != device("/");
    let limits = [
        (
            !domain.is_outermost() && is_flock,
            "this is a sandbox or container with pids of its own, so callers outside cannot see a lease's --pid end; give leases a short --ttl",
        ),
        (
            !domain.is_outermost() && !is_flock,
            "if this sandbox or container is killed, its mkdir lock stays until `runlock break`; use --backend flock",
        ),
        (
            has_own_tmp,
            "if this /tmp is private, only the project's lock in one clone excludes callers outside; share the lock folder with the sandbox",
        ),
        (
            process::has_outer_view(),
            "/proc is another namespace's, which makes each look at a process slower; mount a fresh one if you can",
        ),
        (
            domain.boot.is_empty(),
            "the boot's id is hidden, so leases go by the wall clock, and version 0.1 cannot judge these runs; upgrade every caller",
        ),
        (
            user::real() != user::effective(),
            "you are root only in a user namespace, so your real user's lock folder is used, and other users' leases are not yours",
        ),
        (
            !fork::adopt_orphans(),
            "orphans cannot be adopted here, so they are found by RUNLOCK_RUN in their environment; pass that on, as with tox's pass_env",
        ),
    ];
    limits
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, limit)| limit.to_owned())
        .collect()
}
