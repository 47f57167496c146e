//! `runlock hook`.

mod bodies;
mod documented;
mod meaning;

use assert_cmd::assert::Assert;
use serde_json::json;

use crate::support::*;

fn hook(s: &Sandbox, input: impl Into<Vec<u8>>) -> Assert {
    hook_for("sh", s, input)
}

fn hook_for(shell: &str, s: &Sandbox, input: impl Into<Vec<u8>>) -> Assert {
    let mut command = assert_cmd::Command::from_std(s.command(RUNLOCK));
    command
        .arg("hook")
        .env("SHELL", shell)
        .write_stdin(input)
        .timeout(PATIENCE)
        .assert()
        .stdout("")
}

#[test]
fn copilot_and_gemini_are_told_the_same_on_stdout() {
    let s = Sandbox::new();
    let event = json!({"timestamp": "2026-01-01T00:00:00Z", "tool_input": {"command": "pytest"}});
    let mut command = assert_cmd::Command::from_std(s.command(RUNLOCK));
    let answer = command
        .arg("hook")
        .write_stdin(event.to_string())
        .assert()
        .code(2);
    let output = answer.get_output();
    let reason = String::from_utf8_lossy(&output.stderr);
    let denial = json!({"permissionDecision": "deny", "permissionDecisionReason": reason, "decision": "deny", "reason": reason});
    assert_eq!(json(&output.stdout), denial);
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
    assert!(s.path("locks").is_dir());
}

/// The line that the hook asks for in `app/sub`, if it refuses.
fn asked(s: &Sandbox, line: &str) -> Option<String> {
    asked_for("sh", s, line)
}

fn asked_for(shell: &str, s: &Sandbox, line: &str) -> Option<String> {
    let answer = hook_for(shell, s, event(s, line)).code(predicates::iter::in_iter([0, 2]));
    let said = String::from_utf8(answer.get_output().stderr.clone()).unwrap();
    Some(said.split_once('\n')?.1.strip_suffix('\n')?.to_owned())
}

#[test]
fn only_a_task_that_is_named_as_a_server_is_one_in_the_background() {
    let s = Sandbox::new();
    for line in [
        "npm run test:server & sleep 1",
        "npm run test:server >log 2>&1 &",
        "./test-server.sh &",
    ] {
        assert_eq!(asked(&s, line), None, "{line}");
    }
    for line in [
        "npm run test:server",
        "npm run test:server && echo ok &",
        "pytest tests/server & sleep 1",
    ] {
        assert_eq!(asked(&s, line), Some(format!("runlock -- {line}")));
    }
}

#[test]
fn every_line_of_the_corpus_is_judged_as_labelled() {
    check_labels(include_str!("lines.txt"), &[]);
}

#[test]
fn lines_from_public_projects_are_judged_as_labelled_apart_from_the_known_errors() {
    check_labels(
        include_str!("public-first.txt"),
        &[
            "./scripts/check.sh",
            "mise run check ::: build ::: test ::: fmt",
        ],
    );
    check_labels(
        include_str!("public-second.txt"),
        &[
            "swift run BuildTool test-library --platform macOS --only-unit-tests",
            "yarn debug",
            "yarn all",
            "docker compose run --rm latest",
            "make check",
        ],
    );
}

/// Checks that the hook disagrees with the labels on exactly the `known_errors`.
fn check_labels(lines: &str, known_errors: &[&str]) {
    let s = Sandbox::new();
    let (suites, others) = lines
        .split_once("[suite]\n")
        .unwrap()
        .1
        .split_once("\n[other]\n")
        .unwrap();
    let missed: Vec<&str> = suites
        .lines()
        .filter(|line| asked(&s, line).is_none())
        .collect();
    let stopped: Vec<&str> = others
        .lines()
        .filter(|line| asked(&s, line).is_some())
        .collect();
    let counts = [suites, others].map(|lines| lines.lines().count());
    tell(&format!(
        "of {counts:?} lines, missed {missed:?} and stopped {stopped:?}"
    ));
    assert_eq!([missed, stopped].concat(), known_errors);
}

#[test]
fn the_prefix_goes_before_each_suite_and_nowhere_else() {
    let s = Sandbox::new();
    // `%` stands where the prefix belongs.
    for marked in [
        "A=1 B='x y' %/opt/venv/bin/python3.12 -W error -m pytest -k 'é or b' > log 2>&1 | tail",
        "cd a && %tox -e py || %nox; (%ctest -j2) & %bundle exec rspec",
        "time -p A=1 %env -u X B=2 timeout -s INT 5m nice -n 5 uv run --with x pytest",
        "exec %cargo +nightly --offline test; command -v pytest",
        "%npx -y jest@29; node build.js --test",
        "if true; then %pytest; fi; for a in b; do %vitest run; done; { %jest; }",
        "echo 'a; pytest' \"b; $(%pytest)\" # ; pytest",
        "cat <<END\npytest\nEND\n%pytest",
        "cat <<END\n  END\npytest\nEND",
        "npm ci && %npm test; npm run build",
        "npm run api & sleep 1; %npm test",
        "runlock -w 9 -- pytest; timeout 9 /usr/bin/runlock -- make test",
        "pytest() { :; }; alias jest=true; pytest; jest",
        "pytest | jest",
        "%cargo test init; %pnpm test add; %vitest run -t init; vitest init; pnpm add vitest; cargo add test",
        "%npm run test:db; %make test-db; npm run test:db:up",
        "make -C \"$dir\" test",
        "./reset.sh && npm run test:watch",
        "./reset.sh && npm run serve && pytest",
    ] {
        let line = marked.replace('%', "");
        assert_eq!(
            asked(&s, &line).unwrap_or(line),
            marked.replace('%', "runlock -- ")
        );
    }
}

