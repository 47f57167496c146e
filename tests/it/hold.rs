//! `runlock hold`: the lock for a script that is running already.

use crate::support::*;

/// Returns once the script runs the suite `name` under its hold.
fn script(s: &Sandbox, name: &str, options: &str, then: &str) -> Running {
    s.holding(
        name,
        options,
        &format!(
            "echo $hold >{name}.hold; {}; {then}",
            s.stand_in(name, "hold")
        ),
    )
    .until_up(name)
}

fn hold_process(s: &Sandbox, name: &str) -> Pid {
    Pid::from_raw(s.read(format!("{name}.hold")).trim().parse().unwrap())
}

#[test]
fn it_holds_for_its_parent_until_a_line_whose_number_goes_into_the_history() {
    for s in Sandbox::both() {
        let mut parent = script(
            &s,
            "a",
            "--slots 1",
            "env -u RUNLOCK_RUN runlock -n -- true && echo 7 >&3; wait $hold",
        );
        let held = s.status()["holders"][0].take();
        assert!(
            held["pid"] == parent.pid().as_raw() && held["command"][0] == "sh",
            "{held}"
        );
        assert_eq!(
            json(s.read("a.grant").as_bytes()),
            serde_json::json!({"id": held["id"], "slot": 0, "env": {"RUNLOCK_RUN": held["id"], "RUNLOCK_SLOT": "0", "RUNLOCK_SLOT_DEFAULT": "0"}})
        );
        let mut next = s.waiter("b", "", "");
        s.let_go("a");
        parent.finish().success().stderr("");
        next.finish().success();
        let row = s
            .history()
            .into_iter()
            .find(|row| row["id"] == held["id"])
            .unwrap();
        assert!(
            row["exit_code"] == 7 && row["peak_memory_bytes"].as_u64() > Some(0),
            "{row}"
        );
    }
}

#[test]
fn it_waits_and_gives_up_as_a_run_does() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    s.holding("b", "-n", "echo ran")
        .assert()
        .code(BUSY)
        .stdout("");
    s.run("hold --private-tmp").code(FAILURE);
    let mut waiter = s
        .holding(
            "c",
            "",
            &format!("{}; echo >&3; wait $hold", s.stand_in("c", "")),
        )
        .until_waiting();
    s.let_go("a");
    waiter.finish().success();
}

#[test]
fn what_a_killed_parent_started_is_ended_before_the_lock_passes_on() {
    for s in Sandbox::both() {
        let parent = script(&s, "a", "--grace 0.2", ":");
        let mut next = s.waiter("b", "", "");
        parent.signal(SIGKILL);
        next.finish().success();
        assert!(!is_alive(s.pid("a")));
    }
}

#[test]
fn closing_its_input_ends_only_what_was_started_with_the_variable() {
    let s = Sandbox::new();
    let marked = s.stand_in("a", "hold");
    let other = s.stand_in("other", "hold alone=other");
    let body = format!(
        "{marked} 3>&- & env -u RUNLOCK_RUN {other} 3>&- &
         until [ -e a.facts ] && [ -e other.facts ]; do :; done; exec 3>&-; wait $hold"
    );
    s.holding("a", "--grace 0.2", &body).assert().success();
    assert_eq!(
        ["a", "other"].map(|name| is_alive(s.pid(name))),
        [false, true]
    );
}

#[test]
fn the_lock_outlasts_any_signal_to_it_and_lasts_as_long_as_the_parent() {
    for s in Sandbox::both() {
        let mut parent = script(&s, "a", "", ":");
        let mut next = s.waiter("b", "", "");
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGKILL] {
            kill(hold_process(&s, "a"), signal);
            assert!(!s.is_free(""));
        }
        s.let_go("a");
        parent.finish().success();
        next.finish().success();
    }
}

#[test]
fn stop_and_the_limits_stop_the_parent() {
    let s = Sandbox::new();
    let mut parent = script(&s, "a", "", "sleep 1000");
    s.run(&format!("stop {}", s.run_id("a"))).success();
    parent.dies_by(SIGINT);
    // The shell blocks in a builtin, because it would not heed a signal that came just as it started a child.
    let mut limited = s
        .holding("b", "--time-limit 0.1", "read -r never <&3")
        .start();
    limited.dies_by(SIGINT);
    assert!(limited.stderr().contains("time limit"));
}

#[test]
fn a_parent_that_ignores_the_interrupt_is_terminated_at_once() {
    let s = Sandbox::new();
    s.holding("a", "--time-limit 0.1 --grace 1h", "sleep 1000")
        .ignoring(SIGINT)
        .start()
        .dies_by(SIGTERM);
}

