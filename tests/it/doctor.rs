//! `runlock doctor`.

use crate::support::*;

/// The table's rows, with single spaces.
fn rows(call: Call) -> Vec<String> {
    let text = String::from_utf8(call.assert().success().get_output().stdout.clone()).unwrap();
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn it_shows_each_setting_with_its_source_and_takes_no_lock() {
    let s = Sandbox::on("mkdir");
    s.repository(".", Some("https://me:secret@example.com/Team/App.git"));
    s.write(".runlock.toml", "\npriority = 'auto'\nwait = 9\ngrace = 9");
    let _holder = s.holder("a", "", "");
    let shown = rows(
        s.runlock("doctor -v --grace 3")
            .env("RUNLOCK_WAIT", "5m")
            .env("RUNLOCK_MACHINE_MEMORY", "2g"),
    );
    for row in [
        &format!("lock folder {} (RUNLOCK_DIR)", s.path("locks").display()),
        "backend mkdir (RUNLOCK_BACKEND)",
        "project origin example.com/team/app",
        "priority auto (.runlock.toml, line 2)",
        "wait 5m (RUNLOCK_WAIT)",
        "grace 3s (flag)",
        "time-limit none (default)",
        "machine memory 2G for --fit runs (RUNLOCK_MACHINE_MEMORY)",
        "a run can start here",
    ] {
        assert!(shown.iter().any(|line| line == row), "{row}: {shown:#?}");
    }
    assert!(s.remains().len() == 2 && s.history().is_empty());
}

#[test]
fn it_exits_125_with_the_cause_if_a_run_could_not_start() {
    let s = Sandbox::new();
    s.repository("app", None);
    s.write("app/.runlock.toml", "slots = 0");
    for (folder, options, cause) in [
        (".", "--dir log/locks", "Not a directory"),
        (".", "-- no-such-suite", "command not found"),
        ("app", "", "line 1: slots"),
    ] {
        let said = contains("a run cannot start").and(contains(cause));
        s.runlock(&format!("doctor {options}"))
            .dir(folder)
            .assert()
            .code(FAILURE)
            .stdout(said);
    }
}

#[test]
fn it_lists_resources_and_names_a_settings_file_that_is_ignored() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", "[resources.staging]");
    s.write("api/.runlock.toml", "slots = 2");
    s.runlock("doctor")
        .dir("api")
        .assert()
        .stdout(contains("staging").and(contains("api/.runlock.toml")));
}

#[test]
fn it_leads_with_the_verdict_and_shows_defaults_only_if_verbose() {
    let s = Sandbox::new();
    let shown = rows(s.runlock("doctor --grace 3"));
    assert_eq!(shown[0], "a run can start here");
    assert!(shown.contains(&"grace 3s (flag)".into()), "{shown:#?}");
    assert!(
        !shown.iter().any(|row| row.starts_with("time-limit")),
        "{shown:#?}"
    );
    s.run("doctor -- no-such-suite")
        .code(FAILURE)
        .stdout(predicate::str::starts_with("a run cannot start: "));
}

#[test]
fn it_says_if_the_projects_pytest_lacks_the_plugin() {
    let s = Sandbox::new();
    s.repository("app", None);
    s.write("app/api/file", "");
    let packages = |environment: &str| format!("{environment}/lib/python3.13/site-packages");
    let install = |environment, file| s.write(&format!("{}/{file}", packages(environment)), "");
    let doctor = || {
        s.shell("cd app/api; PATH=$PWD/../../on-path/bin:$PATH runlock doctor")
            .env("VIRTUAL_ENV", s.path("active"))
            .assert()
            .success()
    };
    s.write("on-path/bin/pytest", "");
    s.shell("chmod +x on-path/bin/pytest").assert().success();
    install("on-path", "_pytest/__init__.py");
    doctor().stdout(contains("plugin").not());

    s.write("app/pyproject.toml", "[tool.pytest.ini_options]");
    // Each environment takes precedence over those before it.
    for environment in ["on-path", "active", "app/venv", "app/.venv"] {
        install(environment, "_pytest/__init__.py");
        let place = s.path(packages(environment));
        doctor().stdout(contains(format!(
            "not installed beside pytest in {},",
            place.display()
        )));
        install(environment, "runlock-0.5.0.dist-info/entry_points.txt");
        doctor().stdout(contains("plugin").not());
    }
}
