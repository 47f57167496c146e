//! One suite at a time, and a wait that says what it waits for.

use crate::support::*;

#[test]
fn suites_never_overlap_and_leave_nothing_behind() {
    for s in Sandbox::both() {
        let mut runs: Vec<_> = (0..10)
            .map(|n| s.suite(&format!("s{n}"), "", "work=10").start())
            .collect();
        for run in &mut runs {
            run.finish().success();
        }
        assert_eq!((s.order().len(), s.remains()), (10, vec![]));
    }
}

#[test]
fn the_two_backends_exclude_each_other() {
    let s = Sandbox::new();
    for (first, second) in [("flock", "mkdir"), ("mkdir", "flock")] {
        let mut holder = s.holder(first, &format!("--backend {first}"), "");
        assert!(!s.is_free(&format!("--backend {second}")));
        s.let_go(first);
        holder.finish().success();
    }
}

#[test]
fn a_waiter_names_the_holder_and_how_long_that_usually_takes() {
    let s = Sandbox::new();
    s.let_go("a");
    s.suite("a", "--name db", "hold").assert().success();
    std::fs::remove_file(s.path("a.facts")).unwrap();
    let holder = s.holder("a", "--name db", "");
    let _first = s.waiter("b", "--name db", "");
    let second = s.waiter("c", "--name db", "");
    let said = second.stderr();
    assert!(said.starts_with("runlock: waiting for db: held "), "{said}");
    assert!(
        said.contains(&format!(
            "by run {} (pid {}) in {}: ",
            s.run_id("a"),
            holder.pid(),
            s.path(".").display()
        )),
        "{said}"
    );
    assert!(
        said.contains("\nrunlock: 1 ahead of you; that command usually takes "),
        "{said}"
    );
}

#[test]
fn a_brief_wait_is_not_announced() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    s.run("-w 100ms -- true")
        .code(BUSY)
        .stderr(contains("waiting for").not().and(contains(s.run_id("a"))));
}

#[test]
#[ignore = "waits 30 s for the second line"]
fn a_long_wait_gives_the_holders_command_once() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let waiter = s.waiter("b", "", "");
    std::thread::sleep(std::time::Duration::from_secs(29));
    wait_until("the second line", || {
        waiter.stderr().contains("still waiting for")
    });
    let said = waiter.stderr();
    let (first, second) = said.split_once("still waiting for").unwrap();
    let before_command = format!("in {}: ", s.path(".").display());
    assert!(first.contains(&before_command), "{said}");
    assert!(
        second.contains(&s.run_id("a")) && !second.contains(&before_command),
        "{said}"
    );
}

#[test]
fn only_a_folder_in_my_home_is_shortened() {
    let s = Sandbox::new();
    s.write("home/app/file", "");
    let _holder = s.suite("a", "", "hold").dir("home/app").until_up("a");
    let whole = s.path("home/app").display().to_string();
    for (home, shown) in [
        ("home", "~/app"),
        ("home/app", "~"),
        ("home/ap", &whole),
        ("/", &whole),
    ] {
        let refused = s.runlock("-n -- true").env("HOME", s.path(home)).assert();
        refused
            .code(BUSY)
            .stderr(contains(format!(" in {shown}: ")));
    }
}

#[test]
fn giving_up_is_75_and_runs_nothing() {
    for s in Sandbox::both() {
        let _holder = s.holder("a", "", "");
        for options in [
            "-n",
            "--nb",
            "--nonblock",
            "--nonblocking",
            "-w0",
            "--timeout 20ms",
            "-n -w 0",
        ] {
            s.suite("b", options, "")
                .assert()
                .code(BUSY)
                .stdout("")
                .stderr(contains("gave up on default").and(contains("not run")));
        }
        s.run("-n -E 3 -- true").code(3);
        s.run("-qn -- true")
            .code(BUSY)
            .stderr(contains("held").not());
        s.runlock("-- true")
            .env("RUNLOCK_WAIT", " 10MS\r")
            .assert()
            .code(BUSY);
        s.runlock("-n -- true")
            .env("RUNLOCK_WAIT", "1h")
            .assert()
            .code(BUSY);
        assert_eq!(s.order(), ["a"]);
    }
}

#[test]
fn of_several_that_will_not_wait_as_many_win_as_there_is_room_for() {
    for s in Sandbox::both() {
        for (round, seats) in [1, 2, 1, 2].into_iter().enumerate() {
            let names: Vec<String> = (0..4).map(|n| format!("r{round}-{n}")).collect();
            let start = |name: &String| {
                s.suite(name, &format!("-n --slots {seats}"), "hold alone=#")
                    .start()
            };
            let mut runs: Vec<Running> = names.iter().map(start).collect();
            wait_until("each runs or gives up", || {
                runs.iter_mut()
                    .zip(&names)
                    .all(|(run, name)| run.has_ended() || s.has_started(name))
            });
            assert_eq!(
                names.iter().filter(|name| s.has_started(name)).count(),
                seats
            );
            for name in &names {
                s.let_go(name);
            }
            for run in &mut runs {
                run.finish().code(predicate::in_iter([0, BUSY]));
            }
        }
    }
}

#[test]
fn a_suspended_holder_keeps_the_lock_and_is_called_so() {
    for s in Sandbox::both() {
        let holder = s.holder("a", "", "");
        let mut waiter = s.waiter("b", "", "");
        holder.signal_group(SIGSTOP);
        waiter.await_stderr(&format!("(pid {}) is suspended", holder.pid()));
        assert_eq!(s.status()["holders"][0]["state"], "suspended");
        holder.signal_group(SIGCONT);
        s.let_go("a");
        waiter.finish().success();
    }
}

#[test]
fn the_backends_lock_keeps_others_out_when_the_record_is_removed() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "--report report", "exit=3");
        std::fs::remove_file(s.path(format!("locks/held/{}", s.run_id("a")))).unwrap();
        let mut waiter = s.waiter("b", "", "");
        s.let_go("a");
        holder.finish().code(3).stderr(contains("lost the lock"));
        waiter.finish().success();
        assert_eq!(s.report()["lock_lost"], true);
    }
}

#[test]
fn the_record_keeps_others_out_when_the_backends_lock_is_removed() {
    for s in Sandbox::both() {
        let _holder = s.holder("a", "", "");
        std::fs::remove_dir_all(s.path("locks/locks")).unwrap();
        assert!(!s.is_free(""));
    }
}
