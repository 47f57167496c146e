//! Resources, ports and workers.

use std::net::TcpListener;

use crate::support::*;

const SETTINGS: &str = r#"
[resources.db]
slots = 2
env = { DATABASE = "shop_{slot} $(false) {{x}}" }
[resources.web]
slots = 3
ports = ["PORT"]
env = { URL = "http://localhost:{PORT}" }
[resources.staging]
"#;

/// `a` and `b` are worktrees of the project at the top.
fn project(s: Sandbox) -> Sandbox {
    s.repository(".", None);
    for folder in ["a", "b"] {
        s.worktree(".", folder);
    }
    for folder in [".", "a", "b"] {
        s.write(&format!("{folder}/.runlock.toml"), SETTINGS);
    }
    s
}

#[test]
fn each_resource_has_its_own_count_and_the_whole_project_covers_all() {
    for s in Sandbox::both().map(project) {
        let _first = s.holder("first", "--use db --use staging", "beside=w");
        let free = |options: [&str; 3]| options.map(|options| s.is_free(options));
        assert_eq!(
            free(["--use DB", "--use web", "--use db --use web"]),
            [true; 3]
        );
        assert_eq!(
            free(["", "--use staging --use web", "-x --use db"]),
            [false; 3]
        );
        let _second = s.holder("second", "--use db", "beside=w");
        assert_eq!(s.slot("second"), "1");
        let mut third = s.waiter("third", "--use db", "beside=w");
        assert!(s.is_free("--use web"));
        s.let_go("first");
        third.finish().success();
        assert_eq!(s.slot("third"), "0");
    }
}

#[test]
fn a_released_binary_and_a_resource_exclude_each_other() {
    for binary in releases().iter().filter(|_| IS_LINUX) {
        let s = project(Sandbox::new());
        s.worktree(".", "old");
        let mut holder = s.holder("new", "--use db", "");
        let old = format!("{binary} -- {}", s.stand_in("old", "hold"));
        let _old = s.shell(&old).dir("old").until_waiting();
        s.let_go("new");
        holder.finish().success();
        s.await_start("old");
        assert!(!s.is_free("--use web"));
    }
}

#[test]
fn a_slot_sticks_to_its_worktree_and_says_whether_it_is_warm() {
    let s = project(Sandbox::new());
    let slot_in = |folder| {
        s.runlock("--use db")
            .dir(folder)
            .printed("$RUNLOCK_SLOT_DB $RUNLOCK_WARM")
    };
    assert_eq!(
        ["a", "b", "b", "a", ".", "a", "b"].map(slot_in),
        ["0 0", "1 0", "1 1", "0 1", "1 0", "0 1", "1 0"]
    );
}

#[test]
fn variables_are_text_and_reach_nested_calls_and_steps() {
    let s = project(Sandbox::new());
    let database = |words: &str| s.runlock(words).env("DATABASE", "own").printed("$DATABASE");
    assert_eq!(database("--use db"), "shop_0 $(false) {x}");
    let pair = s
        .runlock("--use web -- sh -c 'OUTER=$PORT runlock --use web \"$@\"' -")
        .printed("localhost:$OUTER $URL");
    let (outer, inner) = pair.split_once(" http://").unwrap();
    assert_eq!(outer, inner);

    let grant = s.answer("acquire --json --holder job --use web");
    assert_eq!(
        s.runlock("--holder job --use web").printed("$URL"),
        grant["env"]["URL"]
    );
    assert_eq!(
        s.status()["holders"][0]["ports"]["PORT"].to_string(),
        grant["env"]["PORT"]
    );
}

#[test]
fn inside_the_whole_project_calls_for_a_resource_get_a_slot_and_a_port_each() {
    for s in Sandbox::both().map(project) {
        let call = |name: &str| {
            let suite = s.stand_in(name, "hold beside=w alone=web# bind=PORT");
            format!("runlock --use web -- {suite}")
        };
        let line = format!("{} & {} & {} & wait", call("a"), call("b"), call("c"));
        let mut outer = s.runlock("-- sh -c").args([line]).start();
        for name in ["a", "b", "c"] {
            s.await_start(name);
        }
        for name in ["a", "b", "c"] {
            s.let_go(name);
        }
        outer.finish().success();
    }
}

#[test]
fn resources_pass_a_waiter_that_a_dev_server_keeps_out_and_later_ones_do_not() {
    for s in Sandbox::both().map(project) {
        let mut server = s.holder("server", "--use web", "beside=w");
        let mut whole = s.waiter("whole", "", "");
        let _passes = s.holder("passes", "--use db", "beside=w");
        s.let_go("server");
        server.finish().success();
        let mut late = s.waiter("late", "--use staging", "beside=w");
        assert!(
            late.stderr().contains(&s.run_id("passes")),
            "{}",
            late.stderr()
        );
        s.let_go("passes");
        whole.finish().success();
        late.finish().success();
        assert_eq!(s.order(), ["server", "passes", "whole", "late"]);
    }
}

