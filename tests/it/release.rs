//! Each released binary and this one share a lock folder. `TEST_RELEASED` names builds of the releases.

use crate::support::*;

/// Each backend, with the released binary first and then second.
fn pairs() -> Vec<(Sandbox, String, String)> {
    let orders = releases()
        .into_iter()
        .flat_map(|old| [(old.clone(), RUNLOCK.to_owned()), (RUNLOCK.to_owned(), old)]);
    let on_both = |(first, second): (String, String)| {
        Sandbox::both().map(move |s| (s, first.clone(), second.clone()))
    };
    orders.flat_map(on_both).collect()
}

fn call<'a>(s: &'a Sandbox, binary: &str, words: &str) -> Call<'a> {
    Call::new(s, binary).args(shlex::split(words).unwrap())
}

#[test]
fn they_take_turns_in_order() {
    for (s, first, second) in pairs() {
        s.repository(".", Some("git@example.com:team/app.git"));
        let suite =
            |binary, name, steps| call(&s, binary, &format!("-- {}", s.stand_in(name, steps)));
        let mut runs = vec![suite(&first, "a", "hold").until_up("a")];
        for (binary, name) in [(&second, "b"), (&first, "c"), (&second, "d")] {
            runs.push(suite(binary, name, "").until_waiting());
        }
        s.let_go("a");
        for run in &mut runs {
            run.finish().success();
        }
        assert_eq!(s.order(), ["a", "b", "c", "d"]);
        assert_eq!(s.remains(), [""; 0]);
    }
}

#[test]
fn one_nests_in_the_other_with_or_without_the_variable() {
    for (s, first, second) in pairs() {
        for between in ["", "env -u RUNLOCK_RUN"] {
            call(
                &s,
                &first,
                &format!("-- {between} {second} -n -- sh -c 'exit 7'"),
            )
            .assert()
            .code(7)
            .stderr("");
        }
    }
}

#[test]
fn one_takes_over_from_the_other() {
    for (s, first, second) in pairs() {
        let mut holder = call(&s, &first, &format!("-- {}", s.stand_in("a", "hold"))).until_up("a");
        let mut waiter = call(&s, &second, &format!("-- {}", s.stand_in("b", ""))).until_waiting();
        holder.kill_with_keeper(parent_of(s.pid("a")));
        waiter.finish().success();
        assert_eq!(s.remains(), [""; 0]);
    }
}

#[test]
fn an_outer_stop_reaches_an_inner_suite_once() {
    for (s, first, second) in pairs() {
        let words = format!(
            "--grace 1h -- {second} -- {}",
            s.stand_in("a", "hold catch")
        );
        let mut outer = call(&s, &first, &words).until_up("a");
        let _stop = s.runlock(&format!("stop {}", s.holder_id())).start();
        s.await_log("SIGINT a");
        // The inner wrapper passes signals on in order, so a second SIGINT would be logged before this.
        kill(parent_of(parent_of(s.pid("a"))), SIGUSR2);
        s.await_log("SIGUSR2 a");
        s.let_go("a");
        outer.finish().code(STOPPED);
        assert_eq!(s.log(), ["start a", "SIGINT a", "SIGUSR2 a", "end a"]);
    }
}

#[test]
fn stop_ends_a_waiter_of_the_release() {
    for old in releases() {
        let s = Sandbox::new();
        let _holder = s.holder("a", "", "");
        let mut waiter = call(&s, &old, "-- true").until_waiting();
        s.run(&format!("stop {}", s.status()["waiters"][0]["id"]))
            .success();
        waiter.finish().code(BUSY);
    }
}

