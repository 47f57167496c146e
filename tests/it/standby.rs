//! The first in line has its keeper and command ready before its turn. Nobody may be able to tell.

use std::time::UNIX_EPOCH;

use crate::support::*;

fn only_child_of(parent: Pid) -> Option<Pid> {
    let listed = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
    listed.trim().parse().ok().map(Pid::from_raw)
}

/// The keeper and the command.
fn crew_of(waiter: &Running) -> [Pid; 2] {
    let keeper = only_child_of(waiter.pid()).unwrap();
    [keeper, only_child_of(keeper).unwrap()]
}

#[test]
fn only_the_first_in_line_stands_by_and_its_run_is_like_any_other() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "", "");
        let mut first = s.waiter("b", "--report report --grace 1h", "hold catch");
        let mut second = s.waiter("c", "", "");
        let [keeper, command] = crew_of(&first);
        assert_eq!(only_child_of(second.pid()), None);
        second.signal(SIGTERM);
        second.dies_by(SIGTERM);
        let turn = UNIX_EPOCH.elapsed().unwrap().as_millis() as f64 / 1000.0;
        s.let_go("a");
        holder.finish().success();
        s.await_start("b");
        assert_eq!(s.pid("b"), command);
        assert!(s.status()["holders"][0]["since"].as_f64().unwrap() >= turn);
        wait_until("it has left the queue", || s.names_in("locks/queue").is_empty());

        first.signal(SIGKILL);
        s.await_log("SIGINT b");
        assert!(!s.is_free(""));
        s.let_go("b");
        wait_until("the keeper ends", || !is_alive(keeper));
        assert!(s.remains().is_empty() && !first.stderr().contains("lost"), "{}", first.stderr());
        assert!(json(s.read("report").as_bytes())["waited_s"].as_f64().unwrap() > 0.0);
        first.dies_by(SIGKILL);
    }
}

#[test]
fn a_waiter_that_ends_takes_its_crew_along() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    for signal in [SIGTERM, SIGKILL] {
        let mut waiter = s.waiter("b", "", "");
        let crew = crew_of(&waiter);
        kill(crew[1], SIGSTOP);
        waiter.signal(signal);
        waiter.dies_by(signal);
        wait_until("the crew ends", || !crew.into_iter().any(is_alive));
    }
    assert!(!s.has_started("b"));
}

#[test]
fn a_crew_that_was_killed_or_suspended_does_not_spoil_the_run() {
    for (member, signal) in [(0, SIGKILL), (1, SIGKILL), (1, SIGSTOP), (1, SIGTSTP)] {
        let s = Sandbox::new();
        let _holder = s.holder("a", "", "");
        let mut waiter = s.waiter("b", "", "exit=3");
        let victim = crew_of(&waiter)[member];
        kill(victim, signal);
        wait_until("it is hit", || signal != SIGKILL || !is_alive(victim));
        s.let_go("a");
        waiter.finish().code(3);
    }
}

#[test]
fn the_program_is_the_one_that_path_names_after_the_wait() {
    let s = Sandbox::new();
    let install = |folder: &str| {
        let script =
            format!("mkdir {folder}; echo 'echo {folder}' > {folder}/suite; chmod +x {folder}/suite");
        s.shell(&script).assert().success();
    };
    install("old");
    let _holder = s.holder("a", "", "");
    let mut waiter = s.runlock("-- suite").env("PATH", "new:old").until_waiting();
    install("new");
    s.let_go("a");
    waiter.finish().success().stdout("new\n");
}

#[test]
fn a_lock_that_is_not_as_forecast_is_released_all_the_same() {
    let changes = ["rm -r locks/locks", "echo garbage > locks/queue/$(ls locks/queue)"];
    for (s, change) in changes.into_iter().flat_map(|change| Sandbox::both().map(move |s| (s, change))) {
        s.run("acquire --holder job").success();
        let mut waiter = s.waiter("a", "", "");
        s.shell(change).assert().success();
        s.run("release --holder job").success();
        waiter.finish().success().stderr(contains("lost").not());
        assert_eq!(s.remains(), [""; 0], "{change}");
    }
}

#[test]
fn a_stop_reaches_a_nested_call_that_stands_by() {
    let s = Sandbox::new();
    let _other = s.holder("a", "--name other", "");
    let mut outer =
        s.waiter("b", "--name outer --grace 1h -- sh -c 'trap : INT; \"$@\"' - runlock --name other", "");
    let id = s.answer("status --json --name outer")["locks"][0]["holders"][0]["id"].take();
    let _stop = s.runlock(&format!("stop {}", id.as_str().unwrap())).start();
    outer.finish().code(STOPPED);
}
