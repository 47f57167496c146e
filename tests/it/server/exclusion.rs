//! Taking turns through a server.

use super::Site;
use crate::support::*;

#[test]
fn machines_take_turns_in_order_whatever_the_roles_timeouts() {
    let Some(site @ Site { s, server }) = &Site::new() else {
        return;
    };
    server.sql("ALTER ROLE ci SET lock_timeout = 1; ALTER ROLE ci SET statement_timeout = 1000; ALTER ROLE ci SET idle_session_timeout = 1000");
    let mut holder = s.holder("a", &site.on("a", ""), "");
    let mut waiters = Vec::new();
    for name in ["b", "c", "d"] {
        waiters.push(s.waiter(name, &site.on(name, ""), ""));
        site.await_queue(waiters.len());
    }
    s.run(&format!("{} -- true", site.on("e", "-w 1.2")))
        .code(BUSY)
        .stderr(contains(format!("(pid {} on ", holder.pid())));
    site.await_queue(3);
    let lock = s.answer(&format!("status --json --server {}", server.url()))["locks"][0].take();
    let held = &lock["holders"][0];
    assert!(
        lock["name"] == "db"
            && held["id"] == s.run_id("a")
            && held["state"] == "alive"
            && held["host"].is_string(),
        "{lock}"
    );
    assert!(
        waiters
            .iter()
            .enumerate()
            .all(|(n, waiter)| lock["waiters"][n]["pid"] == waiter.pid().as_raw()),
        "{lock}"
    );
    s.let_go("a");
    holder.finish().success().stderr("");
    for waiter in &mut waiters {
        waiter
            .finish()
            .success()
            .stderr(contains("trying again").not());
    }
    assert_eq!(s.order(), ["a", "b", "c", "d"]);
}

#[test]
fn slots_shared_runs_and_several_names_span_machines() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let _local = s.holder(
        "local",
        "--dir machine-a --name db --slots 3",
        "alone=local",
    );
    let _holders = [("a", "a"), ("b", "b"), ("c", "b")]
        .map(|(name, machine)| s.holder(name, &site.on(machine, "--slots 3"), "alone=#"));
    let mut waiter = s.waiter("d", &site.on("d", "--slots 3"), "alone=#");
    s.let_go("c");
    waiter.finish().success();
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| s.slot(name)),
        ["1", "0", "2", "2"]
    );

    let hostile = "--name \"x'); DROP ROLE ci; --\"";
    let _readers =
        ["r", "s"].map(|name| s.holder(name, &site.on(name, &format!("-s {hostile}")), "beside=r"));
    let mut both = s.waiter(
        "both",
        &site.on("e", &format!("{hostile} --name gpu")),
        "alone=r",
    );
    let exclusive_keys =
        "SELECT count(*) FROM pg_locks WHERE objid::int8 & 65535 = 0 AND mode = 'ExclusiveLock'";
    assert_eq!(
        site.server.sql(exclusive_keys),
        "0",
        "it holds neither name while it waits"
    );
    for name in ["r", "s"] {
        s.let_go(name);
    }
    both.finish().success();
}

#[test]
fn a_project_is_known_by_its_origin_and_what_is_local_is_refused() {
    let Some(Site { s, server }) = &Site::new() else {
        return;
    };
    let url = server.url();
    s.repository("one", Some("git@example.com:app"));
    s.repository("two", Some("https://example.com/app.git"));
    s.repository("local", None);
    let _holder = s
        .suite("a", &format!("--server {url} --dir here"), "hold")
        .dir("one")
        .until_up("a");
    assert!(!s.is_free_in("two", &format!("--server {url} --dir here")));
    for (folder, words) in [
        ("local", "-- true"),
        ("one", "--scope clone -- true"),
        ("one", "--lock-file f -- true"),
        ("one", "acquire --holder h"),
    ] {
        s.runlock(words)
            .env("RUNLOCK_SERVER", &url)
            .dir(folder)
            .assert()
            .code(FAILURE)
            .stderr(contains("machines").or(contains("server")));
    }
}

#[test]
fn calls_nest_and_a_cycle_across_machines_is_named() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    s.run(&format!(
        "{0} -- runlock -n {0} -- true",
        site.on("a", "--slots 2")
    ))
    .success();
    let wanting = |mine, other| {
        let inner = format!(
            "{}; runlock {} -- true",
            s.stand_in(mine, &format!("hold alone={mine}")),
            site.on(mine, &format!("--name {other}"))
        );
        s.runlock(&format!(
            "{} -- sh -c",
            site.on(mine, &format!("--name {mine}"))
        ))
        .args([inner])
        .until_up(mine)
    };
    let mut first = wanting("x", "y");
    let mut second = wanting("y", "x");
    s.let_go("x");
    site.await_queue(1);
    s.let_go("y");
    second.finish().code(FAILURE).stderr(contains("deadlock"));
    first.finish().success();
}

