//! Kills a call that sets its slot up, or fails one of its system calls, at each point in turn. That takes in the
//! writes of the slot's note and all three commands. The stand-ins tell if a suite then runs on the wrong schema.

use nix::errno::Errno::{EIO, EMFILE, ENOSPC};
use syscalls::Sysno;

use super::error_sweep::can_fail;
use super::points;
use super::tracer::{Action, SystemCall, trace};
use crate::support::*;

/// Whether the processes made that many calls.
fn strike(blow: Action, point: usize) -> bool {
    let s = Sandbox::on(["flock", "mkdir"][point / 2 % 2]);
    s.repository(".", None);
    let suite = |name: &str, schema: &str| {
        s.database(".", schema, 1);
        s.suite(name, "--grace 0", &format!("alone=db% expect={schema}"))
    };
    suite("first", "one").assert().success();
    let mut is_past_loader = false;
    let mut count = 0;
    let result = trace(suite("victim", "two"), |call: &SystemCall| {
        is_past_loader |= call.name == Sysno::fcntl;
        if !is_past_loader || !can_fail(call) {
            return Action::Allow;
        }
        count += 1;
        if count == point + 1 {
            blow
        } else {
            Action::Allow
        }
    });
    result.stderr(contains("panicked").not());
    suite("next", ["one", "two"][point % 2]).assert().success();

    // Whatever the victim has touched was cleared before the next holder's own commands.
    let order = s.order();
    let between = &order["setup before first after".split(' ').count()..];
    let next = between.iter().position(|name| name == "next").unwrap();
    let before_next = between[..next].join(" ");
    let uncleared = before_next.rsplit("after").next().unwrap().trim();
    assert!(["before", "setup before"].contains(&uncleared), "{order:?}");
    count > point
}

fn sweep(blow: impl Fn(usize) -> Action) {
    let struck = points().take_while(|&point| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| strike(blow(point), point)))
            .unwrap_or_else(|_| panic!("{:?}, call {point}", blow(point)))
    });
    let count = struck.count();
    assert!(count > 10);
    tell(&format!("{count} points"));
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn no_kill_leaves_a_slot_ready_that_is_not() {
    sweep(|_| Action::Kill);
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn nor_does_one_that_takes_the_wrapper_too() {
    sweep(|_| Action::KillWithWrapper);
}

#[test]
#[ignore = "slow: repeats a call for each of its system calls"]
fn nor_does_an_error() {
    sweep(|point| Action::fail([ENOSPC, EIO, EMFILE][point % 3]));
}
