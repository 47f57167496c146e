//! Fails each of runlock's file and process calls in turn.

use nix::errno::Errno::{self, EACCES, EINTR, EIO, EMFILE, ENOSPC};
use syscalls::Sysno;

use super::tracer::{Action, SystemCall, trace};
use super::{SCENES, SUITE_CODE, Scene, points};
use crate::support::*;

const ERRORS: [Errno; 5] = [ENOSPC, EIO, EACCES, EMFILE, EINTR];

/// Leaves out memory, signal masks and the calls that cannot fail.
pub fn can_fail(call: &SystemCall) -> bool {
    let name = call.name.name();
    let is_infallible = ["rt_sig", "get", "set_", "exit", "clock_"].iter().any(|prefix| name.starts_with(prefix))
        || ["brk", "mmap", "munmap", "mremap", "close"].contains(&name)
        // Rust's debug builds make this call to check each descriptor that they close.
        || (call.name == Sysno::fcntl && call.arguments[1] == libc::F_GETFD as u64);
    !is_infallible || ["getdents64", "getcwd"].contains(&name)
}

/// Whether the processes made that many calls.
fn fail(backend: &'static str, scene: Scene, errno: Errno, point: usize) -> bool {
    let s = Sandbox::on(backend);
    let mut is_past_loader = false;
    let mut count = 0;
    let mut failed = None;
    let mut context = String::new();
    let result = trace(scene.set_up(&s, ""), |call| {
        scene.direct(&s, call);
        is_past_loader |= call.name == Sysno::fcntl;
        count += usize::from(is_past_loader && can_fail(call));
        if count != point + 1 || failed.is_some() {
            return Action::Allow;
        }
        failed = Some(call.name);
        context = format!(
            "{scene:?}, {errno}, {:?}, {} {} {}",
            call.role,
            call.name,
            call.file(),
            call.text(1)
        );
        Action::fail(errno)
    });
    let result = result
        .append_context("fault", context)
        .stderr(contains("panicked").not());
    if s.has_started("a") {
        result.code(SUITE_CODE);
    } else if scene.is_run() || !result.get_output().status.success() {
        let reason = std::io::Error::from(errno)
            .to_string()
            .split(" (os")
            .next()
            .unwrap()
            .to_owned();
        result
            .code(if failed == Some(Sysno::execve) {
                126
            } else {
                FAILURE
            })
            .stderr(contains(reason));
    } else {
        assert_eq!(s.is_free(""), scene == Scene::Release);
    }
    scene.assert_recovers(&s);
    failed.is_some()
}

fn sweep(backend: &'static str) {
    let mut total = 0;
    for scene in SCENES {
        let tried = points().take_while(|&point| {
            let errors = if is_thorough() {
                &ERRORS[..]
            } else {
                &ERRORS[point % ERRORS.len()..][..1]
            };
            let failures = errors
                .iter()
                .filter(|&&errno| fail(backend, scene, errno, point))
                .count();
            total += failures;
            failures > 0
        });
        assert!(tried.count() > 2, "{scene:?}");
    }
    tell(&format!("{total} failed calls"));
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn every_error_ends_in_the_suites_status_or_125_on_flock() {
    sweep("flock");
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn every_error_ends_in_the_suites_status_or_125_on_mkdir() {
    sweep("mkdir");
}
