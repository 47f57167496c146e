//! The pytest plugin with a `postgres` resource: plain sessions, xdist's workers and pytest-django.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::shop::*;
use crate::support::*;

/// The module `app` reads its URL as it is imported, as most projects do.
const APP: &str = r#"
import os, subprocess
URL = os.environ["DATABASE_URL"]
def sql(query): return subprocess.check_output(["psql", "-XAtqc", query, URL], text=True).strip()
def note(name):
    with open(os.environ["SHOP"] + "/seen", "a") as seen: seen.write(name + "\n")
"#;
/// With `--dist each`, every worker runs this test and notes the database that it reached.
const NOTING_TEST: &str = r#"
import app, os
def test_it():
    name = app.sql("SELECT current_database() FROM item WHERE name = 'seed'")
    assert name == os.environ["PGDATABASE"] and app.URL == os.environ["DATABASE_URL"]
    app.note(name)
"#;
const PYTEST: &str = "python3 -m pytest -q -p runlock.plugin -p no:cacheprovider";
const TWO_WORKERS: &str = "-n2 --dist each";

/// A shop whose main worktree has a pytest suite.
struct Suite {
    shop: Shop,
    /// The folders from which Python takes the plugin, and perhaps another version of pytest.
    python_path: Vec<PathBuf>,
}

impl Suite {
    fn new() -> Option<Self> {
        let modules = "import psycopg, pytest_django, xdist";
        let import = duct::cmd!("python3", "-c", modules).stderr_null().run();
        if lacks("psycopg, pytest-django and pytest-xdist", import.is_ok()) {
            return None;
        }
        let shop = Shop::new()?;
        shop.s.install_plugin();
        shop.s.write("main/app.py", APP);
        shop.s.write("main/test_it.py", NOTING_TEST);
        let python_path = vec![shop.s.path("site")];
        Some(Self { shop, python_path })
    }

    /// One suite for the installed pytest, and one for the oldest pytest that the manual claims.
    fn for_each_version() -> impl Iterator<Item = Self> {
        let oldest = std::iter::once_with(|| {
            let folder = std::env::var_os("TEST_OLDEST_PYTEST");
            if lacks("TEST_OLDEST_PYTEST, a folder of packages", folder.is_some()) {
                return None;
            }
            let mut suite = Self::new()?;
            suite.python_path.push(folder?.into());
            assert!(
                printed(suite.shell("python3 -m pytest --version 2>&1")).contains("pytest 7.0.")
            );
            Some(suite)
        });
        Self::new().into_iter().chain(oldest.flatten())
    }

    fn write(&self, name: &str, contents: &str) {
        self.shop.s.write(&format!("main/{name}"), contents);
    }

    fn shell(&self, line: &str) -> Call<'_> {
        self.shop.s.write("seen", "");
        let call = self.shop.s.shell(&format!("exec {line}"));
        let python_path = std::env::join_paths(&self.python_path).unwrap();
        let call = self.shop.inside(call).with_python();
        call.env("PYTHONPATH", python_path)
    }

    fn pytest(&self, options: &str) -> Call<'_> {
        self.shell(&format!("{PYTEST} {options}"))
    }

    fn prefixed_pytest(&self, options: &str) -> Call<'_> {
        self.shell(&format!("runlock -- {PYTEST} {options}"))
    }

    /// What the tests of the last call have noted.
    fn seen(&self) -> Vec<String> {
        self.shop.s.read("seen").lines().map(String::from).collect()
    }

    /// Runs a call that must pass, and returns how many different databases its tests reached.
    #[track_caller]
    fn databases_used_by(&self, call: Call) -> usize {
        call.assert().success();
        let names = BTreeSet::from_iter(self.seen());
        names.iter().for_each(|name| self.shop.await_dropped(name));
        names.len()
    }

    /// Replaces the suite with the Django example. Its tests also note their databases, and so does each migration.
    fn use_django_example(&self) {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/django/.");
        let copy = duct::cmd!("cp", "-R", example, self.shop.s.path("main"));
        copy.run().unwrap();
        self.write(".env", &format!("DATABASE_URL={}\n", self.shop.url("shop")));
        self.write(
            "shop/migrations/0002_log.py",
            r#"
import os
from django.db import migrations
def log(_, editor):
    with open(os.environ["SHOP"] + "/setups", "a") as log: log.write(editor.connection.alias + "\n")
class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [migrations.RunPython(log)]
"#,
        );
        self.write(
            "test_it.py",
            r#"
import app
from django.db import connections
from django.test import TestCase
class NameTest(TestCase):
    databases = "__all__"
    def test_name(self):
        for alias in connections:
            app.note(connections[alias].cursor().execute("SELECT current_database()").fetchone()[0])
"#,
        );
    }
}

