//! `--priority`, and when a waiter's turn should come.

use crate::support::*;

/// Makes the suite `name` known, as one that takes so many seconds.
fn teach(s: &Sandbox, name: &str, steps: &str, seconds: u32) {
    s.let_go(name);
    s.suite(name, "", steps).assert().success();
    std::fs::remove_file(s.path(format!("{name}.facts"))).unwrap();
    let file = format!("locks/history/{}", nix::unistd::geteuid());
    let history = s.read(&file);
    let (earlier, last) = history.trim_end().rsplit_once('\n').unwrap();
    let measured = format!("\"ran_s\":{}", json(last.as_bytes())["measures"]["ran_s"]);
    s.write(
        &file,
        format!(
            "{earlier}\n{}\n",
            last.replace(&measured, &format!("\"ran_s\":{seconds}"))
        ),
    );
    s.write("log", "");
}

#[test]
fn high_goes_first_and_low_last_and_equals_keep_their_order() {
    for s in Sandbox::both() {
        let _holder = s.holder("holder", "--priority low", "");
        let mut waiters = [
            ("d", "low"),
            ("c", "normal"),
            ("a", "HIGH"),
            ("e", "low"),
            ("b", "high"),
        ]
        .map(|(name, priority)| s.waiter(name, &format!("--priority {priority}"), ""));
        s.let_go("holder");
        for waiter in &mut waiters {
            waiter.finish().success();
        }
        assert_eq!(s.order(), ["holder", "a", "b", "c", "d", "e"]);
    }
}

#[test]
fn auto_lets_short_and_unknown_runs_go_first() {
    let s = Sandbox::new();
    teach(&s, "long", "", 50);
    teach(&s, "short", "", 10);
    let _holder = s.holder("holder", "", "");
    let mut waiters =
        ["long", "short", "unknown"].map(|name| s.waiter(name, "--priority auto", ""));
    s.let_go("holder");
    for waiter in &mut waiters {
        waiter.finish().success();
    }
    assert_eq!(s.order(), ["holder", "unknown", "short", "long"]);
}

#[test]
fn no_priority_moves_a_place_by_more_than_ten_minutes() {
    let s = Sandbox::new();
    teach(&s, "endless", "", 100_000);
    let _holder = s.holder("holder", "", "");
    let mut waiters = [("endless", "auto"), ("low", "low")]
        .map(|(name, priority)| s.waiter(name, &format!("--priority {priority}"), ""));
    s.let_go("holder");
    for waiter in &mut waiters {
        waiter.finish().success();
    }
    assert_eq!(s.order(), ["holder", "endless", "low"]);
}

#[test]
fn a_turn_is_foretold_as_far_as_the_commands_ahead_are_known() {
    let s = Sandbox::new();
    teach(&s, "a", "hold", 7200);
    teach(&s, "b", "", 100);
    let _holder = s.holder("a", "", "");
    let waiters = ["b", "unknown", "last"].map(|name| s.waiter(name, "", ""));
    let lock = s.status();
    let after_start = |n: usize| {
        Some(
            (lock["waiters"][n]["expected_start"].as_f64()?
                - lock["holders"][0]["since"].as_f64()?)
            .round(),
        )
    };
    assert_eq!(
        [0, 1, 2].map(after_start),
        [Some(7200.0), Some(7300.0), None]
    );
    assert_eq!(
        waiters
            .each_ref()
            .map(|waiter| waiter.stderr().contains("your turn should come in about")),
        [true, true, false]
    );
}