#[test]
fn a_stopped_parent_that_lets_go_is_not_kept_waiting_and_its_worker_is_still_stopped() {
    let s = Sandbox::new();
    let worker = s.stand_in("a", "hold catch");
    let body = format!("trap 'echo 2 >&3; wait $hold; exit 7' INT; {worker} 3>&- & wait");
    let mut parent = s.holding("a", "--grace 1h", &body).until_up("a");
    let mut stop = s.runlock(&format!("stop {}", s.run_id("a"))).start();
    parent.finish().code(7);
    assert!(!s.is_free(""));
    s.let_go("a");
    stop.finish().success();
}

#[test]
fn a_parent_that_lets_go_keeps_its_children_and_what_it_starts_later_is_not_the_runs() {
    let s = Sandbox::new();
    let body = format!(
        "{} 3>&- & runlock -- {} 3>&- &
         until [ -e child.facts ] && [ -e nested.facts ]; do :; done; echo 0 >&3; wait $hold
         runlock -n -- true; echo $? >rival; exec {}",
        s.stand_in("child", "hold alone=child"),
        s.stand_in("nested", "hold"),
        s.stand_in("later", "hold alone=later"),
    );
    let _parent = s.holding("a", "--grace 0.2", &body).until_up("later");
    assert_eq!(s.read("rival"), format!("{BUSY}\n"));
    s.run(&format!("stop {}", s.run_id("child"))).success();
    assert_eq!(
        ["child", "later", "nested"].map(|name| is_alive(s.pid(name))),
        [true, true, false]
    );
}

#[test]
fn the_parent_is_nested_after_an_exec() {
    let s = Sandbox::new();
    s.shell("runlock hold --for $$ >/dev/null && exec runlock -n -- true")
        .assert()
        .success();
}

#[test]
fn a_fork_that_was_never_seen_is_a_leftover() {
    for s in Sandbox::both() {
        s.let_go("never");
        // The outer shell leads the group, so that only the fork itself can tell whose it is.
        let script = "runlock hold --for $$ --grace 0.2 >/dev/null; (read x <never.gate; read x <never.gate; :) & echo $! >fork";
        s.shell("sh -c \"$SCRIPT\"; :")
            .env("SCRIPT", script)
            .assert()
            .success();
        s.run("-- true").success();
        assert!(!is_alive(Pid::from_raw(
            s.read("fork").trim().parse().unwrap()
        )));
    }
}

#[test]
fn for_an_ancestor_it_leaves_no_child_and_no_pipe_open() {
    let s = Sandbox::new();
    let script = "both=$(sh -c 'runlock hold --for $PPID 7>&1; :' 2>&1); wait; echo \"$both\"; exec runlock status --json";
    let script = script.replace("$PPID", "'$$'");
    let mut script = s.shell(&script).start();
    let said = String::from_utf8(script.finish().success().get_output().stdout.clone()).unwrap();
    let [grant, status] = [0, 1].map(|line| json(said.lines().nth(line).unwrap().as_bytes()));
    let held = &status["locks"][0]["holders"][0];
    assert!(
        held["pid"] == script.pid().as_raw() && grant["env"]["RUNLOCK_RUN"] == held["id"],
        "{said}"
    );
}

#[test]
fn it_holds_for_no_process_but_an_ancestor() {
    let s = Sandbox::new();
    let stranger = s.shell("exec sleep 1000").start();
    s.run(&format!("hold --for {}", stranger.pid()))
        .code(FAILURE)
        .stderr(contains("not an ancestor"));
    s.shell("exec runlock hold --for $$").assert().code(FAILURE);
    s.run("hold --for 0").code(FAILURE);
    assert!(s.is_free(""));
}

#[test]
fn inside_a_run_it_is_nested_and_inside_a_shared_run_it_is_shared() {
    let s = Sandbox::new();
    for options in ["", "--shared"] {
        s.run(&format!("{options} -- sh -c 'echo | runlock hold -n'"))
            .success()
            .stdout(contains("\"id\""));
    }
}

#[test]
fn an_orphan_holds_nothing_for_the_process_that_has_adopted_it() {
    let s = Sandbox::new();
    let orphan = "while kill -0 $$ 2>/dev/null; do :; done; exec runlock hold";
    s.shell(&format!("({orphan}) >grant 2>said &"))
        .assert()
        .success();
    wait_until("it answers", || {
        (s.read("grant") + &s.read("said")).ends_with('\n')
    });
    assert!(s.read("said").contains("has ended") && s.read("grant").is_empty());
}

#[test]
fn it_takes_no_lock_if_nobody_can_read_the_grant() {
    let s = Sandbox::new();
    s.runlock("hold")
        .stdout(broken_pipe())
        .start()
        .dies_by(SIGPIPE);
}

