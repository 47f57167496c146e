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
        assert_eq!((&lock["name"], &lock["backend"]), (&json!("DB"), &json!(s.backend)));
        let held = ["id", "pid", "state", "cwd", "slot", "holder", "expires"]
            .map(|field| lock["holders"][0].get(field).unwrap());
        assert_eq!(
            json!(held),
            json!([s.run_id("a"), holder.pid().as_raw(), "alive", s.path("."), 0, null, null])
        );
        assert_eq!(
            [0, 1].map(|n| lock["waiters"][n]["pid"].clone()),
            waiters.each_ref().map(|it| json!(it.pid().as_raw()))
        );
        assert_eq!(s.answer("status --json --name gpu")["locks"].as_array().unwrap().len(), 1);
        s.run("status")
            .success()
            .stdout(contains(s.run_id("a")).and(contains("slot 0")).and(contains("waiting 2")));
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
    s.shell("printf '\\377{\"format\":1,\"run\":{\"comm' >> locks/history/$(id -u)").assert().success();
    let _holder = s.holder("a", "", "");
    s.run("-n -- true").code(BUSY);
    let runs = s.answer("history --json")["runs"].take();
    let told = |run: &serde_json::Value| {
        json!(["command", "lock", "outcome", "ran", "exit_code"].map(|field| &run[field]))
    };
    let expected =
        json!([[["sh", "-c", "exit 3"], "db", "exited", true, 3], [["true"], "default", "busy", false, 75]]);
    assert_eq!(json!(runs.as_array().unwrap().iter().map(told).collect::<Vec<_>>()), expected);
    s.run("history --name db").success().stdout(contains("exit 3").and(contains("gave up").not()));
}

#[test]
fn history_is_bounded_and_keeps_the_last_thousand() {
    let s = Sandbox::new();
    s.run("-- true").success();
    let file = format!("locks/history/{}", nix::unistd::geteuid());
    s.write(&file, s.read(&file).repeat(1500));
    let long = format!("-- true {}", "x".repeat(5000));
    (0..20).for_each(|_| _ = s.run(&long).success());
    assert!(s.read(&file).lines().count() < 100);
    let runs = s.answer("history --json")["runs"].take();
    assert_eq!(
        (runs.as_array().unwrap().len(), runs[999]["command"][1].as_str().unwrap().len()),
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
        let (mut holder, mut waiter) = (s.holder("a", "", ""), s.waiter("b", "", ""));
        waiter.signal(SIGSTOP);
        s.run(&format!("stop {}", s.status()["waiters"][0]["id"].to_string().to_uppercase())).success();
        waiter.finish().code(BUSY);
        s.run("stop 0000000000").code(FAILURE).stderr(contains("no holder or waiter"));
        s.run(&format!("break {}", s.run_id("a"))).code(FAILURE).stderr(contains("is alive"));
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
    s.run("-n --name a\x07 -- true").code(BUSY).stderr(is_harmless().and(contains("ci:***@db")));
    for subcommand in ["status", "status --json", "history", "history --json"] {
        if subcommand == "history" {
            s.let_go("a");
            holder.finish().success();
        }
        s.run(subcommand).success().stdout(is_harmless().and(contains("forged")));
        s.shell("grep -r secret locks/held locks/history").assert().code(1);
    }
}
