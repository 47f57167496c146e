//! Denies each system call that runlock makes, and each file that it opens under /proc and /sys, for good.

use std::collections::BTreeSet;

use nix::errno::Errno::{self, EACCES, ENOENT, ENOSYS, EPERM};
use syscalls::Sysno;

use super::error_sweep::can_fail;
use super::tracer::{Action, SystemCall, trace};
use super::{SCENES, SUITE_CODE, Scene};
use crate::support::*;

/// No shell would run without these.
const INDISPENSABLE: [Sysno; 4] = [Sysno::read, Sysno::write, Sysno::openat, Sysno::wait4];

/// What a sandbox would name to deny this call.
fn subject(call: &SystemCall) -> Option<String> {
    let path_at = match call.name {
        Sysno::openat | Sysno::newfstatat | Sysno::statx | Sysno::readlinkat => Some(1),
        Sysno::open | Sysno::readlink => Some(0),
        _ => None,
    };
    match path_at
        .map(|index| call.text(index))
        .filter(|path| path.starts_with("/proc") || path.starts_with("/sys"))
    {
        Some(path) => Some(path.replace(|c: char| c.is_ascii_digit(), "")),
        None => {
            let can_be_denied =
                can_fail(call) || [Sysno::clock_gettime, Sysno::getrandom].contains(&call.name);
            (can_be_denied && !INDISPENSABLE.contains(&call.name)).then(|| call.name.to_string())
        }
    }
}

/// Returns all that was asked for, be it only because of the denial.
fn deny(backend: &'static str, scene: Scene, denied: &str, errno: Errno) -> BTreeSet<String> {
    let s = Sandbox::on(backend);
    let mut is_past_loader = false;
    let mut seen = BTreeSet::new();
    let result = trace(scene.set_up(&s, ""), |call| {
        scene.direct(&s, call);
        is_past_loader |= call.name == Sysno::fcntl;
        let Some(subject) = subject(call).filter(|_| is_past_loader) else {
            return Action::Allow;
        };
        let action = if subject == denied {
            Action::fail(errno)
        } else {
            Action::Allow
        };
        seen.insert(subject);
        action
    });
    let result = result
        .append_context("denied", format!("{denied}, {errno}, {scene:?}"))
        .stderr(contains("panicked").not());
    if s.has_started("a") {
        result.code(SUITE_CODE);
    } else if scene.is_run() || !result.get_output().status.success() {
        result
            .code(predicate::in_iter([FAILURE, 126]))
            .stderr(contains("runlock: "));
    }
    scene.assert_recovers(&s);
    seen
}

fn sweep(backend: &'static str) {
    let mut total = 0;
    for scene in SCENES
        .into_iter()
        .take(if is_thorough() { SCENES.len() } else { 1 })
    {
        let subjects = deny(backend, scene, "nothing", EPERM);
        assert!(
            subjects.iter().any(|subject| subject.starts_with("/proc")) && subjects.len() > 5,
            "{subjects:?}"
        );
        for subject in subjects {
            let errors = match subject.starts_with('/') {
                // Only a kernel without namespaces lacks these links, and then for every caller.
                true if subject.contains("/ns/") => [EACCES, EPERM],
                true => [EACCES, ENOENT],
                false => [EPERM, ENOSYS],
            };
            total += errors
                .map(|errno| deny(backend, scene, &subject, errno))
                .len();
        }
    }
    tell(&format!("{total} denials"));
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn every_denial_ends_in_a_run_or_125_or_126_and_a_free_lock_on_flock() {
    sweep("flock");
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn every_denial_ends_in_a_run_or_125_or_126_and_a_free_lock_on_mkdir() {
    sweep("mkdir");
}