#[test]
fn leases_and_history_are_read_by_both() {
    for (s, first, second) in pairs() {
        call(&s, &first, "--name past -- sh -c 'exit 3'")
            .assert()
            .code(3);
        call(&s, &first, "acquire --holder job --name db")
            .assert()
            .success();
        let runs = json(
            &call(&s, &second, "history --json")
                .assert()
                .get_output()
                .stdout,
        )["runs"]
            .take();
        assert!(
            runs[0]["lock"] == "past" && runs[0]["exit_code"] == 3 && runs[1].is_null(),
            "{runs}"
        );
        for (binary, words, code) in [
            (&second, "-n --name db -- true", BUSY),
            (&second, "renew --holder job --ttl 1ms", 0),
            (&first, "--name unrelated -- sleep 0.01", 0),
            (&second, "renew --holder job", 0),
            (&first, "-n --name db -- true", BUSY),
            (&first, "-n --name db --holder job -- true", 0),
            (&second, "release --holder job", 0),
            (&first, "-n --name db -- true", 0),
        ] {
            call(&s, binary, words)
                .assert()
                .append_context("words", words)
                .code(code);
        }
    }
}

#[test]
fn they_agree_on_the_project_of_an_origin_with_a_port() {
    for (s, first, second) in pairs() {
        s.repository(".", Some("ssh://git@example.com:2222/team/app.git"));
        let _holder = call(&s, &first, &format!("-- {}", s.stand_in("a", "hold"))).until_up("a");
        call(&s, &second, "-n -- true").assert().code(BUSY);
        assert_eq!(
            s.answer("status --json")["locks"].as_array().unwrap().len(),
            1
        );
    }
}

#[test]
fn the_release_reads_a_run_that_needs_capacity_and_agrees_on_the_order_of_priorities() {
    for old in releases() {
        let s = Sandbox::new();
        let _holder = s.holder("a", "--memory 1M --idle-limit 1h", "");
        let mut normal =
            call(&s, &old, &format!("-- {}", s.stand_in("normal", ""))).until_waiting();
        let mut low = s.waiter("low", "--priority low", "");
        let _high = s.waiter("high", "--priority high", "");
        call(&s, &old, "status")
            .assert()
            .success()
            .stdout(contains("unknown").not().and(contains("waiting 3")));
        s.let_go("a");
        normal.finish().success();
        low.finish().success();
        assert_eq!(s.order(), ["a", "high", "normal", "low"]);
    }
}

/// Two worktrees whose schemas differ, and which share one slot.
fn share_a_slot(s: &Sandbox) {
    s.repository("one", None);
    s.worktree("one", "two");
    for name in ["one", "two"] {
        s.database(name, name, 1);
    }
}

fn suite_in<'a>(s: &'a Sandbox, binary: &str, worktree: &str, steps: &str) -> Call<'a> {
    let suite = s.stand_in("suite", &format!("alone=db% expect={worktree} {steps}"));
    call(s, binary, &format!("-- {suite}")).dir(worktree)
}

#[test]
fn a_slot_that_one_has_used_is_set_up_again_by_the_other() {
    for (s, first, second) in pairs() {
        share_a_slot(&s);
        let setups = || s.order().iter().filter(|name| *name == "setup").count();
        for (binary, worktree, total) in [
            (&first, "one", 1),
            (&first, "one", 1),
            (&second, "one", 2),
            (&first, "one", 3),
            (&second, "two", 4),
            (&first, "one", 5),
        ] {
            suite_in(&s, binary, worktree, "").assert().success();
            assert_eq!(setups(), total, "{binary} in {worktree}");
        }
    }
}

#[test]
fn one_waits_for_the_others_slot_and_runs_the_after_that_it_missed() {
    for (s, first, second) in pairs() {
        share_a_slot(&s);
        let mut holder = suite_in(&s, &first, "one", "hold").until_up("suite");
        let mut waiter = suite_in(&s, &second, "two", "").until_waiting();
        holder.kill_with_keeper(parent_of(s.pid("suite")));
        waiter.finish().success();
        assert_eq!(
            s.order().join(" "),
            "setup before suite after setup before suite after"
        );
    }
}
