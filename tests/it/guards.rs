//! A suite stays off the developer's own database, whatever its caller has forgotten.

use crate::support::postgres::Postgres;
use crate::support::*;

const DB: &str = "[resources.db]\nslots = 2\nenv = { DB = 'test_{slot}' }\n";

fn project(settings: &str) -> Sandbox {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", settings);
    s
}

fn script(s: &Sandbox, path: &str, body: &str) {
    s.write(path, format!("#!/bin/sh\n{body}\n"));
    s.shell(&format!("chmod +x {path}")).assert().success();
}

/// A clone in `main` whose file uses `db`, and a worktree in `old` that has no file.
fn clone_with_old_branch(more_keys: &str) -> Sandbox {
    let s = Sandbox::new();
    s.repository("main", None);
    s.worktree("main", "old");
    s.write(
        "main/.runlock.toml",
        format!("use = ['db']\n{DB}{more_keys}"),
    );
    s
}

#[test]
fn a_worktree_without_a_file_uses_the_main_worktrees_as_if_it_were_its_own() {
    let s = clone_with_old_branch("inputs = ['schema']\nsetup = 'cat schema >>built'");
    s.write("main/schema", "new\n");
    for schema in ["old\n", "old\n", "changed\n"] {
        s.write("old/schema", schema);
        assert_eq!(s.runlock("").dir("old").printed("$DB"), "test_0");
    }
    assert_eq!(s.read("old/built"), "old\nchanged\n");
    assert!(!s.path("main/built").exists());

    let file = s.path("main/.runlock.toml");
    let row = format!("{} (from the main worktree", file.display());
    let doctor = |folder| s.runlock("doctor").dir(folder).assert().success();
    doctor("old").stdout(contains(row));
    doctor("main").stdout(contains("main worktree").not());
    assert_eq!(s.runlock("--no-config").dir("old").printed("$DB"), "");
}

#[test]
fn the_main_worktrees_files_apply_at_the_same_places_unless_this_worktree_has_its_own() {
    let s = clone_with_old_branch("");
    s.write("main/api/.runlock.toml", DB.replace("test_", "api_"));
    s.write("main/web", "a file, where the old branch has a folder");
    for (folder, database) in [("old/api/tests", "api_0"), ("old/web", "test_0")] {
        s.write(&format!("{folder}/file"), "");
        assert_eq!(s.runlock("").dir(folder).printed("$DB"), database);
    }

    s.write("main/api/.runlock.toml", "\nslots = 'many'");
    let place = format!("{}, line 2", s.path("main/api/.runlock.toml").display());
    let call = s.runlock("-- true").dir("old/api");
    call.assert().code(FAILURE).stderr(contains(place));

    s.write("old/api/.runlock.toml", "time-limit = '1h'");
    assert_eq!(s.runlock("").dir("old/api").printed("$DB"), "test_0");

    s.write("old/.runlock.toml", "");
    assert_eq!(s.runlock("").dir("old/api").printed("$DB"), "");
}

#[test]
fn a_script_that_runs_one_of_a_resources_commands_gets_the_resource_and_keeps_the_projects_lock() {
    if lacks_program("make") {
        return;
    }
    let s = project(&format!("use = []\n{DB}commands = ['./e2e']"));
    script(&s, "e2e", "echo ${DB:-own}");
    script(&s, "all", "make -s test");
    let recipes = "test:\n\t./e2e\nlint:\n\techo $${DB:-own}\nlocked:\n\techo $${DB:-own}; runlock -- ./e2e\n";
    s.write("Makefile", recipes);
    for (command, databases) in [
        ("make -s test", "test_0\n"),
        ("./all", "test_0\n"),
        ("make -s lint", "own\n"),
        ("make -s locked", "own\ntest_0\n"),
    ] {
        s.run(&format!("-- {command}")).success().stdout(databases);
    }

    let _holder = s.holder("a", "--use db", "");
    s.run("-n -- ./e2e").success().stdout("test_1\n");
    s.run("-n -- make -s test").code(BUSY);
}

/// Gives the project some suites and other commands, each of which prints the database that it would use.
fn project_with_commands(top: &str) -> Sandbox {
    let s = project(&format!("{top}\ncommands = ['./nightly']\n{DB}"));
    for path in ["tools/rspec", "tools/jest", "nightly", "deploy"] {
        script(&s, path, "echo ${DB:-own}");
    }
    script(&s, "go.sh", "set -e\nrspec");
    s
}

