//! `runlock stats`, on a history whose times are written out.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::support::*;

/// A row as version 0.1 wrote it, `at` seconds after a moment two hours ago.
fn row(command: &str, lock: &str, at: f64, waited_s: f64, ran_s: f64) -> Value {
    let start = UNIX_EPOCH.elapsed().unwrap().as_secs() / 600 * 600 - 7200;
    json!({"command": [command], "cwd": format!("/src/{command}"), "lock": lock, "since": start as f64 + at,
           "outcome": "exited", "ran": true, "exit_code": 0, "waited_s": waited_s, "ran_s": ran_s, "lock_lost": false})
}

fn with_history(rows: &[Value]) -> Sandbox {
    let s = Sandbox::new();
    let line = |run| {
        format!(
            "{}\n",
            json!({"format": 1, "keys": ["name/x/"], "run": run})
        )
    };
    s.write(
        "locks/history/1000",
        rows.iter().map(line).collect::<String>(),
    );
    s
}

#[test]
fn each_wait_goes_to_the_runs_in_its_way_and_the_text_ends_with_the_timeline() {
    let mut nested = row("inner", "app", 1.0, 0.0, 90.0);
    nested["inside"] = json!("rvn0000001");
    let s = with_history(&[
        row("slow", "app", 0.0, 0.0, 100.0),
        nested,
        row("other", "docs", 0.0, 0.0, 120.0),
        row("quick", "app", 40.0, 60.0, 10.0),
        row("quick", "app", 50.0, 60.0, 10.0),
    ]);
    let totals = |command, lock, runs, times: [f64; 3]| json!({"command": [command], "lock": lock, "runs": runs, "ran_s": times[0], "setup_s": 0.0, "hindered": 0, "waited_s": times[1], "caused_s": times[2]});
    let wanted = [
        totals("slow", "app", 1, [100.0, 0.0, 110.0]),
        totals("quick", "app", 2, [20.0, 120.0, 10.0]),
        totals("other", "docs", 1, [120.0, 0.0, 0.0]),
    ];
    assert_eq!(s.answer("stats --json"), json!({"commands": wanted}));

    let shown = s.run("stats").success();
    let text = String::from_utf8_lossy(&shown.get_output().stdout).into_owned();
    let bar = text
        .lines()
        .find(|line| line.starts_with("/src/quick"))
        .unwrap();
    assert!(
        bar.len() == 80 && bar.contains(" ...") && bar.ends_with("###|"),
        "{text}"
    );
    assert!(
        text.lines().last().unwrap().starts_with("# running"),
        "{text}"
    );
}

#[test]
fn since_narrows_stats_and_history_and_must_be_a_duration() {
    let s = with_history(&[row("old", "app", 0.0, 0.0, 1.0)]);
    s.run("stats --since 1h")
        .success()
        .stdout(contains("no runs in the last 1h"));
    let count = |since| {
        s.answer(&format!("history --json --since {since}"))["runs"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(["1h", "3h"].map(count), [0, 1]);
    for since in ["yesterday", "-1h", "0"] {
        s.run(&format!("stats --since {since}"))
            .code(FAILURE)
            .stderr(contains("--since"));
    }
}

#[test]
fn two_projects_of_one_name_are_kept_apart_and_many_worktrees_are_cut_short() {
    let s = Sandbox::new();
    for number in 0..17 {
        let folder = format!("a-worktree-with-a-long-name-{number}");
        s.repository(&folder, Some(&format!("host:team{}/api", number % 2)));
        s.runlock("-- true").dir(folder).assert().success();
    }
    assert_eq!(
        s.answer("stats --json")["commands"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    s.run("stats").stdout(
        contains("\n...")
            .and(contains("name-16 |"))
            .and(contains("and 2 more")),
    );
}
