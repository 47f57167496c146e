//! The promises about a run's lifetime. Each is written once, and is put to every way in, on both backends.
//! docs/guarantees.md shows this table.

mod ways;

use serde_json::Value;

use self::ways::Way;
use crate::support::*;

/// Makes a module for each way in, with a test for each promise. Each test gets the attribute that follows its way.
macro_rules! table {
    ($($module:ident: $way:expr $(=> #[$attribute:meta])?),*; $promises:tt) => {
        $(mod $module { table!(@row $way, [$(#[$attribute])?], $promises); })*
    };
    (@row $way:expr, $attributes:tt, [$($promise:ident),* $(,)?]) => {
        use super::Way;
        $(table!(@test $way, $attributes, $promise);)*
    };
    (@test $way:expr, [$(#[$attribute:meta])?], $promise:ident) => {
        #[test]
        $(#[$attribute])?
        fn $promise() { super::$promise($way); }
    };
}

table!(
    prefix: Way::Prefix,
    hold: Way::Hold,
    hold_for: Way::HoldFor,
    pytest: Way::Pytest,
    vitest: Way::VITEST => #[ignore = "slow: starts vitest several times"],
    jest: Way::JEST => #[ignore = "slow: starts jest several times"]; [
    it_waits_its_turn_and_runs_nothing_without_the_lock,
    the_suite_sees_the_resources_database_or_does_not_run,
    a_run_has_one_true_row_in_the_history,
    leftovers_are_gone_before_the_lock_passes_on,
    a_leftover_is_known_whatever_its_environment,
    daemons_and_kept_leftovers_live_on,
    a_killed_runner_leaves_nothing_behind,
    the_lock_outlasts_the_teardown_after_ctrl_c,
    a_stop_is_one_interrupt_however_many_calls_are_stopped,
    a_time_limit_leaves_nothing_behind,
    a_call_inside_the_run_does_not_wait_for_it,
    an_older_process_is_neither_nested_nor_signalled,
    a_killed_keeper_lets_nobody_in_beside_the_suite,
]);

/// A stand-in that is the suite's process itself, and that its shell does not outlive.
fn suite(s: &Sandbox, name: &str, steps: &str) -> String {
    format!("exec {}", s.stand_in(name, steps))
}

/// The next run gets in, and its witness finds nothing of the last one.
fn assert_next_runs_alone(s: &Sandbox) {
    s.suite("next", "", "").assert().success();
}

/// A keeper writes the row after it has given the lock back.
fn await_row(s: &Sandbox, id: &str) -> Value {
    let rows = || -> Vec<Value> {
        s.history()
            .into_iter()
            .filter(|row| row["id"] == id)
            .collect()
    };
    wait_until("the run is in the history", || !rows().is_empty());
    let [row] = &rows()[..] else {
        panic!("{:?}", rows())
    };
    row.clone()
}

fn it_waits_its_turn_and_runs_nothing_without_the_lock(way: Way) {
    for s in way.projects("") {
        let _holder = s.holder("a", "", "");
        way.run(&s, &suite(&s, "refused", ""))
            .env("RUNLOCK_WAIT", "0")
            .assert()
            .code(BUSY);
        let mut waiter = way.run(&s, &suite(&s, "b", "")).until_waiting();
        s.let_go("a");
        waiter.finish().success();
        assert_eq!(s.order(), ["a", "b"]);
        assert!(s.is_free(""));
    }
}

fn the_suite_sees_the_resources_database_or_does_not_run(way: Way) {
    let resource = "[resources.db]\nslots = 2\nenv = { DB = 'shop_{slot}' }";
    for (top, seen) in [
        ("use = ['db']", "shop_0\n"),
        ("", "shop_0\n"),
        ("slots = 2", ""),
    ] {
        for s in way.projects(&format!("{top}\n{resource}")) {
            let run = way
                .run(&s, "echo $DB >seen")
                .env("DB", "the developer's")
                .assert();
            run.code(if seen.is_empty() { FAILURE } else { 0 });
            assert_eq!(s.read("seen"), seen, "{top}");
        }
    }
}

fn a_run_has_one_true_row_in_the_history(way: Way) {
    for s in way.projects("") {
        way.run(&s, &suite(&s, "a", "exit=1")).assert().code(1);
        let row = await_row(&s, &s.run_id("a"));
        assert!(row["inside"].is_null() && row["ran"] == true, "{row}");
        assert!(
            !way.knows_status() || (row["outcome"] == "exited" && row["exit_code"] == 1),
            "{row}"
        );
    }
}

fn leftovers_are_gone_before_the_lock_passes_on(way: Way) {
    for s in way.projects("grace = 0.2") {
        way.run(&s, &suite(&s, "a", "stray=deaf"))
            .assert()
            .success();
        assert_next_runs_alone(&s);
        assert!(!is_alive(s.pid("a-stray")));
    }
}

fn a_leftover_is_known_whatever_its_environment(way: Way) {
    for s in way.projects("grace = 0.2") {
        let stand_in = s.stand_in("a", "stray=plain");
        way.run(&s, &format!("exec env -i {stand_in}"))
            .assert()
            .success();
        assert_next_runs_alone(&s);
    }
}

fn daemons_and_kept_leftovers_live_on(way: Way) {
    for (settings, kind) in [("", "orphan"), ("leftovers = 'keep'", "plain")] {
        if kind == "plain" && !way.knows_status() && way == Way::Hold {
            // Without a line or a status, the run counts as cut short.
            continue;
        }
        for s in way.projects(settings) {
            way.run(&s, &suite(&s, "a", &format!("stray={kind}")))
                .assert()
                .success();
            s.run("-- true").success();
            assert!(is_alive(s.pid("a-stray")), "{kind}");
        }
    }
}

fn a_killed_runner_leaves_nothing_behind(way: Way) {
    for s in way.projects("grace = 0.2") {
        let runner = way
            .run(&s, &suite(&s, "a", "hold catch stray=group"))
            .until_up("a");
        runner.signal(SIGKILL);
        assert_next_runs_alone(&s);
        assert!(!is_alive(s.pid("a")) && !is_alive(s.pid("a-stray")));
        let row = await_row(&s, &s.run_id("a"));
        assert!(!way.knows_status() || row["outcome"] != "exited", "{row}");
    }
}

fn the_lock_outlasts_the_teardown_after_ctrl_c(way: Way) {
    for s in way.projects("grace = '1h'") {
        let runner = way.run(&s, &suite(&s, "a", "hold catch")).until_up("a");
        runner.signal_group(SIGINT);
        s.await_log("SIGINT a");
        let mut next = s.waiter("b", "", "");
        s.let_go("a");
        next.finish().success();
        assert!(s.log().contains(&"end a".to_owned()));
    }
}

fn a_stop_is_one_interrupt_however_many_calls_are_stopped(way: Way) {
    for is_outer_first in [true, false] {
        for s in way.projects("grace = '1h'") {
            let stand_in = s.stand_in("a", "hold catch");
            let line = format!("echo $RUNLOCK_RUN >outer; exec runlock --grace 1h -- {stand_in}");
            let _runner = way.run(&s, &line).until_up("a");
            let mut ids = [s.read("outer").trim().to_owned(), s.run_id("a")];
            if !is_outer_first {
                ids.reverse();
            }
            let _first = s.runlock(&format!("stop {}", ids[0])).start();
            s.await_log("SIGINT a");
            let _second = s.runlock(&format!("stop {}", ids[1])).start();
            await_stop_heard(&s, &ids[1]);
            // Signals are logged in the order of their numbers, so a second SIGINT would come before this.
            kill(s.pid("a"), SIGUSR2);
            s.await_log("SIGUSR2 a");
            s.let_go("a");
            assert_next_runs_alone(&s);
            assert_eq!(
                s.log().iter().filter(|line| *line == "SIGINT a").count(),
                1,
                "{:?}",
                s.log()
            );
        }
    }
}

/// A keeper takes each request to stop, and acts on it before it takes the next.
fn await_stop_heard(s: &Sandbox, id: &str) {
    let request = format!("locks/marks/stop.{id}");
    for _ in 0..2 {
        s.write(&request, format!("stop.{id}"));
        wait_until("the keeper takes the request", || {
            !s.path(&request).exists()
        });
    }
}

fn a_time_limit_leaves_nothing_behind(way: Way) {
    for s in way.projects("grace = 0.2") {
        let line = suite(&s, "a", "hold catch stray=group");
        way.run(&s, &line)
            .env("RUNLOCK_TIME_LIMIT", "2")
            .assert()
            .failure()
            .stderr(contains("time limit"));
        assert_next_runs_alone(&s);
        wait_until("it is in the history as stopped", || {
            s.history().iter().any(|row| row["outcome"] == "stopped")
        });
    }
}

fn a_call_inside_the_run_does_not_wait_for_it(way: Way) {
    for s in way.projects("") {
        let nested = format!(
            "echo $RUNLOCK_RUN >outer; env -u RUNLOCK_RUN runlock -n -- {}",
            s.stand_in("a", "")
        );
        way.run(&s, &nested).assert().success();
        assert_eq!(
            await_row(&s, &s.run_id("a"))["inside"],
            s.read("outer").trim()
        );
    }
}

fn an_older_process_is_neither_nested_nor_signalled(way: Way) {
    for s in way.projects("leftovers = 'all'\ngrace = 0.2") {
        let older = format!(
            "({}; runlock -n -- true; echo $? >rival; exec {}) &",
            s.stand_in("first", "hold alone=older"),
            s.stand_in("older", "hold alone=older"),
        );
        let _runner = way
            .run_after(&s, &older, &suite(&s, "a", "hold"))
            .until_up("a");
        s.let_go("first");
        s.await_start("older");
        assert_eq!(s.read("rival"), format!("{BUSY}\n"));
        s.run(&format!("stop {}", s.run_id("a"))).success();
        assert!(is_alive(s.pid("older")) && !is_alive(s.pid("a")));
    }
}

fn a_killed_keeper_lets_nobody_in_beside_the_suite(way: Way) {
    for s in way.projects("grace = '1h'") {
        let _runner = way.run(&s, &suite(&s, "a", "hold catch")).until_up("a");
        let record = s.read(format!("locks/held/{}", s.run_id("a")));
        let grant = json(record.lines().last().unwrap().as_bytes());
        kill(
            Pid::from_raw(grant["granted"]["run"]["keeper"]["pid"].as_i64().unwrap() as i32),
            SIGKILL,
        );
        let mut next = s.waiter("b", "", "");
        s.let_go("a");
        next.finish().success();
        await_row(&s, &s.run_id("a"));
    }
}