#[test]
fn what_a_function_in_a_pipeline_starts_after_its_hold_is_the_runs() {
    let s = Sandbox::new();
    let body = format!(
        "runlock hold --for $$ --grace 0 >/dev/null && runlock -n -- true && {}",
        s.stand_in("a", "hold")
    );
    let script = s
        .shell(&format!("main() {{ {body}; true; }}; main | cat"))
        .until_up("a");
    script.signal(SIGKILL);
    s.suite("next", "", "").assert().success();
}

#[test]
fn what_is_started_during_a_second_hold_is_still_a_leftover_of_the_first() {
    let s = Sandbox::new();
    let server = format!(
        "sh -c '{} 3>&- &'; until [ -e a.facts ]; do sleep 0.01; done",
        s.stand_in("a", "hold")
    );
    s.write("job.sh", format!(
        "runlock hold --for $$ --grace 0 >/dev/null; mkfifo in out; runlock hold --name second <in >out &
         exec 3>in; read -r grant <out; {server}; echo 0 >&3; wait"
    ));
    s.shell("exec sh job.sh").start().finish().success();
    s.suite("next", "", "").assert().success();
}

/// Without a tag, as on macOS, a hold has to go by what a process looks like.
#[cfg(target_os = "linux")]
#[test]
fn a_second_start_of_the_same_command_is_no_leftover_of_the_first() {
    for limit in ["unlimited", "1000"] {
        let s = Sandbox::new();
        let script = format!(
            "runlock hold --for $$ --grace 0 >/dev/null 2>>said; if mkdir first; then {}; else touch second; fi",
            s.stand_in("a", "hold")
        );
        s.write("job.sh", script);
        let launcher = format!(
            "ulimit -x {limit}; start() {{ sh -c 'sh job.sh &'; }}; start; until [ -e a.facts ]; do sleep 0.01; done; start; {}",
            s.stand_in("launcher", "hold beside=other")
        );
        let _launcher = Call::new(&s, "bash").args(["-c", &launcher]).start();
        wait_until("the second waits", || {
            s.read("said").contains("waiting for")
        });
        s.let_go("a");
        wait_until("the second runs", || s.path("second").exists());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn where_no_tag_can_be_set_a_leftover_in_the_parents_own_group_is_ended() {
    let s = Sandbox::new();
    let server = format!(
        "env -i sh -c '{} &'; until [ -e a.facts ]; do sleep 0.01; done",
        s.stand_in("a", "hold")
    );
    let script = format!("ulimit -x 1000; runlock hold --for $$ --grace 0 >/dev/null; {server}");
    Call::new(&s, "bash")
        .args(["-c", &script])
        .start()
        .finish()
        .success();
    s.suite("next", "", "").assert().success();
}

#[test]
fn the_next_line_finds_a_hold_that_has_just_ended_in_the_history_with_its_status() {
    let s = Sandbox::new();
    // The hold's keeper is still busy with `after` when the script goes on.
    s.write(".runlock.toml", "[resources.db]\nafter = 'sleep 0.2'");
    let history = s
        .shell("sh -c 'runlock hold --for $$ >/dev/null; exit 3'; runlock history --json")
        .assert();
    let run = json(&history.get_output().stdout)["runs"][0].take();
    // Before Linux 6.15, a status is lost once the parent has collected it.
    assert!(
        run["exit_code"] == 3 || run["reason"] == "status unknown",
        "{run}"
    );
}

#[test]
fn status_says_when_a_runner_has_outlived_its_tests() {
    let s = Sandbox::new();
    let body = format!("echo '{{\"status\": 0}}' >&3; {}", s.stand_in("a", "hold"));
    let _runner = s.holding("a", "", &body).until_up("a");
    wait_until("it is said", || {
        s.run("status")
            .try_stdout(contains("holding, its tests have ended"))
            .is_ok()
    });
}

#[test]
fn it_works_for_a_parent_with_more_than_1024_open_files() {
    use nix::sys::resource::{Resource, getrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    if lacks("a limit of 2,048 open files", most >= 2048) || lacks_program("bash") {
        return;
    }
    let s = Sandbox::new();
    let script = r#"ulimit -Sn 2048; mkfifo orders; exec 3<>orders
        for fd in {4..1100}; do [ $fd = 255 ] || eval "exec $fd</dev/null"; done
        runlock hold <orders >grant & until [ -s grant ] || ! kill -0 $!; do sleep 0.05; done
        echo 7 >&3; wait $!"#;
    Call::new(&s, "bash")
        .args(["-c", script])
        .assert()
        .success()
        .stderr("");
    assert_eq!(s.history()[0]["exit_code"], 7);
}
