//! `runlock hook`. Which command lines are suites is tested beside the code.

use assert_cmd::assert::Assert;
use serde_json::json;

use crate::support::*;

fn hook(s: &Sandbox, input: impl Into<Vec<u8>>) -> Assert {
    assert_cmd::Command::from_std(s.command(RUNLOCK))
        .arg("hook")
        .write_stdin(input)
        .timeout(PATIENCE)
        .assert()
        .stdout("")
}

fn event(s: &Sandbox, command: &str) -> String {
    json!({"tool_name": "Bash", "cwd": s.path("app/sub"), "tool_input": {"command": command}})
        .to_string()
}

#[test]
fn a_suite_without_the_prefix_is_refused_with_the_line_to_run() {
    let s = Sandbox::new();
    hook(&s, event(&s, "cd api && CI=1 uv run pytest -k 'é' | tail"))
        .code(2)
        .stderr(predicate::str::ends_with(
            "\ncd api && CI=1 runlock -- uv run pytest -k 'é' | tail\n",
        ));
    hook(&s, event(&s, "runlock -- pytest"))
        .success()
        .stderr("");
    assert!(!s.path("locks").exists());
}

#[test]
fn the_projects_own_suites_count_and_its_broken_settings_block_nothing() {
    let s = Sandbox::new();
    s.repository("app", None);
    for (settings, code) in [("commands = ['./e2e.sh']", 2), ("commands = [", 0)] {
        s.write("app/.runlock.toml", settings);
        hook(&s, event(&s, "../e2e.sh --fast")).code(code);
        hook(&s, event(&s, "pytest")).code(2);
    }
}

#[test]
fn what_it_does_not_understand_is_let_through() {
    let s = Sandbox::new();
    for input in [
        String::new(),
        "pytest".into(),
        r#"{"tool_input": {"command": 7}}"#.into(),
        format!(r#"{{"tool_input": {}"#, "[".repeat(500_000)),
        event(&s, "pytest 'unclosed"),
        event(&s, &format!("{}pytest", "(".repeat(100_000))),
        event(&s, &format!("pytest {}", "x ".repeat(5_000_000))),
    ] {
        hook(&s, input).success().stderr("");
    }
    let deep = format!("{}true{}", "{ ".repeat(20_000), "; }".repeat(20_000));
    hook(&s, event(&s, &deep)).success();
}
