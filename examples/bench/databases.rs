//! The `postgres` resource: what a fresh database costs in time, memory and disk space.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::cluster::{Cluster, load_schema, psql, settings};
use crate::ready::{Load, add_worktree, commit_all};
use crate::resident::{children, private_kib};
use crate::rig::{Locker, Rig, interleaved, report, report_ratios, run_true};

/// With this many rows in each table, the database has about 250 MB. With none, it has about 12 MB.
const SEED_ROWS: usize = 1950;
const PSQL_WITH_DROP: &str = "psql, dropping its last copy";

/// The same schema in a project that uses runlock and in a template that psql copies.
struct Rivals<'a> {
    cluster: &'a Cluster<'a>,
    /// psql comes first, as the yardstick.
    lockers: Vec<Locker>,
}

impl<'a> Rivals<'a> {
    fn new(cluster: &'a Cluster, name: &str, rows: usize) -> Self {
        let project = cluster.project(name, &settings(&load_schema()), rows);
        cluster.client().time(&["CREATE DATABASE original"]);
        let shell = cluster.rig.locker("sh", &["sh", "-c"]);
        shell
            .inside(project.clone())
            .with("DATABASE_URL", &cluster.url("original"))
            .time(&[&load_schema()]);
        let runlock = cluster.runlock(project);
        run_true(&runlock);
        let lockers = vec![cluster.client(), runlock];
        Self { cluster, lockers }
    }

    /// Times one fresh database. `number` keeps the names of psql's copies apart.
    fn time_one(locker: &Locker, number: usize) -> Duration {
        let create = |number| format!("CREATE DATABASE copy_{number} TEMPLATE original");
        match locker.name.as_str() {
            "psql" => locker.time(&[&create(number)]),
            PSQL_WITH_DROP => {
                let drop = "DROP DATABASE IF EXISTS copy_0";
                locker.time(&[
                    "SET client_min_messages = warning",
                    "-c",
                    drop,
                    "-c",
                    &create(0),
                ])
            }
            _ => run_true(locker),
        }
    }

    /// Drops psql's copies and lets the server come to rest before each sample.
    fn compare(&self, targets: &str, seconds: usize, sample: impl Fn(&Locker) -> Duration) {
        let from_rest = |locker: &Locker| {
            self.cluster.drop_databases("^copy_");
            self.cluster.await_rest();
            sample(locker)
        };
        let times = interleaved(&self.lockers, self.cluster.rig.seconds(seconds), from_rest);
        let size = self.cluster.megabytes("^original$");
        report_ratios(
            &format!("a fresh database of {size:.0} MB ({targets})"),
            &times,
        );
    }
}

pub fn small(rig: &Rig) {
    Rivals::new(&Cluster::start(rig), "database-small", 0).compare(
        "target: at most 0.5x; goal: 0.25x",
        12,
        |locker| Rivals::time_one(locker, 0),
    );
}

pub fn large(rig: &Rig) {
    Rivals::new(&Cluster::start(rig), "database-large", SEED_ROWS).compare(
        "target: at most 0.1x; goal: 0.05x",
        20,
        |locker| Rivals::time_one(locker, 0),
    );
}

pub fn back_to_back(rig: &Rig) {
    let calls = rig.count(6);
    let mean_of_series = |locker: &Locker| {
        // The first call takes the spare that is ready, so it does not count.
        Rivals::time_one(locker, 0);
        let times = (1..=calls).map(|number| Rivals::time_one(locker, number));
        times.sum::<Duration>() / calls as u32
    };
    let cluster = Cluster::start(rig);
    let mut rivals = Rivals::new(&cluster, "database-back-to-back", 0);
    rivals
        .lockers
        .insert(1, cluster.client().named(PSQL_WITH_DROP));
    rivals.compare("with no pause between calls; no target", 15, mean_of_series);
}