#[test]
fn a_suite_with_a_name_also_uses_the_files_resources() {
    for top in ["use = ['db']", ""] {
        let s = project_with_commands(top);
        for (words, database) in [
            ("-- rspec", "test_0"),
            ("-- ./nightly", "test_0"),
            ("-- env A=1 sh -c 'true && rspec'", "test_0"),
            ("-- ./go.sh", "test_0"),
            ("-- jest --watch", "test_0"),
            ("-- jest --help", "own"),
            ("-- ./deploy", "own"),
            ("--shared -- rspec", "own"),
            ("--no-config -- rspec", "own"),
        ] {
            s.run(&format!("--name job {words}"))
                .append_context("call", format!("{top}; {words}"))
                .success()
                .stdout(format!("{database}\n"));
        }
    }
    let s = project_with_commands("use = []");
    s.run("--name job -- rspec").success().stdout("own\n");
}

#[test]
fn a_suite_with_a_name_holds_the_name_and_one_slot() {
    let s = project_with_commands("use = ['db']");
    script(&s, "tools/pytest", &s.stand_in("a", "hold"));
    let _suite = s.runlock("-x --name job -- pytest").until_up("a");
    assert!(!s.is_free("--name job"));
    s.run("-n --name other -- rspec")
        .success()
        .stdout("test_1\n");
}

#[test]
fn a_suite_with_a_lock_file_holds_the_file_and_one_slot() {
    for s in Sandbox::both() {
        s.repository(".", None);
        s.write(".runlock.toml", format!("use = ['db']\n{DB}"));
        script(&s, "tools/rspec", "echo ${DB:-own}");
        script(&s, "tools/pytest", &s.stand_in("a", "hold"));
        let mut suite = s.runlock("--lock-file file -- pytest").until_up("a");
        // With another lock folder, only the file itself keeps this call out.
        let probe = "--dir elsewhere --lock-file file";
        assert!(!s.is_free(probe));
        s.run("-n --lock-file other -- rspec")
            .success()
            .stdout("test_1\n");
        s.let_go("a");
        suite.finish().success();
        assert!(s.is_free(probe));
    }
}

#[test]
fn a_suite_that_is_a_step_of_a_named_lease_uses_the_files_resources() {
    let s = project_with_commands("use = ['db']");
    s.run("acquire --name staging --holder job").success();
    s.run("-n --name staging --holder job -- rspec")
        .success()
        .stdout("test_0\n");
}

#[test]
fn a_broken_file_or_repository_fails_a_named_call_only_if_it_is_a_suite() {
    let s = project_with_commands("use = db");
    let refuses_only_suites = |why: &str| {
        s.run("--name job -- ./deploy").success();
        s.run("--name job -- rspec")
            .code(FAILURE)
            .stdout("")
            .stderr(contains(why));
    };
    refuses_only_suites(".runlock.toml, line 1");
    std::fs::remove_file(s.path(".git/HEAD")).unwrap();
    refuses_only_suites("the git repository cannot be read");
    std::fs::remove_file(s.path(".runlock.toml")).unwrap();
    s.run("--name job -- rspec").success();
}

#[test]
fn tox_and_turbo_get_settings_only_from_a_call_with_variables_and_the_callers_stay() {
    let s = project(DB);
    let both = "$TOX_OVERRIDE $TURBO_ENV_MODE";
    assert_eq!(s.runlock("--no-config").printed(both), "");
    let with_callers = |words| {
        let call = s.runlock(words).env("TURBO_ENV_MODE", "strict");
        call.env("TOX_OVERRIDE", "testenv.pass_env+=MINE;")
            .printed(both)
    };
    let once = with_callers("");
    assert!(once.starts_with("testenv.pass_env+=MINE;testenv.pass_env+=RUNLOCK_*,DB,"));
    assert!(once.ends_with(" strict"));
    assert_eq!(with_callers("-- runlock -- runlock"), once);
    assert_eq!(
        with_callers("-- runlock --name other --port PORT"),
        once.replace("DB,", "DB,PORT,")
    );
}

#[test]
fn an_override_for_tox_is_spelled_as_the_projects_file_spells_it() {
    let s = project(DB);
    s.write("tests/file", "");
    for key in ["passenv", "pass_env"] {
        s.write("tox.ini", format!("[testenv]\r\n{key} = MINE\r\n"));
        let overrides = s.runlock("").dir("tests").printed("$TOX_OVERRIDE");
        assert!(
            overrides.starts_with(&format!("testenv.{key}+=")),
            "{overrides}"
        );
    }
}

/// A project whose script `suite` empties a table, in the developer's own database unless it gets `DB`.
struct Shop {
    s: Sandbox,
    server: Postgres,
}