/// The database in the `psql` command that ends the line about kept databases.
#[track_caller]
fn kept_database(stderr: &str) -> &str {
    let line = stderr.lines().find(|line| line.contains(" kept; "));
    line.expect(stderr).rsplit(' ').next().unwrap()
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn each_worker_has_its_own_copy_with_and_without_the_prefix() {
    for suite in Suite::for_each_version() {
        // A hold that is taken after collection must not bring the run's own variables back.
        suite.shop.add_keys("[resources.staging]");
        let marker = "import pytest\npytestmark = pytest.mark.runlock('staging')\n";
        suite.write("test_it.py", &format!("{marker}{NOTING_TEST}"));
        suite.write("conftest.py", "import app");
        assert_eq!(suite.databases_used_by(suite.pytest(TWO_WORKERS)), 2);
        assert_eq!(
            suite.databases_used_by(suite.prefixed_pytest(TWO_WORKERS)),
            2
        );
        assert_eq!(suite.shop.setups(), 1);
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn workers_share_a_database_that_a_hook_has_prepared() {
    for suite in Suite::for_each_version() {
        suite.write(
            "conftest.py",
            r#"
import app
def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"): app.sql("INSERT INTO item VALUES ('hook')")
def pytest_runtest_call(): assert app.sql("SELECT count(*) FROM item") == "2"
"#,
        );
        assert_eq!(suite.databases_used_by(suite.pytest(TWO_WORKERS)), 1);
        assert_eq!(suite.seen().len(), 2);
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn workers_share_after_a_before_or_an_early_import_unless_the_key_says_otherwise() {
    let Some(suite) = Suite::new() else { return };
    suite.write("early.py", "");
    for (keys, options, count) in [
        ("per-worker = false", "", 1),
        ("before = 'true'", "", 1),
        ("", "-p app", 1),
        ("before = 'true'\nper-worker = true", "-p early", 2),
    ] {
        suite.shop.add_keys(keys);
        let call = suite.prefixed_pytest(&format!("{TWO_WORKERS} {options}"));
        assert_eq!(suite.databases_used_by(call), count, "{keys} {options}");
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn the_line_about_kept_databases_names_the_worker_that_failed() {
    let Some(suite) = Suite::new() else { return };
    suite.write(
        "test_it.py",
        r#"
import app
def test_it(worker_id):
    app.sql(f"INSERT INTO item VALUES ('{worker_id}')")
    assert worker_id != "gw1"
"#,
    );
    for call in [
        suite.pytest(TWO_WORKERS),
        suite.prefixed_pytest(TWO_WORKERS),
    ] {
        let (_, stderr) = outputs(call, 1);
        let rows = "SELECT name FROM item ORDER BY 1";
        assert_eq!(
            suite.shop.server.sql_in(kept_database(&stderr), rows),
            "gw1\nseed"
        );
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn a_crashed_workers_copy_is_kept_and_its_replacement_gets_a_fresh_one() {
    for suite in Suite::for_each_version() {
        // The first replacement crashes, so that its database is not also the first in order of name.
        suite.write(
            "test_it.py",
            r#"
import app, os
if os.environ["PYTEST_XDIST_WORKER"] == "gw0":
    app.sql("INSERT INTO item VALUES ('collection')")
    os._exit(1)
def test_crash():
    app.sql("INSERT INTO item VALUES ('crash')")
    os._exit(1)
def test_next(): app.note(app.sql("SELECT name FROM item"))
"#,
        );
        let (_, stderr) = outputs(suite.pytest("-n1"), 1);
        assert_eq!(suite.seen(), ["seed"]);
        let rows = "SELECT name FROM item ORDER BY 1";
        assert_eq!(
            suite.shop.server.sql_in(kept_database(&stderr), rows),
            "crash\nseed"
        );
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn a_worker_without_a_copy_loads_nothing_and_ends_the_session_with_the_cause() {
    for suite in Suite::for_each_version() {
        // This hook runs after the plan has been made. From then on the role cannot log in.
        suite.write(
            "conftest.py",
            r#"
import app, os, subprocess
app.note(os.environ.get("PYTEST_XDIST_WORKER", "controller"))
def pytest_xdist_newgateway():
    subprocess.run(["psql", "-Xqc", "ALTER ROLE ci PASSWORD 'changed'", "postgres"])
"#,
        );
        let (stdout, stderr) = outputs(suite.pytest("-n2"), 125);
        let output = stdout + &stderr;
        assert!(
            output.contains("its database could not be made"),
            "{output}"
        );
        assert!(
            output.contains("password authentication failed"),
            "{output}"
        );
        assert!(!output.contains("replacing crashed worker"), "{output}");
        assert_eq!(suite.seen(), ["controller"]);
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn a_worker_must_not_go_back_to_the_runs_database() {
    let Some(suite) = Suite::new() else { return };
    suite.write(
        "conftest.py",
        "import os\nos.environ['DATABASE_URL'] = os.environ['DATABASE_URL'].replace('_0_test', '_test')",
    );
    let refused = suite.pytest("-n1").assert().code(125);
    refused.stdout(contains("has replaced DATABASE_URL"));
    assert!(suite.seen().is_empty());
}

#[test]
#[ignore = "slow: starts pytest"]
fn a_plain_session_names_its_kept_database_before_it_exits_and_has_no_pgservice() {
    let Some(suite) = Suite::new() else { return };
    suite.write("test_it.py", &format!("{NOTING_TEST}    assert False\n"));
    let line = format!("sh -c '{PYTEST}; echo prompt >&2'");
    let (_, stderr) = outputs(suite.shell(&line).env("PGSERVICE", "missing"), 0);
    assert_eq!(suite.seen(), [kept_database(&stderr)]);
    assert!(stderr.ends_with("\nprompt"), "{stderr}");
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn ctrl_c_drops_the_databases() {
    let Some(suite) = Suite::new() else { return };
    suite.write(
        "test_it.py",
        // Python would not notice a signal that came just before a long sleep.
        &format!("{NOTING_TEST}    import time\n    for _ in range(12000): time.sleep(0.05)\n"),
    );
    for (options, count) in [("", 1), (TWO_WORKERS, 2)] {
        let mut run = suite.pytest(options).start();
        wait_until("the tests run", || suite.seen().len() == count);
        run.signal_group(SIGINT);
        run.finish().code(2).stderr(contains("kept").not());
        suite
            .seen()
            .iter()
            .for_each(|name| suite.shop.await_dropped(name));
    }
}

#[test]
#[ignore = "slow: starts pytest with workers"]
fn each_call_of_pytest_main_gets_new_databases_and_restores_the_environment() {
    let Some(suite) = Suite::new() else { return };
    suite.write(
        "twice.py",
        r#"
import os, pytest
for _ in range(2):
    assert pytest.main(["-p", "runlock.plugin", "-n1"]) == 0
    assert [name for name in os.environ if "PG" in name or "POSTGRES" in name or "DATABASE" in name] == ["PGSERVICE"]
"#,
    );
    let call = suite.shell("python3 twice.py").env("PGSERVICE", "missing");
    assert_eq!(suite.databases_used_by(call), 2);
}

#[test]
#[ignore = "slow: starts pytest"]
fn runlock_fresh_builds_the_template_again_with_and_without_the_prefix() {
    let Some(suite) = Suite::new() else { return };
    printed(suite.shop.run("", "true"));
    assert_eq!(suite.databases_used_by(suite.pytest("--runlock-fresh")), 1);
    assert_eq!(suite.shop.setups(), 2);
    let call = suite.prefixed_pytest(&format!("--runlock-fresh {TWO_WORKERS}"));
    assert_eq!(suite.databases_used_by(call), 2);
    assert_eq!(suite.shop.setups(), 3);
}

#[test]
#[ignore = "slow: starts Django"]
fn pytest_django_tests_in_the_copy_and_migrates_only_for_create_db() {
    for suite in Suite::for_each_version() {
        suite.use_django_example();
        for (options, databases, migrations) in [(TWO_WORKERS, 2, 1), ("--create-db", 1, 2)] {
            assert_eq!(suite.databases_used_by(suite.pytest(options)), databases);
            let is_copy = |name: &String| name.starts_with("runlock_") && name.ends_with("_test");
            assert!(suite.seen().iter().all(is_copy), "{:?}", suite.seen());
            assert_eq!(suite.shop.setups(), migrations, "{options}");
        }
    }
}

#[test]
#[ignore = "slow: starts Django"]
fn django_builds_its_own_databases_for_other_aliases_and_for_workers_that_share() {
    let Some(suite) = Suite::new() else { return };
    suite.use_django_example();
    suite.write(
        "two_aliases.py",
        "from shop.settings import *\ndel DATABASES['default']['TEST']\n\
         DATABASES['other'] = {**DATABASES['default'], 'NAME': 'shop'}",
    );
    suite
        .pytest("--ds two_aliases test_it.py")
        .assert()
        .success();
    assert_eq!(suite.shop.s.read("setups"), "default\nother\n");
    assert!(suite.seen()[0].starts_with("runlock_"));
    assert_eq!(suite.seen()[1], "test_shop");
    assert!(!suite.shop.databases().contains("test_shop"));

    let settings = suite.shop.s.read("main/.runlock.toml");
    suite.write(".runlock.toml", &format!("{settings}per-worker = false\n"));
    let call = suite.pytest(&format!("--reuse-db {TWO_WORKERS} test_it.py"));
    assert_eq!(suite.databases_used_by(call), 2);
    assert!(suite.seen().iter().all(|name| name.contains("_test_gw")));
}

#[test]
#[ignore = "slow: starts Django"]
fn manage_py_test_uses_the_copy_and_without_runlock_leaves_the_developers_database_alone() {
    let Some(suite) = Suite::new() else { return };
    suite.use_django_example();
    for _ in 0..2 {
        let call = suite.shell("runlock -- python manage.py test --keepdb");
        assert_eq!(suite.databases_used_by(call), 1);
        assert_eq!(suite.shop.setups(), 1);
    }
    let call = suite.shell("python manage.py test --keepdb");
    call.env("DATABASE_URL", suite.shop.url("shop"))
        .assert()
        .success();
    assert_eq!(suite.seen(), ["test_shop"]);
}
