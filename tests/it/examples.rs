//! Everything in `examples/` works as it is written.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::*;

pub fn with_example(name: &str) -> Sandbox {
    let s = Sandbox::new();
    s.shell("cp -R \"$FROM\"/. .")
        .env(
            "FROM",
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("examples")
                .join(name),
        )
        .assert()
        .success();
    s
}

/// A repository with a copy of the example in each worktree.
pub fn with_worktrees(example: &str, names: &[&str]) -> Sandbox {
    let s = Sandbox::new();
    s.repository(".", None);
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("examples")
        .join(example);
    for name in names {
        duct::cmd!("cp", "-R", &source, s.path(name)).run().unwrap();
        s.worktree(".", name);
    }
    s
}

/// `cargo test` builds the examples, but `cargo test --test it` does not.
fn built(name: &str) -> Option<PathBuf> {
    Some(
        Path::new(env!("CARGO_BIN_EXE_runlock"))
            .with_file_name("examples")
            .join(name),
    )
    .filter(|path| !lacks("the built examples", path.exists()))
}

#[test]
fn the_makefiles_targets_nest_and_take_turns() {
    if lacks_program("make") {
        return;
    }
    let s = with_example("make");
    s.shell("make -s -j4 check")
        .env("TEST", s.stand_in("suite", "work=20"))
        .assert()
        .success();
    assert_eq!(s.order().len(), 2);
}

#[test]
fn the_ci_job_holds_its_lease_from_the_first_step_to_the_last() {
    let s = with_example("ci-lease");
    let mut job = s
        .shell("./job.sh")
        .env("TEST", s.stand_in("a", "hold exit=1"))
        .env("JOB_ID", "7")
        .until_up("a");
    assert_eq!(s.status()["holders"][0]["holder"], "job-7");
    s.let_go("a");
    job.finish().code(1).stdout(contains("migrating"));
    assert!(s.is_free("--name staging"));
}

#[test]
fn a_cancelled_ci_job_releases_its_lease_and_a_call_below_it_takes_the_projects_lock() {
    let s = with_example("ci-lease");
    let mut job = s
        .shell("exec ./job.sh")
        .env("TEST", format!("runlock -- {}", s.stand_in("a", "hold")))
        .until_up("a");
    assert!(!s.is_free(""));
    job.signal_group(SIGTERM);
    job.finish().code(143);
    s.run("--name staging -- true").success();
}

#[test]
fn the_agents_line_keeps_its_place_and_its_hook_refuses_a_bare_suite() {
    let s = with_example("agents");
    let line = s
        .read("AGENTS.md")
        .split('`')
        .nth(1)
        .unwrap()
        .replace("COMMAND", &s.stand_in("b", ""));
    let _holder = s.holder("a", "", "");
    s.shell(&line.replace("45s", "10ms")).assert().code(BUSY);
    let mut later = s.waiter("c", "", "");
    let _again = s.shell(&line).until_waiting();
    s.let_go("a");
    later.finish().success();
    assert_eq!(s.order(), ["a", "b", "c"]);

    let hook = json(s.read(".claude/settings.json").as_bytes())["hooks"]["PreToolUse"][0]["hooks"]
        [0]["command"]
        .take();
    s.shell(&format!(
        r#"echo '{{"tool_input": {{"command": "pytest"}}}}' | {{ {}; }}"#,
        hook.as_str().unwrap()
    ))
    .assert()
    .code(2);
}

#[test]
fn npm_test_takes_the_lock_and_ends_with_npm_however_that_is_killed() {
    if lacks_program("npm") {
        return;
    }
    let s = with_example("npm");
    let npm_test = || s.shell("exec npm test --no-update-notifier");
    npm_test().assert().success().stdout(contains("pass 1"));
    for signal in [SIGTERM, SIGKILL] {
        let suite = serde_json::json!(s.stand_in(signal.as_str(), "hold"));
        s.write(
            "seed.js",
            format!("require('node:child_process').execSync({suite})"),
        );
        let npm = npm_test().until_up(signal.as_str());
        let mut next = s.waiter("next", "", "");
        npm.signal(signal);
        next.finish().success();
    }
}

