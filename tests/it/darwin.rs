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
        .stderr(contains("is not looked for"));
}