impl Shop {
    fn new() -> Option<Self> {
        let programs = Postgres::programs();
        if lacks("PostgreSQL's initdb", programs.is_some()) {
            return None;
        }
        let server = Postgres::new(&[], "");
        server.sql("CREATE TABLE product AS SELECT 'own' AS name; GRANT ALL ON product TO ci");
        server.sql("CREATE DATABASE test_0 OWNER ci");
        let psql = format!(
            "{}/psql -XAtq {}${{DB:-postgres}}",
            programs?.display(),
            server.url().strip_suffix("postgres")?
        );
        let s = project(&format!(
            "use = ['db']\n{DB}before = '{psql} -c \"CREATE TABLE IF NOT EXISTS product ()\"'"
        ));
        let body = format!(
            "{psql} -c 'TRUNCATE product' && echo $DB $RUNLOCK_SLOT $MINE >{}",
            s.path("seen").display()
        );
        script(&s, "tools/suite", &body);
        Some(Self { s, server })
    }

    #[track_caller]
    fn assert_own_row_survives(&self, call: Call) {
        self.s.write("seen", "");
        call.env("MINE", "kept").assert().success();
        assert_eq!(self.server.sql("SELECT name FROM product"), "own");
        assert_eq!(self.s.read("seen"), "test_0 0 kept\n");
    }
}

#[test]
fn a_row_in_the_developers_database_survives_a_suite_under_tox() {
    if lacks_program("tox") {
        return;
    }
    let Some(shop) = Shop::new() else { return };
    let ini = "[testenv]\nskip_install = true\npass_env = MINE\nallowlist_externals = suite\ncommands = suite\n";
    let toml = "skip_install = true\npass_env = ['MINE']\nallowlist_externals = ['suite']\ncommands = [['suite']]\n";
    let in_section = |names: &str| ini.replace("[testenv]", &format!("[testenv:{names}]"));
    for (file, settings, options) in [
        ("tox.ini", ini.to_owned(), ""),
        ("tox.ini", ini.replace("pass_env", "passenv"), ""),
        (
            "pyproject.toml",
            format!("[tool.tox.env_run_base]\n{toml}"),
            "",
        ),
        ("tox.toml", format!("[env_run_base]\n{toml}"), ""),
        ("tox.ini", in_section("{unit, db}-x"), "-e db-x"),
        ("tox.ini", in_section("db{10-13}-x"), "-e db12-x"),
        (
            "tox.ini",
            format!("{ini}[testenv:db-x]\r\nPassEnv: MINE\r\n"),
            "-e db-x",
        ),
        (
            "pyproject.toml",
            format!("[tool.tox.env.db-x]\n{toml}"),
            "-e db-x",
        ),
        ("tox.toml", format!("[env.'db-x']\n{toml}"), "-e db-x"),
        ("other.ini", in_section("db-x"), "-e db-x -c other.ini"),
        (
            "api/tox.toml",
            format!("[env.db-x]\n{toml}"),
            "--conf=api -e db-x",
        ),
    ] {
        let words = &format!("-- tox {options}");
        shop.s.write(file, settings);
        shop.assert_own_row_survives(shop.s.runlock(words).env("VIRTUALENV_NO_SEED", "1"));
        std::fs::remove_file(shop.s.path(file)).unwrap();
    }
}

#[test]
fn a_row_in_the_developers_database_survives_a_suite_under_turbo() {
    if lacks_program("turbo") || lacks_program("npm") {
        return;
    }
    let Some(shop) = Shop::new() else { return };
    let s = &shop.s;
    s.write(
        "package.json",
        r#"{"name": "shop", "packageManager": "npm@11.0.0", "workspaces": ["api"]}"#,
    );
    s.write(
        "api/package.json",
        r#"{"name": "api", "scripts": {"test": "suite"}}"#,
    );
    s.write("turbo.json", r#"{"tasks": {"test": {"cache": false}}}"#);
    s.write("home/.npmrc", "update-notifier = false\noffline = true\n");
    s.shell("git init -q && npm install").assert().success();
    let turbo = s
        .runlock("-- turbo run test")
        .env("TURBO_TELEMETRY_DISABLED", "1");
    shop.assert_own_row_survives(turbo.env("TURBO_NO_UPDATE_NOTIFIER", "1"));
}

#[test]
fn the_line_in_the_help_of_hold_ends_a_script_if_runlock_is_killed_or_missing() {
    let s = project(DB);
    let help = s.run("hold --help").success();
    let help = String::from_utf8_lossy(&help.get_output().stdout).into_owned();
    let line = help
        .split('`')
        .find(|part| part.starts_with("eval "))
        .unwrap();
    let with_path = |path: &str| {
        s.shell(&format!("PATH={path}\n{line}\necho ${{DB:-own}}"))
            .assert()
    };
    with_path("$PATH").success().stdout("test_0\n");
    script(&s, "killed/runlock", "kill -9 $$");
    for path in ["killed", "missing"] {
        with_path(path).code(FAILURE).stdout("");
    }
}