#[test]
fn the_git_hook_gives_up_and_frees_the_index() {
    if lacks_program("git") {
        return;
    }
    let s = with_example("git-hook");
    s.shell("git init -q && mkdir -p .git/hooks && cp pre-commit .git/hooks && git add pre-commit")
        .assert()
        .success();
    let commit = || {
        s.shell("git -c user.name=t -c user.email=t@example.com commit -qam one")
            .env("TEST", "true")
            .env("HOOK_WAIT", "10ms")
            .assert()
    };
    let mut holder = s.holder("a", "", "");
    commit().failure().stderr(contains("gave up"));
    s.let_go("a");
    holder.finish().success();
    commit().success();
}

#[test]
#[ignore = "slow: starts Playwright and two web servers"]
fn playwright_runs_from_two_worktrees_at_once_each_with_its_own_server() {
    let Some(installation) = node::node_installations().into_iter().next() else {
        return;
    };
    let s = with_worktrees("playwright", &["a", "b"]);
    node::install_package(&s);
    for part in ["@playwright", ".bin/playwright"] {
        symlink(installation.join(part), s.path("node_modules").join(part)).unwrap();
    }
    let start = |name| {
        let stand_in = serde_json::json!(s.stand_in(name, "hold beside=w"));
        let test = format!(
            "require('@playwright/test').test('stay', ({{}}, info) => {{
               info.setTimeout(0); require('node:child_process').execSync({stand_in}); }});"
        );
        s.write(&format!("{name}/a.spec.js"), test);
        s.shell("exec npm test --no-update-notifier")
            .dir(name)
            .until_up(name)
    };
    let mut runs = ["a", "b"].map(start);
    for (name, run) in ["a", "b"].into_iter().zip(&mut runs) {
        s.let_go(name);
        run.finish().success().stdout(contains("2 passed"));
    }
}

#[test]
fn the_library_example_gets_a_free_slot() {
    let (s, Some(example)) = (Sandbox::new(), built("library")) else {
        return;
    };
    let _holder = s.holder("a", "--name database --slots 3", "");
    Call::new(&s, example)
        .assert()
        .success()
        .stdout("using test_db_1\n");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow: takes nearly every measurement of the benchmark"]
fn the_benchmark_runs() {
    let (s, Some(bench)) = (Sandbox::new(), built("bench")) else {
        return;
    };
    if IS_LINUX && !lacks_program("flock") && !lacks_program("git") {
        let measures = "uncontended handoff options hook resident drain names paths leases git-config crowd mixed team worktrees inputs ports waiters burst";
        for measure in measures.split(' ') {
            measures_something(Call::new(&s, &bench).args(["--no-peers"]), measure);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow: starts a PostgreSQL server for each of the benchmark's measures of databases"]
fn the_benchmark_measures_databases() {
    let (s, Some(bench)) = (Sandbox::new(), built("bench")) else {
        return;
    };
    let imports = duct::cmd!("python3", "-c", "import pytest_django, psycopg, xdist");
    if lacks(
        "PostgreSQL's initdb",
        postgres::Postgres::programs().is_some(),
    ) || lacks_program("git")
        || lacks(
            "pytest's plugins and psycopg",
            imports.stderr_null().run().is_ok(),
        )
    {
        return;
    }
    let measures = "database-small database-large database-back-to-back database-worktrees database-cold \
                    database-space no-postgres plugin worker-copies worker-suite django";
    for measure in measures.split(' ') {
        let options = ["--beside", RUNLOCK, "--python", "python3"];
        measures_something(Call::new(&s, &bench).with_python().args(options), measure);
    }
}

/// Runs one measure at a small size. Several in one call would exceed the tests' patience on a loaded machine.
#[cfg(target_os = "linux")]
#[track_caller]
fn measures_something(bench: Call, measure: &str) {
    let has_result = contains("target").and(contains("not measured").not());
    bench
        .args(["--runlock", RUNLOCK, "--shrink", "200", measure])
        .assert()
        .success()
        .stdout(contains(format!("== {measure} ==")).and(has_result));
}
