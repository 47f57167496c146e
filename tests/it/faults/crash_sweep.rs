//! Kills runlock at its first system call, then its second, and so on to its last.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use syscalls::Sysno;

use super::tracer::{Action, Role, SystemCall, trace};
use super::{SCENES, Scene, points};
use crate::support::*;

/// Whether the process made that many calls.
fn crash(backend: &'static str, scene: Scene, victim: Role, blow: Action, point: usize) -> bool {
    let s = Sandbox::on(backend);
    let call = scene.set_up(&s, "hold catch");
    let is_killed = AtomicBool::new(false);
    let is_idle = AtomicBool::new(false);
    let mut count = 0;
    let decide = |call: &SystemCall| {
        scene.direct(&s, call);
        if call.role != victim {
            return Action::Allow;
        }
        count += 1;
        if count == point + 1 {
            is_killed.store(true, SeqCst);
            return blow;
        }
        // The keeper wakes to measure the run. The wrapper's only long sleep is the one that lasts for the run.
        let long_ms = if victim == Role::Keeper { 50 } else { 1000 };
        is_idle.fetch_or(
            call.name == Sysno::poll && call.arguments[2] > long_ms,
            SeqCst,
        );
        // The wrapper of `hold --for` leaves while the suite runs.
        is_idle.fetch_or(
            scene == Scene::HoldFor && call.name == Sysno::exit_group,
            SeqCst,
        );
        Action::Allow
    };
    std::thread::scope(|scope| {
        let tracer = scope.spawn(|| trace(call, decide));
        wait_until("it is killed or idle", || {
            is_killed.load(SeqCst) || is_idle.load(SeqCst) || tracer.is_finished()
        });
        if is_killed.load(SeqCst) && scene.is_run() {
            // The suite, if it started, is still there. The witness tells if this one gets in beside it.
            s.suite("rival", "-n", "")
                .assert()
                .code(predicate::in_iter([0, BUSY]));
        }
        s.let_go("a");
        tracer.join().unwrap().stderr(contains("panicked").not());
    });
    if scene == Scene::Workers {
        s.suite("rival", "-n", "")
            .assert()
            .code(predicate::in_iter([0, BUSY]));
    }
    scene.assert_recovers(&s);
    let is_draft = |name: &String| name.starts_with(".draft.");
    let leaked = s.names_in("tmp");
    let left: Vec<String> = s
        .remains()
        .into_iter()
        .filter(|name| !is_draft(name))
        .chain(leaked)
        .collect();
    assert!(left.is_empty(), "{left:?}");
    is_killed.load(SeqCst)
}

fn blows(scene: Scene) -> &'static [(Role, Action)] {
    use Action::{Kill, KillGroup, KillWithWrapper};
    use Role::{Keeper, Wrapper};
    match scene {
        Scene::Workers => &[(Keeper, Kill), (Keeper, KillWithWrapper)],
        Scene::HoldFor => &[(Wrapper, Kill), (Keeper, Kill)],
        Scene::Hold => &[(Wrapper, Kill), (Keeper, Kill), (Keeper, KillWithWrapper)],
        _ if scene.is_run() => &[(Wrapper, Kill), (Wrapper, KillGroup), (Keeper, Kill)],
        _ => &[(Wrapper, Kill)],
    }
}

fn sweep(backend: &'static str) {
    let mut total = 0;
    for scene in
        SCENES
            .into_iter()
            .chain([Scene::Workers, Scene::Hold, Scene::HoldFor, Scene::Resource])
    {
        for &(victim, blow) in blows(scene) {
            let crashes = points().take_while(|&point| {
                let crashed =
                    std::panic::catch_unwind(|| crash(backend, scene, victim, blow, point));
                crashed.unwrap_or_else(|_| panic!("{scene:?}, {victim:?}, {blow:?}, call {point}"))
            });
            let crashes = crashes.count();
            assert!(crashes > 2, "{scene:?} {victim:?}");
            total += crashes;
        }
    }
    tell(&format!("{total} crash points"));
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn no_crash_lets_two_in_or_needs_help_on_flock() {
    sweep("flock");
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn no_crash_lets_two_in_or_needs_help_on_mkdir() {
    sweep("mkdir");
}
