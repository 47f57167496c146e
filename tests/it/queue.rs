//! First come, first served, and no suite for a caller that has gone.

use crate::support::*;

#[test]
fn waiters_run_in_the_order_of_their_arrival() {
    for s in Sandbox::both() {
        let _holder = s.holder("a", "", "");
        let mut waiters: Vec<Running> = ["b", "c", "d", "e", "f"]
            .map(|name| s.waiter(name, "", ""))
            .into();
        s.let_go("a");
        waiters.push(s.suite("late", "", "").start());
        for waiter in &mut waiters {
            waiter.finish().success();
        }
        assert_eq!(s.order(), ["a", "b", "c", "d", "e", "f", "late"]);
    }
}

#[test]
fn a_signalled_waiter_dies_by_that_signal_and_leaves_no_ghost() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "", "");
        let signals = [SIGINT, SIGTERM, SIGHUP, SIGKILL];
        let leaving = signals.map(|signal| (s.waiter(signal.as_str(), "", ""), signal));
        let mut last = s.waiter("b", "", "");
        for (mut waiter, signal) in leaving {
            waiter.signal(signal);
            waiter.dies_by(signal);
        }
        assert_eq!(s.status()["waiters"].as_array().unwrap().len(), 1);
        s.let_go("a");
        holder.finish().success();
        last.finish().success();
        assert_eq!(
            (s.order(), s.remains()),
            (vec!["a".into(), "b".into()], vec![])
        );
    }
}

#[test]
fn a_suspended_waiter_is_passed_over_and_keeps_its_place() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let asleep = s.waiter("asleep", "", "");
    let _next = s.waiter("next", "", "hold");
    let mut last = s.waiter("last", "", "");
    asleep.signal(SIGSTOP);
    s.let_go("a");
    s.await_start("next");
    let record = s.path("locks/queue").join(&s.names_in("locks/queue")[0]);
    let touched = || record.metadata().unwrap().modified().unwrap();
    let before = touched();
    asleep.signal(SIGCONT);
    wait_until("it shows life again", || touched() > before);
    s.let_go("next");
    last.finish().success();
    assert_eq!(s.order(), ["a", "next", "asleep", "last"]);
}

#[test]
fn a_waiter_whose_record_is_removed_takes_its_place_again() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let _waiters = ["b", "c"].map(|name| s.waiter(name, "", ""));
    let places = s.names_in("locks/queue");
    std::fs::rename(s.path("locks/queue"), s.path("gone")).unwrap();
    wait_until("both are back", || s.names_in("locks/queue") == places);
}

#[test]
fn a_waiter_whose_reader_has_gone_dies_by_sigpipe() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let (reader, writer) = std::io::pipe().unwrap();
    let mut waiter = s.suite("b", "", "").stdout(writer).until_waiting();
    drop(reader);
    waiter.dies_by(SIGPIPE);
}

#[test]
fn a_waiter_leaves_with_its_parent_unless_it_is_a_background_job() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let under = |name, script: &str| {
        s.shell(&script.replace("RUN", &format!("runlock -- {}", s.stand_in(name, ""))))
            .until_waiting()
    };
    let parents = [
        under("background", "RUN & wait"),
        under("nohup", "trap '' HUP; RUN; :"),
        under("foreground", "RUN; :"),
    ];
    for parent in &parents {
        parent.signal(SIGKILL);
    }
    wait_until("it leaves", || {
        parents[2].stderr().contains("its parent process ended")
    });
    s.let_go("a");
    s.await_start("nohup");
    assert_eq!(s.order(), ["a", "background", "nohup"]);
}

#[test]
fn a_ticket_keeps_a_place_however_the_wait_ends_and_holds_nobody_up() {
    for s in Sandbox::both() {
        let _holder = s.holder("a", "", "");
        s.run("--ticket never-back -n -- true").code(BUSY);
        s.run("--ticket timed-out -w 10ms -- true").code(BUSY);
        let mut killed = s.waiter("killed", "--ticket killed", "");
        killed.signal(SIGKILL);
        killed.dies_by(SIGKILL);
        let mut later = s.waiter("later", "", "");
        let _retries = [
            s.waiter("killed", "--ticket KILLED", ""),
            s.waiter("timed-out", "--ticket timed-out", ""),
        ];
        s.let_go("a");
        later.finish().success();
        assert_eq!(s.order(), ["a", "timed-out", "killed", "later"]);
    }
}

#[test]
fn a_ticket_is_worth_nothing_after_a_minute_or_a_run() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    s.run("--ticket old -n -- true").code(BUSY);
    s.shell("touch -t 200001010000 locks/marks/ticket.*")
        .assert()
        .success();
    let _later = s.waiter("later", "", "");
    let mut retry = s.waiter("old", "--ticket old", "");
    s.let_go("a");
    retry.finish().success();
    assert_eq!(s.order(), ["a", "later", "old"]);
    assert!(
        !s.names_in("locks/marks")
            .iter()
            .any(|name| name.starts_with("ticket"))
    );
}

#[test]
fn a_waiter_that_has_just_been_suspended_does_not_make_a_free_lock_busy() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "", "");
    let waiter = s.waiter("b", "", "");
    waiter.signal(SIGSTOP);
    wait_until("it is suspended", || is_suspended(waiter.pid()));
    s.let_go("a");
    holder.finish().success();
    assert!(s.is_free(""));
}
