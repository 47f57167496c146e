//! The lock lasts exactly as long as the suite, however either of them ends.

use std::fs::File;
use std::time::SystemTime;

use crate::support::*;

#[test]
fn a_killed_wrapper_or_group_is_cleaned_up_before_the_next_run() {
    for (s, kill) in Sandbox::both()
        .map(|s| (s, Running::signal as fn(&_, _)))
        .chain(Sandbox::both().map(|s| (s, Running::signal_group as _)))
    {
        let holder = s.holder(
            "a",
            "--private-tmp --grace 1 --report report",
            "catch stray=group",
        );
        let mut next = s.waiter("b", "", "");
        kill(&holder, SIGKILL);
        next.finish().success();
        assert!(!is_alive(s.pid("a")) && !is_alive(s.pid("a-stray")) && !s.tmp("a").exists());
        wait_until("the keeper records the end", || {
            s.answer("history --json")["runs"].as_array().unwrap().len() == 2
        });
        let report = s.report();
        assert_eq!(
            (&report["outcome"], &report["ran"], &report["exit_code"]),
            (&"stopped".into(), &true.into(), &137.into())
        );
    }
}

#[test]
fn a_killed_wrappers_suite_is_interrupted_with_nobody_waiting() {
    for s in Sandbox::both() {
        let holder = s.holder("a", "--grace 1h", "catch");
        holder.signal(SIGKILL);
        s.await_log("SIGINT a");
    }
}

#[test]
fn with_the_keeper_killed_the_lock_waits_for_the_command() {
    for (s, kills_wrapper) in Sandbox::both()
        .map(|s| (s, true))
        .chain(Sandbox::both().map(|s| (s, false)))
    {
        let mut holder = s.holder("a", "--private-tmp --grace 1h", "catch");
        let keeper = parent_of(s.pid("a"));
        if kills_wrapper {
            kill(keeper, SIGSTOP);
            holder.signal(SIGKILL);
        }
        kill(keeper, SIGKILL);
        if IS_LINUX || !kills_wrapper {
            s.await_log("SIGTERM a");
        }
        let mut next = s.waiter("b", "", "");
        s.let_go("a");
        next.finish().success();
        assert_eq!(
            holder.finish().get_output().status.code(),
            (!kills_wrapper).then_some(STOPPED)
        );
        assert_eq!((s.tmp("a").exists(), s.remains()), (false, vec![]));
    }
}

#[test]
fn leftovers_are_named_and_gone_before_the_lock_passes_on() {
    for s in Sandbox::both() {
        for kind in ["plain", "group", "deaf"] {
            let run = s
                .suite(kind, "--grace 0.2", &format!("stray={kind} exit=4"))
                .assert()
                .code(4);
            let stray = s.pid(&format!("{kind}-stray"));
            run.stderr(contains(stray.to_string()).and(contains("--leftovers keep")));
            assert!(!is_alive(stray));
        }
    }
}

#[test]
fn a_leftover_that_ends_by_itself_does_so_in_silence() {
    let s = Sandbox::new();
    s.shell("runlock -- sh -c '(while kill -0 $$ 2>/dev/null; do :; done; echo flushed) &' | cat")
        .assert()
        .stdout("flushed\n")
        .stderr("");
}

#[test]
fn daemons_live_on_without_the_lock_unless_all_are_to_stop() {
    for s in Sandbox::both() {
        s.suite("a", "", "stray=daemon")
            .assert()
            .success()
            .stderr("");
        s.suite("b", "--leftovers all --grace 0.1", "stray=daemon")
            .assert()
            .success();
        s.suite("c", "--leftovers keep", "stray=plain")
            .assert()
            .success()
            .stderr("");
        assert_eq!(
            ["a-stray", "b-stray", "c-stray"].map(|name| is_alive(s.pid(name))),
            [true, false, true]
        );
        assert!(s.is_free(""));
    }
}

#[test]
fn a_killed_run_keeps_no_leftovers_and_names_its_daemons() {
    let s = Sandbox::new();
    for (name, survives) in [("daemon", true), ("plain", false)] {
        let mut holder = s.holder(
            name,
            "--leftovers keep --grace 0.1",
            &format!("stray={name}"),
        );
        kill(s.pid(name), SIGKILL);
        holder.dies_by(SIGKILL);
        assert_eq!(is_alive(s.pid(&format!("{name}-stray"))), survives);
        assert_eq!(holder.stderr().contains("--leftovers all"), survives);
    }
}

