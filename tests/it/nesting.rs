//! A call inside a run does not wait for that run.

use crate::support::*;

/// A line of shell that runs `then` once the test lets `name` go.
fn gated(s: &Sandbox, name: &str, then: &str) -> String {
    shlex::try_quote(&format!(
        "{}; {then}",
        s.stand_in(name, &format!("hold alone={name}"))
    ))
    .unwrap()
    .into_owned()
}

#[test]
fn calls_nest_to_any_depth_through_other_locks_and_a_scrubbed_environment() {
    for s in Sandbox::both() {
        let inner = format!(
            "{RUNLOCK} -n --dir {} --backend {}",
            s.path("locks").display(),
            s.backend
        );
        s.run(&format!(
            "-- runlock -n --name other -- runlock -n -- env -i {inner} -- /bin/sh -c 'exit 7'"
        ))
        .code(7)
        .stderr("");
    }
}

#[test]
fn siblings_take_turns_and_outsiders_wait_for_them_all() {
    for s in Sandbox::both() {
        let siblings: String = ["x", "y", "z"]
            .map(|name| format!("runlock -- {} & ", s.stand_in(name, "hold")))
            .concat();
        let mut outer = s.runlock("-- sh -c").args([siblings + "wait"]).start();
        wait_until("two wait for the third", || {
            s.status()["waiters"]
                .as_array()
                .is_some_and(|waiters| waiters.len() == 2)
        });
        let mut outsider = s.waiter("outsider", "", "");
        for name in ["x", "y", "z"] {
            s.let_go(name);
        }
        outer.finish().success();
        outsider.finish().success();
        assert_eq!(s.order()[3..], ["outsider"]);
    }
}

#[test]
fn only_a_live_run_of_the_same_lock_lends_it() {
    let s = Sandbox::new();
    s.suite("ended", "", "").assert().success();
    let _holders = [
        s.holder("other", "--name other", "alone=other"),
        s.holder("a", "", ""),
    ];
    for value in [&s.run_id("ended"), &s.run_id("other"), "../held", ""] {
        s.runlock("-n -- true")
            .env("RUNLOCK_RUN", value)
            .assert()
            .code(BUSY);
    }
    s.runlock("-n -- true")
        .env("RUNLOCK_RUN", s.run_id("a"))
        .assert()
        .success();
}

#[test]
fn a_nested_call_passes_outsiders_that_only_wait() {
    for s in Sandbox::both() {
        let mut outer = s
            .runlock(&format!(
                "--name db -- sh -c {}",
                gated(&s, "a", "runlock -n --name gpu -- true")
            ))
            .until_up("a");
        let mut outsider = s.waiter("b", "--name db --name gpu", "");
        s.let_go("a");
        outer.finish().success();
        outsider.finish().success();
    }
}

#[test]
fn a_cycle_is_named_and_only_the_call_that_closes_it_fails() {
    for s in Sandbox::both() {
        let wanting = |mine, other| {
            s.runlock(&format!(
                "--name {mine} -- sh -c {}",
                gated(&s, mine, &format!("runlock --name {other} -- true"))
            ))
            .until_up(mine)
        };
        let [mut first, mut second, mut third] =
            [wanting("a", "b"), wanting("b", "c"), wanting("c", "a")];
        for (name, run) in [("a", &mut first), ("b", &mut second)] {
            s.let_go(name);
            run.await_stderr("waiting for");
        }
        s.let_go("c");
        third
            .finish()
            .code(FAILURE)
            .stderr(contains("deadlock").and(contains(format!("pid {}", first.pid()))));
        first.finish().success();
        second.finish().success();
    }
}

#[test]
fn a_nested_call_keeps_the_slot_and_cannot_be_exclusive_inside_shared() {
    for s in Sandbox::both() {
        let _holder = s.holder("a", "--slots 3", "alone=#");
        s.run("--slots 3 -- env -u RUNLOCK_SLOT runlock -n -- runlock -n --slots 9 -- printenv RUNLOCK_SLOT")
            .success()
            .stdout("1\n");
        s.run("-s --name r -- runlock -s --name r -- true")
            .success();
        s.run("-s --name r -- runlock --name r -- true")
            .code(FAILURE)
            .stderr(contains("inside the shared run"));
    }
}

