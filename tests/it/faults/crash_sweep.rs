//! Kills runlock at its first system call, then its second, and so on to its last.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use syscalls::Sysno;

use super::tracer::{Action, Role, SystemCall, trace};
use super::{SCENES, Scene, points};
use crate::support::*;

/// Whether the process made that many calls.
fn crash(backend: &'static str, scene: Scene, victim: Role, kills_group: bool, point: usize) -> bool {
    let s = Sandbox::on(backend);
    let call = scene.set_up(&s, "hold catch");
    let (is_killed, is_idle, mut count) = (AtomicBool::new(false), AtomicBool::new(false), 0);
    let decide = |call: &SystemCall| {
        scene.direct(&s, call);
        if call.role != victim {
            return Action::Allow;
        }
        count += 1;
        if count == point + 1 {
            is_killed.store(true, SeqCst);
            return if kills_group { Action::KillGroup } else { Action::Kill };
        }
        // Only the sleep that lasts for the run has a limit of over a second.
        is_idle.fetch_or(call.name == Sysno::poll && call.arguments[2] > 1000, SeqCst);
        Action::Allow
    };
    std::thread::scope(|scope| {
        let tracer = scope.spawn(|| trace(call, decide));
        wait_until("it is killed or idle", || {
            is_killed.load(SeqCst) || is_idle.load(SeqCst) || tracer.is_finished()
        });
        if is_killed.load(SeqCst) && scene.is_run() {
            // The suite, if it started, is still there. The witness tells if this one gets in beside it.
            s.suite("rival", "-n", "").assert().code(predicate::in_iter([0, BUSY]));
        }
        s.let_go("a");
        tracer.join().unwrap().stderr(contains("panicked").not());
    });
    scene.assert_recovers(&s);
    let is_draft = |name: &String| name.starts_with(".draft.");
    let leaked = s.names_in("tmp");
    let left: Vec<String> = s.remains().into_iter().filter(|name| !is_draft(name)).chain(leaked).collect();
    assert!(left.is_empty(), "{left:?}");
    is_killed.load(SeqCst)
}

fn sweep(backend: &'static str) {
    let mut total = 0;
    for scene in SCENES {
        let victims = [(Role::Wrapper, false), (Role::Wrapper, true), (Role::Keeper, false)];
        for (victim, kills_group) in victims.into_iter().take(if scene.is_run() { 3 } else { 1 }) {
            let crashes = points().take_while(|&point| {
                let crashed = std::panic::catch_unwind(|| crash(backend, scene, victim, kills_group, point));
                crashed
                    .unwrap_or_else(|_| panic!("{scene:?}, {victim:?}, group: {kills_group}, call {point}"))
            });
            let crashes = crashes.count();
            assert!(crashes > 3, "{scene:?} {victim:?}");
            total += crashes;
        }
    }
    tell(&format!("{total} crash points"));
}

#[test]
fn no_crash_lets_two_in_or_needs_help_on_flock() {
    sweep("flock");
}

#[test]
fn no_crash_lets_two_in_or_needs_help_on_mkdir() {
    sweep("mkdir");
}