#[test]
fn a_port_is_lent_only_to_a_call_that_takes_turns_for_it_and_others_are_ten_apart() {
    let s = project(Sandbox::new());
    for (outer, inner, is_lent) in [
        ("--use web", "--use web", true),
        ("--name a --port PORT", "--name a --port PORT", true),
        ("--name a --port PORT", "--name b --port PORT", false),
        ("--name a -s --port PORT", "--name a -s --port PORT", false),
        ("--use db --port PORT", "--use web", false),
    ] {
        let call = s.runlock(&format!(
            "{outer} -- sh -c 'OUTER=$PORT runlock {inner} \"$@\"' -"
        ));
        let distance: i32 = call.printed("$((OUTER - PORT))").parse().unwrap();
        assert!(
            if is_lent {
                distance == 0
            } else {
                distance.abs() >= 10
            },
            "{outer}; {inner}: {distance}"
        );
    }
}

#[test]
fn a_port_is_free_and_one_runs_only_and_a_used_up_range_is_waited_for() {
    for s in Sandbox::both() {
        let range = own_ports(2);
        let (low, high) = range.split_once('-').unwrap();
        let call = |name, steps: &str| {
            let options = format!("--name {name} --port PORT --report {name}.json");
            s.suite(name, &options, &format!("beside=w {steps}"))
                .env("RUNLOCK_PORTS", &range)
        };
        let _foreign = TcpListener::bind(format!("127.0.0.1:{low}")).unwrap();
        let mut first = call("first", "hold").until_up("first");
        let mut second = call("second", "bind=PORT").until_waiting();
        assert!(second.stderr().contains("port"), "{}", second.stderr());
        s.let_go("first");
        first.finish().success();
        second.finish().success();
        let report = json(s.read("second.json").as_bytes());
        assert_eq!(report["ports"]["PORT"].to_string(), high);

        let hopeless = s
            .runlock("--port A --port B -- true")
            .env("RUNLOCK_PORTS", &range);
        hopeless.assert().code(FAILURE).stderr(contains(&range));
    }
}

#[test]
fn workers_are_a_number_or_a_fair_share_and_leave_the_callers_own_alone() {
    let s = Sandbox::new();
    let both = "$RUNLOCK_WORKERS $PYTEST_XDIST_AUTO_NUM_WORKERS";
    assert_eq!(s.runlock("--workers 3").printed(both), "3 3");
    assert_eq!(
        s.runlock("--workers 3")
            .env("PYTEST_XDIST_AUTO_NUM_WORKERS", "9")
            .printed(both),
        "3 9"
    );
    let auto = |options: &str| {
        s.runlock(options)
            .env("RUNLOCK_MACHINE_CPUS", "8")
            .printed("$RUNLOCK_WORKERS")
    };
    assert_eq!(
        [auto("--workers auto"), auto("--workers auto --cpus 2.5")],
        ["8", "3"]
    );
    let _other = s.holder("a", "--name other", "");
    assert_eq!(auto("--workers auto"), "4");
}

#[test]
fn a_mistake_is_named_before_any_wait() {
    let s = project(Sandbox::new());
    let _holder = s.holder("a", "", "");
    s.run("--use bd -- true")
        .code(FAILURE)
        .stderr(contains("db, web").or(contains("db, staging")));
    s.run("--port RUNLOCK_X -- true")
        .code(FAILURE)
        .stderr(contains("RUNLOCK_"));
    s.runlock("--port P -- true")
        .env("RUNLOCK_PORTS", "9-3")
        .assert()
        .code(FAILURE)
        .stderr(contains("RUNLOCK_PORTS"));
    for (table, cause) in [
        ("env = { A = '{slott}' }", "slott"),
        ("env = { 'A-B' = 'x' }", "A-B"),
        ("ports = ['PORT']", "PORT"),
        ("slot = 2", "slot"),
    ] {
        s.write(".runlock.toml", format!("{SETTINGS}{table}\n"));
        let refusal = s.run("--use staging --use web -- true").code(FAILURE);
        refusal.stderr(contains(cause).and(contains(".runlock.toml")));
    }
}

#[test]
fn calls_that_may_not_wait_are_refused_only_when_the_lock_is_busy() {
    let s = Sandbox::new();
    let acquire = |number| {
        s.runlock(&format!(
            "acquire -n --name pool --slots 1024 --holder job{number}"
        ))
        .start()
    };
    for mut call in (0..100).map(acquire).collect::<Vec<_>>() {
        call.finish().success();
    }
}

#[test]
fn a_resource_inside_a_shared_run_is_refused_with_advice_that_works() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", "[resources.db]");
    s.run("--shared -- runlock --use db -- true")
        .code(FAILURE)
        .stderr(contains("give that run a --name"));
    s.run("--shared --name outer -- runlock --use db -- true")
        .success();
}