#[test]
fn a_detached_call_keeps_the_outer_lock_but_not_the_caller() {
    for s in Sandbox::both() {
        // By its variable alone, as a call from a daemon or a container would be.
        let (mut output, writer) = std::io::pipe().unwrap();
        let mut outer = s
            .suite("outer", "--lock-file file", "hold alone=outer")
            .stdout(writer)
            .until_up("outer");
        let mut inner = s
            .suite("inner", "--name other", "hold")
            .env("RUNLOCK_RUN", s.run_id("outer"))
            .until_up("inner");
        s.let_go("outer");
        outer.finish().success();
        std::io::copy(&mut output, &mut std::io::sink()).unwrap();
        assert!(!s.is_free("--lock-file file") && !s.is_free("--lock-file file --dir elsewhere"));
        s.runlock("-n --lock-file file -- true")
            .env("RUNLOCK_RUN", s.run_id("outer"))
            .assert()
            .code(BUSY);
        s.let_go("inner");
        inner.finish().success();
        s.run("--lock-file file -- true").success();
    }
}

#[test]
fn a_stop_interrupts_a_nested_suite_once() {
    let s = Sandbox::new();
    let mut outer = s
        .suite("a", "--grace 1h -- runlock", "hold catch")
        .until_up("a");
    let _stop = s.runlock(&format!("stop {}", s.holder_id())).start();
    s.await_log("SIGINT a");
    // The inner wrapper passes signals on in order, so a second SIGINT would be logged before this.
    kill(parent_of(parent_of(s.pid("a"))), SIGUSR2);
    s.await_log("SIGUSR2 a");
    s.let_go("a");
    outer.finish().code(STOPPED);
    assert_eq!(s.log(), ["start a", "SIGINT a", "SIGUSR2 a", "end a"]);
}

#[test]
fn a_stop_reaches_a_nested_call_that_waits() {
    let s = Sandbox::new();
    let _other = s.holder("a", "--name other", "");
    let mut outer = s.waiter(
        "b",
        "--name outer --grace 1h -- sh -c 'trap : INT; \"$@\"' - runlock --name other",
        "",
    );
    let id = s.answer("status --json --name outer")["locks"][0]["holders"][0]["id"].take();
    let _stop = s.runlock(&format!("stop {}", id.as_str().unwrap())).start();
    outer.finish().code(STOPPED);
}

#[test]
fn a_second_pool_of_slots_neither_hides_nor_borrows_the_first_ones_number() {
    let s = Sandbox::new();
    let _holders = ["a", "b"].map(|name| s.holder(name, "--name test-db --slots 3", "alone=#"));
    s.run("--name test-db --slots 3 -- runlock --name gpu --slots 2 -- printenv RUNLOCK_SLOT_TEST_DB RUNLOCK_SLOT_GPU RUNLOCK_SLOT")
        .success()
        .stdout("2\n0\n0\n");
}

#[test]
fn status_shows_a_nested_call_under_its_outer_run() {
    let s = Sandbox::new();
    let _outer = s.holder("a", "--name z -- runlock --name inner", "");
    let locks = s.answer("status --json")["locks"].take();
    assert_eq!(
        locks[0]["holders"][0]["inside"],
        locks[1]["holders"][0]["id"]
    );
    s.run("status").stdout(predicate::function(|table: &str| {
        table.lines().nth(2).unwrap().starts_with("> inner")
    }));
}

#[test]
fn a_call_that_waits_for_its_sibling_expects_that_sibling_to_take_its_usual_time() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", "use = ['db']\n[resources.db]\nslots = 4");
    let sibling = s.stand_in("a", "hold");
    s.let_go("a");
    s.run(&format!("-- {sibling}")).success();
    std::fs::remove_file(s.path("a.facts")).unwrap();
    let history = format!("locks/history/{}", nix::unistd::geteuid());
    let row = s.read(&history);
    let (start, rest) = row.split_once("\"ran_s\":").unwrap();
    let (_, end) = rest.split_once(',').unwrap();
    s.write(&history, format!("{start}\"ran_s\":36000.0,{end}"));

    let both = format!(
        "runlock -- {sibling} & until [ -e a.facts ]; do sleep 0.05; done; runlock -- true; wait"
    );
    let mut outer = s.runlock("-- sh -c").args([both]).until_waiting();
    s.let_go("a");
    let hours = contains("come in about 10h").or(contains("come in about 9h"));
    outer.finish().success().stderr(hours);
}
