//! When the lock passes on, the suite is really gone.

use crate::support::*;

#[test]
fn a_stop_or_a_death_by_signal_ends_what_hung_below_the_command_in_any_session() {
    for is_stop in [true, false] {
        let s = Sandbox::new();
        let mut holder = s.holder("a", "--grace 0.2", "stray=session");
        let mut next = s.waiter("b", "", "");
        if is_stop {
            s.run(&format!("stop {}", s.run_id("a"))).success();
        } else {
            // To find the run idle, the keeper has had to see its processes.
            wait_until("it is measured", || {
                s.status()["holders"][0]["idle_s"].as_f64() > Some(0.0)
            });
            kill(s.pid("a"), SIGKILL);
        }
        holder.finish().failure();
        next.finish().success();
        assert!(!is_alive(s.pid("a-stray")));
    }
}

#[test]
fn a_stop_spares_a_daemon_and_with_leftovers_keep_any_other_session() {
    for (options, kind) in [("", "orphan"), ("--leftovers keep", "daemon")] {
        let s = Sandbox::new();
        let mut holder = s.holder(
            "a",
            &format!("--grace 0.2 {options}"),
            &format!("stray={kind}"),
        );
        s.run(&format!("stop {}", s.run_id("a"))).success();
        holder.finish().code(STOPPED).stderr(contains("daemons of"));
        assert!(is_alive(s.pid("a-stray")), "{kind}");
    }
}

#[test]
fn an_orphan_that_no_walk_saw_is_a_leftover() {
    let s = Sandbox::new();
    let script = format!(
        "({} &); until [ -e a.facts ]; do :; done",
        s.stand_in("a", "hold")
    );
    s.runlock("--grace 0.1 -- sh -c")
        .args([script])
        .assert()
        .success()
        .stderr(contains("left running"));
    assert!(!is_alive(s.pid("a")));
}

#[cfg(target_os = "linux")]
#[test]
fn the_keeper_shows_neither_the_suites_command_line_nor_the_callers_environment() {
    let s = Sandbox::new();
    let holder = s
        .suite("a", "", "hold")
        .env("RUNNER_TRACKING_ID", "job-7")
        .until_up("a");
    let shown =
        |pid: Pid| s.read(format!("/proc/{pid}/cmdline")) + &s.read(format!("/proc/{pid}/environ"));
    let is_target = |pid| ["--stand-in", "job-7"].map(|text| shown(pid).contains(text));
    assert_eq!(
        [holder.pid(), s.pid("a"), parent_of(s.pid("a"))].map(is_target),
        [[true; 2], [true; 2], [false; 2]]
    );
}

#[test]
fn a_wrapper_whose_keeper_is_killed_ends_the_workers_itself() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "--grace 0.2", "stray=deaf");
        let mut next = s.waiter("b", "", "");
        kill(parent_of(s.pid("a")), SIGKILL);
        holder
            .finish()
            .code(STOPPED)
            .stderr(contains("keeper process was killed"));
        assert!(!is_alive(s.pid("a-stray")));
        next.finish().success();
    }
}

#[test]
fn with_wrapper_and_keeper_dead_the_next_caller_ends_the_workers_but_no_daemon() {
    for (s, kind) in Sandbox::both().zip(["group", "orphan"]) {
        let mut holder = s.holder("a", "", &format!("stray={kind}"));
        holder.kill_with_keeper(parent_of(s.pid("a")));
        let next = s.suite("b", "", "").assert().success();
        assert_eq!(is_alive(s.pid("a-stray")), kind == "orphan");
        next.stderr(predicate::function(|said: &str| {
            said.contains("the processes that a killed run left") == (kind == "group")
        }));
    }
}

#[test]
fn a_signal_during_the_clean_up_is_died_by_once_that_is_done() {
    let s = Sandbox::new();
    let mut run = s.suite("a", "--grace 1h", "stray=deaf").start();
    s.await_log("SIGTERM a-stray");
    run.signal(SIGTERM);
    assert!(!s.is_free(""));
    s.let_go("stray");
    run.dies_by(SIGTERM);
    assert_eq!(s.remains(), [""; 0]);
}

#[test]
fn a_waiter_whose_folder_has_been_removed_runs_nothing() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    std::fs::create_dir(s.path("worktree")).unwrap();
    let mut waiter = s.suite("b", "", "").dir("worktree").until_waiting();
    std::fs::remove_dir(s.path("worktree")).unwrap();
    s.let_go("a");
    waiter
        .finish()
        .code(FAILURE)
        .stderr(contains("folder has been removed"));
    assert!(!s.has_started("b") && s.is_free(""));
}

#[test]
fn a_daemon_keeps_an_empty_tmpdir_until_a_later_holder_finds_it_gone() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "--private-tmp", "stray=orphan");
    std::fs::write(s.tmp("a").join("litter"), "").unwrap();
    s.let_go("a");
    holder.finish().success();
    s.run("-- true").success();
    assert_eq!(std::fs::read_dir(s.tmp("a")).unwrap().count(), 0);
    s.let_go("stray");
    wait_until("the daemon ends", || !is_alive(s.pid("a-stray")));
    s.run("-- true").success();
    assert!(!s.tmp("a").exists());
}

#[test]
fn with_few_descriptors_a_run_can_be_stopped_or_does_not_start() {
    for s in Sandbox::both() {
        let codes = (8..28).map(|limit| {
            let run = s
                .shell(&format!(
                    "ulimit -n {limit}; exec runlock --time-limit 1ms --grace 1 -- sleep 1000"
                ))
                .assert();
            let code = run.get_output().status.code().unwrap();
            run.stderr(contains(if code == STOPPED {
                "time limit"
            } else {
                "Too many open files"
            }));
            code
        });
        assert_eq!(
            codes.collect::<std::collections::BTreeSet<_>>(),
            [STOPPED, FAILURE].into()
        );
    }
}

#[test]
fn callers_with_short_waits_get_past_a_killed_runs_worker_that_ignores_sigterm() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "--grace 3", "stray=deaf");
    let keeper = parent_of(s.pid("a"));
    holder.signal(SIGSTOP);
    kill(keeper, SIGSTOP);
    kill(s.pid("a"), SIGKILL);
    kill(keeper, SIGKILL);
    holder.signal(SIGKILL);
    holder.dies_by(SIGKILL);
    // No one call waits for as long as the grace.
    wait_until("a call gets in", || s.is_free(""));
    assert!(!is_alive(s.pid("a-stray")));
    assert_eq!(
        s.log()
            .iter()
            .filter(|line| line.starts_with("SIGTERM"))
            .count(),
        1
    );
}