pub fn worktrees(rig: &Rig) {
    let cluster = Cluster::start(rig);
    // The schema is loaded during the sleep, so that `setup` takes as long as in the measure with ordinary slots.
    let setup = format!("{} & {} && wait", Load::setup(rig), load_schema());
    let repository = cluster.project("database-worktrees", &settings(&setup), 0);
    let load = Load::new(rig, repository, "schema.sql");
    let suite = Load::suite(rig);
    let own_database = |worktree: &Path, run| {
        let name = worktree.file_name().unwrap().to_str().unwrap();
        let shell = rig.locker("sh", &["sh", "-c"]).inside(worktree.into());
        let shell = shell.with("DATABASE_URL", &cluster.url(name));
        let preparation = if run == 0 {
            let create = format!("CREATE DATABASE \"{name}\"");
            cluster.client().time(&[&create]) + shell.time(&[&setup])
        } else {
            Duration::ZERO
        };
        preparation + shell.time(&[&suite])
    };
    let with_runlock = |worktree: &Path, _| {
        let runlock = cluster.runlock(worktree.into());
        runlock.time(&["sh", "-c", &suite])
    };
    load.mean_result_time("earlier", with_runlock);
    cluster.await_rest();
    let copies = load.mean_result_time("copies", with_runlock);
    cluster.await_rest();
    let own = load.mean_result_time("own", own_database);
    report_ratios(
        "new worktrees' mean time to result (target: at most 0.65x; goal: 0.56x)",
        &[
            ("a database for each worktree".into(), own),
            ("runlock".into(), copies),
        ],
    );
}

fn worktrees_of(rig: &Rig, name: &str, count: usize) -> Vec<PathBuf> {
    let repository = rig.folder(name);
    commit_all(&repository);
    let add = |number| add_worktree(&repository, rig.folder(&format!("{name}-{number}")));
    (0..count).map(add).collect()
}

pub fn cold(rig: &Rig) {
    let cluster = Cluster::start(rig);
    let log = rig.folder("setups");
    let setup = format!("echo >>{}; {}", log.display(), load_schema());
    cluster.project("database-cold", &settings(&setup), 0);
    let start = |worktree| {
        let runlock = cluster.runlock(worktree);
        runlock.command(&["true"]).spawn().unwrap()
    };
    let calls = Vec::from_iter(worktrees_of(rig, "database-cold", 4).into_iter().map(start));
    for mut call in calls {
        assert!(call.wait().unwrap().success());
    }
    println!("\nfour worktrees that start at once, with no template (target: 1)");
    let setups = fs::read_to_string(log).unwrap().lines().count();
    println!("  {:<34}{setups:>9}", "runs of setup");
}

pub fn space(rig: &Rig) {
    let cluster = Cluster::start(rig);
    let project = cluster.project("database-space", &settings(&load_schema()), 0);
    // Every run has its own schema, connects and fails. Ten such runs go past each of the bounds.
    let suite = format!("{} -Xc SELECT; exit 1", psql());
    for worktree in worktrees_of(rig, "database-space", rig.count(10)) {
        Load::change(&worktree, "schema.sql");
        let mut run = cluster.runlock(worktree).command(&["sh", "-c", &suite]);
        assert_eq!(run.stderr(Stdio::null()).status().unwrap().code(), Some(1));
        cluster.await_rest();
    }
    println!("\nwhat failed runs leave on the server (target: at most 8 of each kind)");
    for (kind, pattern) in [
        ("templates", "_template$"),
        ("spares", "_spare$"),
        ("kept databases", "_test$"),
        ("in all", "^runlock_"),
    ] {
        let (count, size) = (cluster.databases(pattern).len(), cluster.megabytes(pattern));
        println!("  {kind:<34}{count:>9}{size:>9.0} MB");
    }

    let mut run = cluster.runlock(project).hold("true");
    // The link is the oldest child that has no child of its own.
    let is_link = |pid: &u32| children(*pid).is_empty();
    let link = children(run.id()).into_iter().find(is_link).unwrap();
    println!("\nthe process that talks to the server during a run (no target)");
    println!("  {:<34}{:>9} KiB private", "link", private_kib(link));
    run.wait().unwrap();
}

/// Compares this build with those of `--beside`, in projects that have no `postgres` resource.
pub fn unused(rig: &Rig) {
    let resource = "use = ['db']\n[resources.db]\nslots = 4\nenv = { DB = 'db{slot}' }\n";
    for (title, repository) in [
        ("a call with no .runlock.toml", rig.folder("app")),
        (
            "a call with an ordinary resource",
            rig.project("no-postgres", resource),
        ),
    ] {
        let ours = rig.runlock("flock", "locks", &["-q"]).inside(repository);
        let ours = ours.named("runlock");
        let mut lockers = rig.in_other_builds(&ours);
        if lockers.is_empty() {
            return println!("\nnot measured; give --beside");
        }
        lockers.push(ours);
        report(title, 1.0, &interleaved(&lockers, rig.count(500), run_true));
    }
}
