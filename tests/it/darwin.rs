//! What only macOS does, on the shim: `src/sys/os/macos/shim.rs` says what its variables deny.

use crate::support::*;

#[test]
fn callers_inside_and_outside_an_agents_sandbox_judge_each_other_alike() {
    for (first, second) in [("a", ""), ("", "a"), ("a", "b")] {
        let s = Sandbox::new();
        let inside = |sandbox: &str, name, steps| {
            let call = s.suite(name, "", steps);
            if sandbox.is_empty() {
                call
            } else {
                call.env("SHIM_SANDBOX", sandbox)
            }
        };
        let mut holder = inside(first, "holder", "hold").until_up("holder");
        let mut waiter = inside(second, "waiter", "").until_waiting();
        assert!(
            !waiter.stderr().contains("cannot tell"),
            "{}",
            waiter.stderr()
        );
        holder.kill_with_keeper(parent_of(s.pid("holder")));
        waiter.finish().success();
    }
}

#[test]
fn stop_works_where_no_signal_may_be_sent() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "", "");
    s.runlock(&format!("stop {}", s.run_id("a")))
        .env("SHIM_SANDBOX", "agent")
        .assert()
        .success();
    holder.finish().code(STOPPED);
}

#[test]
fn a_sandboxed_run_nests_and_ends_its_leftovers() {
    let s = Sandbox::new();
    let run = s.suite(
        "a",
        "--grace 0.1 --fit -- runlock -n --grace 0.1",
        "stray=plain exit=7",
    );
    run.env("SHIM_SANDBOX", "agent")
        .assert()
        .code(7)
        .stderr(contains("left running"));
    assert!(!is_alive(s.pid("a-stray")));
}

#[test]
fn a_refused_listing_is_not_taken_for_no_children() {
    let s = Sandbox::new();
    s.suite("a", "", "exit=7")
        .env("SHIM_DENY_LISTS", "1")
        .assert()
        .code(7)
        .stderr(contains("cannot check whether the command left"));
}

#[test]
fn a_leftover_whose_environment_is_hidden_is_ended() {
    let s = Sandbox::new();
    let line = "sleep 600 & echo $! >pid; until grep -q sleep /proc/$!/comm; do :; done";
    s.runlock("--grace 0.1 -- sh -c")
        .args([line])
        .env("SHIM_HIDE_SYSTEM", "1")
        .assert()
        .success();
    let leftover = Pid::from_raw(s.read("pid").trim().parse().unwrap());
    let was_left = is_alive(leftover);
    if was_left {
        kill(leftover, SIGKILL);
    }
    assert!(!was_left);
}

#[test]
fn processor_time_is_true_under_rosetta() {
    let s = Sandbox::new();
    // A hold reaps nothing, so all that it knows comes from the samples.
    let spin = "until [ $(cut -d ' ' -f 14 /proc/$$/stat) -ge 30 ]; do for i in $(seq 20000); do :; done; done";
    let body = format!("{spin}; echo 0 >&3; wait $hold");
    s.holding("a", "--report report", &body)
        .env("SHIM_ROSETTA", "1")
        .assert()
        .success();
    assert!(
        s.report()["cpu_s"].as_f64().unwrap() >= 0.2,
        "{}",
        s.report()
    );
}

#[test]
fn a_hold_sees_the_end_of_a_named_fifo() {
    let s = Sandbox::new();
    s.holding("a", "", "exec 3>&-; wait $hold")
        .assert()
        .success();
    assert!(s.is_free(""));
}

#[test]
fn a_holds_true_status_is_known() {
    let s = Sandbox::new();
    // Nobody collects the script before its hold has looked, so this works on every kernel.
    let _script = s
        .shell("runlock hold --for $$ --report report >/dev/null; exit 3")
        .start();
    wait_until("the hold has ended", || s.read("report").contains("exited"));
    assert_eq!(s.report()["exit_code"], 3);
}
