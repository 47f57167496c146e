//! The pytest plugin: what it costs, and what a database for each worker and a ready template save.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cluster::{Cluster, load_schema, settings};
use crate::rig::{Locker, Rig, interleaved, paired, report, report_excess, report_ratios};

/// Installs this checkout's plugin with the binary under test, as `pip install --target` would.
const INSTALL: &str = r#"mkdir -p bin runlock-0.dist-info && ln -s "$1" bin/runlock && cp -R "$0" runlock &&
    printf 'Name: runlock\nVersion: 0\n' >runlock-0.dist-info/METADATA &&
    printf '[pytest11]\nrunlock = runlock.plugin\n' >runlock-0.dist-info/entry_points.txt &&
    ls runlock/*.py >runlock-0.dist-info/RECORD"#;

/// Each test checks that its worker has a copy of its own exactly if `PER_WORKER` says so.
const COPY_TESTS: &str = r#"import os, re, pytest

@pytest.mark.parametrize("number", range(4))
def test_database(number: int) -> None:
    is_own = re.search(r"_\d_test$", os.environ["PGDATABASE"]) is not None
    assert is_own == (os.environ["PER_WORKER"] == "true")
"#;

/// These tests fail if two workers share a database.
const WAITING_TESTS: &str = r#"import os, psycopg, pytest

@pytest.mark.parametrize("number", range(int(os.environ["TESTS"])))
def test_only_my_row(number: int) -> None:
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database:
        database.execute("DELETE FROM t0")
        database.execute("INSERT INTO t0 (id) VALUES (%s)", [number])
        database.execute("SELECT pg_sleep(0.1)")
        assert database.execute("SELECT id FROM t0").fetchall() == [(number,)]
"#;

const DJANGO_SETTINGS: &str = r#"import os, urllib.parse

url = urllib.parse.urlsplit(os.environ["DATABASE_URL"])
SECRET_KEY = "bench"
INSTALLED_APPS = ["shop"]
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:],
    "HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": url.password,
}}
"#;

const DJANGO_TEST: &str = r#"import os, django.db

def test_every_migration_is_applied(db: None) -> None:
    tables = django.db.connection.introspection.table_names()
    assert sum(name.startswith("shop_") for name in tables) == int(os.environ["MIGRATIONS"])
"#;

fn pytest(rig: &Rig, python: &Path, project: &Path, options: &[&str]) -> Locker {
    let site = rig.folder("site");
    if fs::create_dir(&site).is_ok() {
        let plugin = Path::new(env!("CARGO_MANIFEST_DIR")).join("python/runlock");
        let install = duct::cmd!("sh", "-c", INSTALL, plugin, rig.binary());
        install.dir(&site).run().unwrap();
    }
    let words = [&[python.to_str().unwrap(), "-m", "pytest"], options].concat();
    rig.locker("pytest", &words)
        .inside(project.into())
        .with("PYTHONPATH", site.to_str().unwrap())
        // Otherwise pytest would compile the tests anew in each session.
        .with("PYTHONDONTWRITEBYTECODE", "")
        .with("RUNLOCK_DIR", rig.folder("locks").to_str().unwrap())
}

pub fn plugin(rig: &Rig, python: &Path) {
    let project = rig.repository("python");
    let test = "def test_one():\n    assert 1 + 1 == 2\n";
    fs::write(project.join("test_one.py"), test).unwrap();
    let lockers = [
        ("without the plugin", "-pno:runlock"),
        ("no setting (at most 3 ms more)", "-pno:nothing"),
        ("holding the lock", "--runlock"),
    ]
    .map(|(name, option)| pytest(rig, python, &project, &[option]).named(name));
    report(
        "a pytest of one test",
        1.03,
        &paired(&lockers, rig.count(300), |locker| locker.time(&[])),
    );
}

fn project_with_tests(cluster: &Cluster, name: &str, keys: &str, tests: &str) -> PathBuf {
    let project = cluster.project(name, &(settings(&load_schema()) + keys), 0);
    fs::write(project.join("test_database.py"), tests).unwrap();
    project
}

pub fn worker_copies(rig: &Rig, python: &Path) {
    let cluster = Cluster::start(rig);
    let lockers = ["false", "true"].map(|value| {
        let key = format!("per-worker = {value}");
        let project = project_with_tests(&cluster, &format!("workers-{value}"), &key, COPY_TESTS);
        let locker = cluster.as_developer(pytest(rig, python, &project, &["-n4"]));
        let locker = locker.with("PER_WORKER", value).named(key);
        locker.time(&[]);
        locker
    });
    let rounds = rig.seconds(15);
    report_excess(
        "pytest -n 4, with spares ready",
        "50 ms",
        &paired(&lockers, rounds, |locker| cluster.time_at_rest(locker, &[])),
    );
    let without_spares = |locker: &Locker| {
        cluster.await_rest();
        cluster.drop_databases("_spare$");
        cluster.time_at_rest(locker, &[])
    };
    report_excess(
        "pytest -n 4, with no spare",
        "150 ms",
        &paired(&lockers, rounds, without_spares),
    );
}

pub fn worker_suite(rig: &Rig, python: &Path) {
    let cluster = Cluster::start(rig);
    let project = project_with_tests(&cluster, "worker-suite", "", WAITING_TESTS);
    let tests = rig.count(40).to_string();
    let lockers = [("one worker", "-n1"), ("four workers", "-n4")].map(|(name, option)| {
        let locker = cluster.as_developer(pytest(rig, python, &project, &[option]));
        locker.with("TESTS", &tests).named(name)
    });
    // This builds the template, and leaves spares for four workers.
    lockers[1].time(&[]);
    report(
        &format!("{tests} tests that each wait 100 ms on the database"),
        0.4,
        &interleaved(&lockers, rig.seconds(45), |locker| {
            cluster.time_at_rest(locker, &[])
        }),
    );
}

fn migration(number: usize) -> String {
    let dependency = match number.checked_sub(1) {
        Some(previous) => format!("('shop', 'step_{previous}')"),
        None => String::new(),
    };
    format!(
        "from django.db import migrations, models\n\n\
         class Migration(migrations.Migration):\n    \
             dependencies = [{dependency}]\n    \
             operations = [migrations.CreateModel('Table{number}', [\n        \
                 ('id', models.BigAutoField(primary_key=True)),\n        \
                 ('name', models.CharField(max_length=100, unique=True)),\n        \
                 ('body', models.TextField()),\n    \
             ])]\n"
    )
}

pub fn django(rig: &Rig, python: &Path) {
    let cluster = Cluster::start(rig);
    let resource = format!(
        "use = ['db']\n[resources.db]\npostgres = 'DATABASE_URL'\ninputs = ['shop/migrations']\n\
         setup = '{} -m django migrate -v0'\n",
        python.display()
    );
    let project = rig.project("django", &resource);
    fs::create_dir_all(project.join("shop/migrations")).unwrap();
    for (file, text) in [
        (".gitignore", "__pycache__/\n"),
        ("settings.py", DJANGO_SETTINGS),
        ("test_shop.py", DJANGO_TEST),
        ("shop/__init__.py", ""),
        ("shop/migrations/__init__.py", ""),
    ] {
        fs::write(project.join(file), text).unwrap();
    }
    let count = rig.count(100);
    for number in 0..count {
        let file = format!("shop/migrations/step_{number}.py");
        fs::write(project.join(file), migration(number)).unwrap();
    }
    // Each has a database of its own, because plain pytest-django would drop the one that `--reuse-db` keeps.
    let lockers = [
        ("plain pytest-django", "plain", &["-pno:runlock"][..]),
        ("--reuse-db", "reused", &["-pno:runlock", "--reuse-db"]),
        ("runlock", "developer", &[]),
    ]
    .map(|(name, database, options)| {
        pytest(rig, python, &project, options)
            .with("DJANGO_SETTINGS_MODULE", "settings")
            .with("DATABASE_URL", &cluster.url(database))
            .with("MIGRATIONS", &count.to_string())
            .named(name)
    });
    for locker in &lockers[1..] {
        locker.time(&[]);
    }
    let times = interleaved(&lockers, rig.seconds(45), |locker| {
        cluster.time_at_rest(locker, &[])
    });
    report_ratios(
        &format!("one Django test with {count} migrations (target for runlock: at most 0.5x)"),
        &times,
    );
    report("the same, against --reuse-db", 1.1, &times[1..]);
}
