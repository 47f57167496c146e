//! `status`, `history`, `stop` and `break`.

use serde_json::json;

use crate::support::*;

#[test]
fn status_lists_holders_and_waiters_in_order() {
    for s in Sandbox::both() {
        let holder = s.holder("a", "--name DB --slots 1", "");
        let waiters = ["b", "c"].map(|name| s.waiter(name, "--name db", ""));
        let _other = s.holder("other", "--name gpu", "alone=other");
        let lock = s.status();
        assert_eq!(
            (&lock["name"], &lock["backend"]),
            (&json!("DB"), &json!(s.backend))
        );
        let held = ["id", "pid", "state", "cwd", "slot", "holder", "expires"]
            .map(|field| lock["holders"][0].get(field).unwrap());
        assert_eq!(
            json!(held),
            json!([
                s.run_id("a"),
                holder.pid().as_raw(),
                "alive",
                s.path("."),
                0,
                null,
                null
            ])
        );
        assert_eq!(
            [0, 1].map(|n| lock["waiters"][n]["pid"].clone()),
            waiters
                .each_ref()
                .map(|waiter| json!(waiter.pid().as_raw()))
        );
        assert_eq!(
            s.answer("status --json --name gpu")["locks"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        s.run("status").success().stdout(
            contains(s.run_id("a"))
                .and(contains("slot 0"))
                .and(contains("waiting 2")),
        );
    }
}

#[test]
fn looking_changes_nothing() {
    let s = Sandbox::new();
    assert_eq!(
        (s.answer("status --json"), s.answer("history --json")),
        (json!({"locks": []}), json!({"runs": []}))
    );
    assert!(!s.path("locks").exists());
    let mut holder = s.holder("a", "", "");
    holder.kill_with_keeper(parent_of(s.pid("a")));
    wait_until("it is gone", || s.status().is_null());
    assert!(!s.names_in("locks/held").is_empty());
}

#[test]
fn history_has_every_run_and_survives_a_damaged_line() {
    let s = Sandbox::new();
    s.run("--name db -- sh -c 'exit 3'").code(3);
    s.shell("printf '\\377{\"format\":1,\"run\":{\"comm' >> locks/history/$(id -u)")
        .assert()
        .success();
    let _holder = s.holder("a", "", "");
    s.run("-n -- true").code(BUSY);
    let runs = s.answer("history --json")["runs"].take();
    let told = |run: &serde_json::Value| {
        json!(["command", "lock", "outcome", "ran", "exit_code"].map(|field| &run[field]))
    };
    let expected = json!([
        [["sh", "-c", "exit 3"], "db", "exited", true, 3],
        [["true"], "default", "busy", false, 75]
    ]);
    assert_eq!(
        json!(
            runs.as_array()
                .unwrap()
                .iter()
                .map(told)
                .collect::<Vec<_>>()
        ),
        expected
    );
    s.run("history --name db")
        .success()
        .stdout(contains("exit 3").and(contains("gave up").not()));
}

#[test]
fn history_is_bounded_and_keeps_the_last_thousand() {
    let s = Sandbox::new();
    s.run("-- true").success();
    let file = format!("locks/history/{}", nix::unistd::geteuid());
    s.write(&file, s.read(&file).repeat(1500));
    let long = format!("-- true {}", "x".repeat(5000));
    for _ in 0..20 {
        s.run(&long).success();
    }
    assert!(s.read(&file).lines().count() < 100);
    let runs = s.answer("history --json")["runs"].take();
    assert_eq!(
        (
            runs.as_array().unwrap().len(),
            runs[999]["command"][1].as_str().unwrap().len()
        ),
        (1000, 4091)
    );
}

#[test]
fn a_history_that_cannot_be_written_fails_no_run() {
    let s = Sandbox::new();
    s.write("locks/history", "not a folder");
    s.run("-- true").success().stderr("");
}

#[test]
fn stop_ends_the_one_waiter_or_holder_that_it_is_given() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "", "");
        let mut waiter = s.waiter("b", "", "");
        waiter.signal(SIGSTOP);
        s.run(&format!(
            "stop {}",
            s.status()["waiters"][0]["id"].to_string().to_uppercase()
        ))
        .success();
        waiter.finish().code(BUSY);
        s.run("stop 0000000000")
            .code(FAILURE)
            .stderr(contains("no run, lease or waiting call"));
        s.run(&format!("break {}", s.run_id("a")))
            .code(FAILURE)
            .stderr(contains("is alive"));
        holder.signal_group(SIGSTOP);
        s.run(&format!("stop {}", s.run_id("a"))).success();
        assert!(!is_alive(s.pid("a")) && s.is_free(""));
        holder.finish().code(STOPPED);
    }
}