#[test]
fn the_callers_other_children_are_never_signalled() {
    let s = Sandbox::new();
    let neighbour = s.stand_in("neighbour", "hold alone=other");
    let suite = s.stand_in("a", "hold");
    let mut run = s
        .shell(&format!(
            "{neighbour} & exec runlock --leftovers all -- {suite}"
        ))
        .until_up("a");
    s.await_start("neighbour");
    s.run(&format!("stop {}", s.run_id("a"))).success();
    run.finish().code(STOPPED);
    assert!(is_alive(s.pid("neighbour")));
}

#[test]
fn a_stop_is_interrupt_then_terminate_then_kill() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "--grace 3", "catch");
    s.run(&format!("stop {}", s.run_id("a"))).success();
    holder.finish().code(STOPPED);
    assert_eq!(s.log(), ["start a", "SIGINT a", "SIGTERM a"]);
}

#[test]
fn a_stop_terminates_at_once_where_interrupt_is_ignored_and_kills_at_once_without_grace() {
    let s = Sandbox::new();
    s.runlock("--time-limit 0.1 --grace 1h -- sleep 1000")
        .ignoring(SIGINT)
        .assert()
        .code(STOPPED);
    let mut holder = s.holder("a", "--grace 0", "catch");
    s.run(&format!("stop {}", s.run_id("a"))).success();
    holder.finish().code(STOPPED);
    assert_eq!(s.log(), ["start a"]);
}

#[test]
fn the_time_limit_stops_a_run_but_does_not_count_the_wait() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let mut limited = s
        .runlock("--time-limit 0.2 --report report -- sleep 1000")
        .until_waiting();
    s.run("-w 0.3 -- true").code(BUSY);
    s.let_go("a");
    limited
        .finish()
        .code(STOPPED)
        .stderr(contains("time limit"));
    let report = s.report();
    assert!(
        report["waited_s"].as_f64().unwrap() >= 0.3 && report["ran_s"].as_f64().unwrap() >= 0.2,
        "{report}"
    );
}

#[test]
fn a_run_and_a_waiter_end_with_the_process_that_they_are_tied_to() {
    for s in Sandbox::both() {
        let owner = s.shell("exec sleep 1000").start();
        let tied = format!("--pid {}", owner.pid());
        let mut holder = s.holder("a", &tied, "");
        let mut waiter = s.waiter("b", &tied, "");
        owner.signal(SIGKILL);
        holder.finish().code(STOPPED);
        waiter.finish().code(BUSY).stderr(contains("--pid"));
        assert_eq!(s.order(), ["a"]);
    }
}

#[test]
fn a_holder_keeps_its_files_fresh() {
    let s = Sandbox::on("mkdir");
    let _holder = s.holder("a", "--lock-file suite", "");
    let files = [
        format!("locks/held/{}", s.run_id("a")),
        "suite.d".into(),
        "suite.d/pid".into(),
    ]
    .map(|name| File::open(s.path(name)).unwrap());
    for file in &files {
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let is_fresh =
        |file: &File| file.metadata().unwrap().modified().unwrap() > SystemTime::UNIX_EPOCH;
    wait_until("the files are touched", || files.iter().all(is_fresh));
}

/// Kills the wrappers and keepers that are above a stand-in, up to `outermost`, as `pkill -9 runlock` would.
fn kill_runlock_above(command: Pid, outermost: &mut Running) {
    let next = |&pid: &Pid| (pid != outermost.pid()).then(|| parent_of(pid));
    let chain: Vec<Pid> = std::iter::successors(Some(parent_of(command)), next).collect();
    for signal in [SIGSTOP, SIGKILL] {
        // The innermost goes first, because an orphaned process that is stopped may be resumed.
        for &pid in &chain {
            kill(pid, signal);
        }
    }
    outermost.dies_by(SIGKILL);
}

#[test]
fn the_leftovers_of_a_killed_nested_call_or_script_are_ended_by_whoever_waits_for_the_outer_run() {
    for inner in ["-- runlock", "-- runlock --name inner", "--use db"] {
        for s in Sandbox::both() {
            s.repository(".", None);
            let command = s.stand_in("a", "hold catch stray=plain");
            let setup = format!("[ -e a.facts ] || exec {command}");
            s.write(
                ".runlock.toml",
                format!("grace = 1\nuse = []\n[resources.db]\nsetup = {setup:?}"),
            );
            let mut outer = s.runlock(&format!("{inner} -- {command}")).until_up("a");
            kill_runlock_above(s.pid("a"), &mut outer);
            let mut next = s.waiter("b", "", "");
            s.let_go("a");
            next.finish().success();
            assert!(!is_alive(s.pid("a-stray")), "{inner}");
        }
    }
}