#[test]
fn the_lock_outlasts_a_suspended_or_killed_wrapper_and_a_killed_waiter_leaves() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let holder = s.holder("a", &site.on("a", "--grace 1h"), "catch");
    let killed = s.waiter("b", &site.on("b", ""), "");
    let mut waiter = s.waiter("c", &site.on("c", ""), "");
    site.await_queue(2);
    holder.signal(SIGSTOP);
    killed.signal(SIGKILL);
    site.await_queue(1);
    holder.signal(SIGKILL);
    s.await_log("SIGINT a");
    assert!(!s.is_free(&site.on("d", "")));
    s.let_go("a");
    waiter.finish().success();
}

#[test]
#[ignore = "slow: starts a PostgreSQL server for one rare case"]
fn a_suspended_waiter_is_passed_over_and_keeps_its_place() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let _holder = s.holder("a", &site.on("a", ""), "");
    let mut waiters = Vec::new();
    for (name, steps) in [("asleep", ""), ("next", "hold"), ("last", "")] {
        waiters.push(s.waiter(name, &site.on(name, ""), steps));
        site.await_queue(waiters.len());
    }
    waiters[0].signal(SIGSTOP);
    wait_until("it is suspended", || is_suspended(waiters[0].pid()));
    s.let_go("a");
    s.await_start("next");
    site.await_queue(1);
    waiters[0].signal(SIGCONT);
    site.await_queue(2);
    s.let_go("next");
    waiters[2].finish().success();
    assert_eq!(s.order(), ["a", "next", "asleep", "last"]);
}

#[test]
#[ignore = "slow: starts a PostgreSQL server for one rare case"]
fn a_waiter_does_not_hang_the_holders_create_index_concurrently() {
    let Some(site @ Site { s, server }) = &Site::new() else {
        return;
    };
    let _holder = s.holder("a", &site.on("a", ""), "");
    let _waiter = s.waiter("b", &site.on("b", ""), "");
    wait_until("it waits there", || {
        server.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
    });
    server.sql("CREATE TABLE t (n int); ALTER ROLE admin SET statement_timeout = '30s'");
    assert_eq!(
        server.sql("CREATE INDEX CONCURRENTLY ON t (n)"),
        "CREATE INDEX"
    );
}

#[test]
#[ignore = "slow: starts a PostgreSQL server for one rare case"]
fn a_nested_shared_call_passes_an_exclusive_waiter_that_waits_for_its_outer_run() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let inner = format!(
        "{}; runlock -n {} -- true",
        s.stand_in("a", "hold"),
        site.on("a", "-s --name db --name gpu")
    );
    let mut outer = s
        .runlock(&format!("{} -- sh -c", site.on("a", "-s")))
        .args([inner])
        .until_up("a");
    let mut writer = s.waiter("b", &site.on("b", "--name db --name gpu"), "");
    site.await_queue(1);
    s.let_go("a");
    outer.finish().success();
    writer.finish().success();
}

#[test]
#[ignore = "slow: starts a PostgreSQL server for one rare case"]
fn a_cycle_of_a_local_lock_and_a_servers_is_named() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let local = "--dir machine-a --name local".to_owned();
    let remote = site.on("a", "");
    let wanting = |name, mine: &str, other: &str| {
        let inner = format!(
            "{}; runlock {other} -- true",
            s.stand_in(name, &format!("hold alone={name}"))
        );
        s.runlock(&format!("{mine} -- sh -c"))
            .args([inner])
            .until_up(name)
    };
    // On this machine, `x` has the local lock and wants `db`, and `y` has `gpu` and wants the local lock.
    // Elsewhere, `z` has `db` and wants `gpu`.
    let mut runs = [
        wanting("x", &local, &remote),
        wanting("y", &site.on("a", "--name gpu"), &local),
        wanting("z", &site.on("b", ""), &site.on("b", "--name gpu")),
    ];
    for name in ["x", "y", "z"] {
        s.let_go(name);
    }
    let codes = runs
        .each_mut()
        .map(|run| run.finish().get_output().status.code().unwrap());
    assert!(
        codes.contains(&0) && runs.iter().any(|run| run.stderr().contains("deadlock")),
        "{codes:?}"
    );
}

#[test]
fn a_hold_takes_the_servers_lock_too() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let body = format!("{}; echo >&3; wait $hold", s.stand_in("a", "hold"));
    let mut script = s.holding("a", &site.on("a", ""), &body).until_up("a");
    let mut waiter = s.waiter("b", &site.on("b", ""), "");
    s.let_go("a");
    script.finish().success();
    waiter.finish().success();
}

#[test]
fn the_release_and_this_binary_exclude_each_other() {
    for release in releases() {
        shares_a_server_with(release);
    }
}

fn shares_a_server_with(old: String) {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    for (round, (first, second)) in [(&*old, RUNLOCK), (RUNLOCK, &*old)].into_iter().enumerate() {
        for limit in ["", "--slots 1"] {
            let holder = format!("a{round}{}", limit.len());
            let waiter = format!("b{round}{}", limit.len());
            let suite = |binary: &str, name: &str, steps| {
                s.shell(&format!(
                    "exec {binary} {} -- {}",
                    site.on(name, limit),
                    s.stand_in(name, steps)
                ))
            };
            let mut runs = [
                suite(first, &holder, "hold").until_up(&holder),
                suite(second, &waiter, "").until_waiting(),
            ];
            s.let_go(&holder);
            for run in &mut runs {
                run.finish().success();
            }
        }
    }
}