#[test]
fn stop_reaches_a_command_whose_wrapper_and_keeper_are_dead() {
    let s = Sandbox::new();
    let holder = s.holder("a", "", "catch");
    let keeper = parent_of(s.pid("a"));
    kill(keeper, SIGSTOP);
    holder.signal(SIGKILL);
    kill(keeper, SIGKILL);
    let mut stop = s.runlock(&format!("stop {}", s.run_id("a"))).start();
    s.await_log("SIGINT a");
    s.let_go("a");
    stop.finish().success();
}

#[test]
fn others_text_stays_text_and_passwords_are_masked() {
    let s = Sandbox::new();
    let forged = "\x1b[2J\nrunlock: forged\u{9b} postgres://ci:secret@db/app";
    let mut holder = s
        .runlock("--name")
        .args(["a\x07", "--"])
        .args(shlex::split(&s.stand_in("a", "hold")).unwrap())
        .args([forged])
        .until_up("a");
    let is_harmless = || {
        predicate::function(|text: &str| {
            !text.contains(['\x1b', '\x07', '\u{9b}'])
                && !text.contains("\nrunlock: forged")
                && !text.contains("secret")
        })
    };
    s.run("-n --name a\x07 -- true")
        .code(BUSY)
        .stderr(is_harmless().and(contains("ci:***@db")));
    for subcommand in ["status", "status --json", "history", "history --json"] {
        if subcommand == "history" {
            s.let_go("a");
            holder.finish().success();
        }
        s.run(subcommand)
            .success()
            .stdout(is_harmless().and(contains("forged")));
        s.shell("grep -r secret locks/held locks/history")
            .assert()
            .code(1);
    }
}

#[test]
fn stop_takes_several_ids_and_ends_a_lease_too() {
    let s = Sandbox::new();
    let lease = s.answer("acquire --json --holder job --name db")["id"].take();
    let mut holder = s.holder("a", "", "");
    s.run(&format!("stop {lease} 0000000000 {}", s.run_id("a")))
        .code(FAILURE)
        .stderr(contains("0000000000"));
    holder.finish().code(STOPPED);
    assert!(s.is_free("--name db"));
}

#[test]
fn history_shows_the_last_rows_and_whom_each_waited_for() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "", "");
    let mut waiter = s.waiter("b", "", "");
    s.run("-n --ticket t -- true")
        .code(BUSY)
        .stderr(contains("your place is kept"));
    s.let_go("a");
    holder.finish().success();
    waiter
        .finish()
        .success()
        .stderr(contains("took default after").and(contains(format!("behind {}", s.run_id("a")))));
    s.run("-- true").success();
    let row = s
        .history()
        .into_iter()
        .find(|row| row["id"] == s.run_id("b"))
        .unwrap();
    assert_eq!(row["waited_for"], json!([s.run_id("a")]));
    assert_eq!(
        s.answer("history --json --last 1")["runs"],
        json!(s.history()[3..])
    );
}

#[test]
fn history_finds_a_run_by_any_of_its_keys_and_a_long_label_pads_no_other_row() {
    let s = Sandbox::new();
    let names: String = (0..40)
        .map(|n| format!("--name {n}{} ", "x".repeat(150)))
        .collect();
    s.run(&format!("{names} -- true")).success();
    s.run("-- true").success();
    let finds = |n| {
        !s.answer(&format!("history --json --name {n}{}", "x".repeat(150)))["runs"][0].is_null()
    };
    assert!((0..40).all(finds));
    s.run("history").stdout(predicate::function(|table: &str| {
        table.lines().all(|row| row.len() < 200)
    }));
}

#[test]
fn a_history_that_a_backup_has_linked_is_kept() {
    let s = Sandbox::new();
    s.shell("runlock -- true; ln locks/history/$(id -u) backup; runlock -- true")
        .assert()
        .success();
    assert_eq!(s.history().len(), 2);
}
