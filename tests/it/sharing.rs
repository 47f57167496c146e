//! Slots, shared runs, and several locks at once.

use crate::support::*;

#[test]
fn each_run_gets_the_lowest_free_slot() {
    for s in Sandbox::both() {
        let _holders = ["a", "b", "c"].map(|name| s.holder(name, "--slots 3", "alone=#"));
        let _waiters = ["d", "e"].map(|name| s.waiter(name, "--slots 3", "hold alone=#"));
        for (leaving, entering) in [("b", "d"), ("a", "e")] {
            s.let_go(leaving);
            s.await_start(entering);
        }
        assert_eq!(
            ["a", "b", "c", "d", "e"].map(|name| s.slot(name)),
            ["0", "1", "2", "1", "0"]
        );
    }
}

#[test]
fn the_smallest_count_among_the_holders_and_me_rules() {
    for s in Sandbox::both() {
        let _first = s.holder("a", "--slots 9", "alone=#");
        assert_eq!(
            ["", "--slots 1", "--slots 2", "-s"].map(|options| s.is_free(options)),
            [false, false, true, true]
        );
        let _second = s.holder("b", "--slots 2", "alone=#");
        assert!(!s.is_free("--slots 9") && !s.is_free("-s"));
    }
}

#[test]
fn shared_runs_share_but_do_not_starve_an_exclusive_one() {
    for s in Sandbox::both() {
        let _readers = ["a", "b"].map(|name| s.holder(name, "-s", "beside=w"));
        let _waiters = [
            s.waiter("writer", "", ""),
            s.waiter("c", "-s", "hold beside=w"),
            s.waiter("d", "-s", "hold beside=w"),
        ];
        for name in ["a", "b"] {
            s.let_go(name);
        }
        for name in ["c", "d"] {
            s.await_start(name);
        }
        assert_eq!(s.order()[2], "writer");
    }
}

#[test]
fn several_names_are_taken_all_or_none_in_any_order() {
    for s in Sandbox::both() {
        let orders = [
            "--name a --name b",
            "--name B --name a --name b",
            "--name b --name c --name a",
        ];
        let mut runs: Vec<_> = (0..9)
            .map(|n| s.suite(&format!("s{n}"), orders[n % 3], "work=5").start())
            .collect();
        for run in &mut runs {
            run.finish().success();
        }
        let _holder = s.holder("b", "--name b", "");
        let _waiter = s.waiter("both", orders[0], "");
        // While it waits for one name, it holds neither a record nor a backend's lock for the other.
        assert_eq!(
            (s.names_in("locks/held"), s.names_in("locks/locks").len()),
            (vec![s.run_id("b")], 1)
        );
    }
}