#[test]
fn the_line_names_the_right_project_resources_and_binary() {
    let s = Sandbox::new();
    s.repository("app", None);
    s.repository("other", None);
    s.write("app/sub/file", "");
    s.write(
        "app/.runlock.toml",
        "except = ['make test-unit', 'tests/run.sh']\n[resources.web]\ncommands = ['npm run e2e']",
    );
    let other = s.path("other").display().to_string();
    for (line, wanted) in [
        ("make -C .. test", "runlock -- make -C .. test".to_owned()),
        (
            "make -C ../../other test",
            format!("runlock --project {other} -- make -C ../../other test"),
        ),
        (
            "cargo test --manifest-path=../../other/Cargo.toml",
            format!(
                "runlock --project {other} -- cargo test --manifest-path=../../other/Cargo.toml"
            ),
        ),
        (
            "cd ../../other && pytest",
            "cd ../../other && runlock -- pytest".into(),
        ),
        (
            "./a.sh && cd ../../other && pytest",
            format!("runlock --project {other} -- bash -c './a.sh && cd ../../other && pytest'"),
        ),
        (
            "ls; ./a.sh && pytest -k 'x' && ls",
            r"ls; runlock -- bash -c './a.sh && pytest -k '\''x'\''' && ls".into(),
        ),
        (
            "timeout 9 npm run e2e",
            "runlock -- timeout 9 npm run e2e".into(),
        ),
        (
            "sh -c 'npm run e2e; jest'",
            "runlock -- sh -c 'npm run e2e; jest'".into(),
        ),
        (
            "bash ./api/tests/run.sh",
            "runlock -- bash ./api/tests/run.sh".into(),
        ),
        (
            "bash ../tests/run.sh; nice make test-unit",
            "bash ../tests/run.sh; nice make test-unit".into(),
        ),
        ("PATH=/opt pytest", format!("PATH=/opt {RUNLOCK} -- pytest")),
    ] {
        assert_eq!(asked(&s, line).unwrap_or(line.into()), wanted);
    }
    s.run("-- cd api")
        .code(127)
        .stderr(contains("put it before runlock"));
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
        event(
            &s,
            &format!("{}pytest{}", "$(a ".repeat(9000), ")".repeat(9000)),
        ),
        event(&s, &format!("{}pytest", "(".repeat(100_000))),
        event(&s, &format!("pytest {}", "x ".repeat(5_000_000))),
    ] {
        hook(&s, input).success().stderr("");
    }
    let deep = format!("{}true{}", "{ ".repeat(20_000), "; }".repeat(20_000));
    hook(&s, event(&s, &deep)).success();
}

#[test]
fn a_script_that_has_the_prefix_is_let_through_and_a_nearer_file_is_named() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(
        "package.json",
        r#"{"scripts": {"test": "tsc && runlock -- jest", "test:api": "jest"}}"#,
    );
    s.write("backend/.runlock.toml", "");
    let asked = |line: &str| {
        s.write(
            "event",
            json!({"tool_input": {"command": line}}).to_string(),
        );
        let answer = s.shell("runlock hook <event").assert();
        String::from_utf8_lossy(&answer.get_output().stderr)
            .lines()
            .last()
            .map(String::from)
    };
    assert_eq!(
        ["npm test", "yarn test", "pnpm run test"].map(asked),
        [None, None, None]
    );
    assert_eq!(
        asked("npm run test:api").unwrap(),
        "runlock -- npm run test:api"
    );
    let backend = s.path("backend");
    assert_eq!(
        asked("make -C backend test").unwrap(),
        format!(
            "runlock --project {} -- make -C backend test",
            backend.display()
        )
    );
}

#[test]
fn a_scripts_text_counts_where_its_name_says_nothing() {
    let s = Sandbox::new();
    let scripts = json!({"verify": "npm run lint && npm run all", "all": "vitest run", "lint": "eslint .", "again": "npm run again"});
    s.write(
        "app/sub/package.json",
        json!({"scripts": scripts}).to_string(),
    );
    let is_stopped = |name| asked(&s, &format!("npm run {name}")).is_some();
    assert_eq!(
        ["verify", "lint", "again"].map(is_stopped),
        [true, false, false]
    );
}

#[test]
fn the_rules_are_those_of_the_folder_in_which_the_command_will_run() {
    let s = Sandbox::new();
    s.write("api/.runlock.toml", "commands = ['./go.sh']");
    for (folder, code) in [("api", 2), (".", 0)] {
        let event =
            json!({"cwd": s.path("."), "tool_input": {"command": "./go.sh", "dir_path": folder}});
        hook(&s, event.to_string()).code(code);
    }
}
