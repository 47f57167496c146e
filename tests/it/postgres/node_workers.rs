//! A database for each worker of vitest and jest, and for their watchers.

use std::collections::BTreeSet;

use super::shop::{Shop, outputs};
use crate::support::node::{NodeRunner, node_installations};
use crate::support::*;

/// What the test files share. `note` logs the database that the URL leads to, after checking that the other variables
/// and a child process agree. `meet` waits until that many notes exist, so that the files must run at the same time.
const HELPERS: &str = r"
const fs = require('node:fs'), { execFileSync } = require('node:child_process');
const log = `${process.env.SHOP}/notes`, atImport = process.env.DATABASE_URL;
const sql = (text) => execFileSync('sql', [text], { encoding: 'utf8' }).trim();
const note = (kind) => {
  const name = sql('SELECT current_database()');
  expect(atImport.split('/').pop()).toBe(name);
  expect(process.env.PGDATABASE).toBe(name);
  expect(process.env.PGSERVICE).toBe(undefined);
  fs.appendFileSync(log, `${kind} ${name}\n`);
};
const until = async (isDone) => { while (!isDone()) await new Promise((done) => setTimeout(done, 20)); };
const meet = (count) => until(() => fs.readFileSync(log, 'utf8').match(/^test /gm).length >= count);
";
const MEET: &str = "note('test'); await meet(2);";
/// A statement for code that runs outside the tests. It logs the database in the real `process.env`.
const NOTE_OUTSIDE: &str =
    "appendFileSync(`${process.env.SHOP}/notes`, `outside ${process.env.PGDATABASE}\\n`);";

struct Project {
    shop: Shop,
    runner: NodeRunner,
    is_vitest_3: bool,
}

/// A project for each version of each of `runners`.
fn projects(runners: &'static [NodeRunner]) -> impl Iterator<Item = Project> {
    node_installations().into_iter().flat_map(|installation| {
        runners.iter().filter_map(move |&runner| {
            let shop = Shop::new()?;
            runner.install(&shop.s, &installation);
            shop.s.write("main/package.json", "{}");
            let manifest = shop.s.read("node_modules/vitest/package.json");
            let project = Project {
                shop,
                runner,
                is_vitest_3: manifest.contains(r#""version": "3."#),
            };
            project.configure("");
            eprintln!("{} of {}", runner.name(), installation.display());
            Some(project)
        })
    })
}

const BOTH: &[NodeRunner] = &[NodeRunner::Vitest, NodeRunner::Jest];

impl Project {
    fn configure(&self, settings: &str) {
        let settings = format!("maxWorkers: 2, testTimeout: 600000, {settings}");
        self.runner
            .configure_in(&self.shop.s, "main", "{}", &settings);
    }

    fn write_test(&self, name: &str, body: &str) {
        let text = format!("{HELPERS} test('it', async () => {{ {body} }});");
        self.shop.s.write(&format!("main/{name}.test.js"), text);
    }

    fn write_tests(&self, names: &[&str], body: &str) {
        names.iter().for_each(|name| self.write_test(name, body));
    }

    /// A watcher may miss an edit that comes just as it starts, so this edits the test `a` until the edit is seen.
    fn edit_until(&self, body: &str, is_seen: impl Fn() -> bool) {
        let mut looks = 0;
        wait_until("the watcher starts a round", || {
            if looks % 150 == 0 {
                self.write_test("a", &format!("{body} /* {looks} */"));
            }
            looks += 1;
            is_seen()
        });
    }

    fn call(&self, prefix: &str, words: &str) -> Call<'_> {
        self.shop.s.write("notes", "");
        let line = format!("exec {prefix} ../{} {words}", self.runner.program());
        self.shop.inside(self.shop.s.shell(&line))
    }

    /// jest would run a few files in band if its cache showed that they are quick.
    fn run_with(&self, prefix: &str, words: &str) -> Call<'_> {
        let own = match self.runner {
            NodeRunner::Vitest => "run --reporter=dot",
            NodeRunner::Jest => "--no-cache --reporters=default",
        };
        self.call(prefix, &format!("{words} {own}"))
    }

    fn run(&self) -> Call<'_> {
        self.run_with("", "")
    }

    fn noted(&self, kind: &str) -> Vec<String> {
        let notes = self.shop.s.read("notes");
        let names = notes.lines().filter_map(|line| line.strip_prefix(kind));
        names.map(|name| name.trim().to_owned()).collect()
    }

    fn databases(&self, kind: &str) -> BTreeSet<String> {
        self.noted(kind).into_iter().collect()
    }

    /// Runs tests that must pass on `count` databases, which must then be dropped.
    #[track_caller]
    fn passes_on(&self, call: Call, count: usize) {
        call.assert().success();
        let used = self.databases("test");
        assert_eq!(used.len(), count, "{used:?}");
        for name in used {
            assert!(name.starts_with("runlock_"), "{name}");
            self.shop.await_dropped(&name);
        }
    }

    /// Writes a test environment that notes its database as it is imported, and returns the setting for it.
    fn custom_environment(&self) -> &'static str {
        let s = &self.shop.s;
        match self.runner {
            NodeRunner::Vitest => {
                let text = format!(
                    "import {{ appendFileSync }} from 'node:fs'; {NOTE_OUTSIDE}
                     export default {{ name: 'own', {}: 'ssr', setup: () => ({{ teardown() {{}} }}) }};",
                    if self.is_vitest_3 { "transformMode" } else { "viteEnvironment" }
                );
                s.write("main/own.mjs", text);
                "environment: './own.mjs',"
            }
            NodeRunner::Jest => {
                let text = format!(
                    "const {{ appendFileSync, realpathSync }} = require('node:fs'); {NOTE_OUTSIDE}
                     const paths = [realpathSync('../node_modules/jest')];
                     module.exports = require(require.resolve('jest-environment-node', {{ paths }})).default;"
                );
                s.write("main/own.js", text);
                "testEnvironment: './own.js',"
            }
        }
    }

    /// Writes a global set-up or teardown that notes its database.
    fn write_global_script(&self) {
        let text = format!(
            "import {{ appendFileSync }} from 'node:fs'; export default () => {{ {NOTE_OUTSIDE} }};"
        );
        self.shop.s.write("main/global.mjs", text);
    }
}

#[test]
fn each_worker_has_one_copy_before_the_projects_code_is_imported() {
    for project in projects(BOTH) {
        let own_values = match project.runner {
            NodeRunner::Vitest => "env: { DATABASE_URL: 'postgres:///shop', PGSERVICE: 'mine' },",
            NodeRunner::Jest => "",
        };
        project.configure(&format!("{} {own_values}", project.custom_environment()));
        project.write_tests(&["a", "b", "c"], MEET);
        for prefix in ["", "runlock --"] {
            project.passes_on(project.run_with(prefix, "").env("PGSERVICE", "mine"), 2);
            assert_eq!(project.databases("outside"), project.databases("test"));
        }
    }
}

#[test]
fn workers_share_a_database_that_a_global_setup_may_have_prepared() {
    for project in projects(BOTH) {
        project.write_global_script();
        project.configure("globalSetup: './global.mjs',");
        project.write_tests(&["a", "b"], MEET);
        project.passes_on(project.run(), 1);
        assert_eq!(project.databases("outside"), project.databases("test"));
    }
}

#[test]
#[ignore = "slow"]
fn every_pool_of_vitest_gives_each_worker_a_copy() {
    for project in projects(&[NodeRunner::Vitest]) {
        project.write_tests(&["a", "b", "c"], MEET);
        for settings in [
            "pool: 'threads',",
            "pool: 'threads', isolate: false,",
            "pool: 'forks', isolate: false,",
            "pool: 'vmForks',",
            "pool: 'vmThreads',",
        ] {
            project.configure(settings);
            project.passes_on(project.run(), 2);
        }
    }
}

#[test]
fn projects_with_different_pools_never_share_a_copy() {
    for project in projects(&[NodeRunner::Vitest]) {
        project.write_tests(&["a", "b"], MEET);
        project.configure(
            "projects: [['a', 'forks'], ['b', 'threads']].map(([name, pool]) => (
               { extends: true, test: { name, pool, include: [`${name}.test.js`] } })),",
        );
        project.passes_on(project.run(), 2);
    }
}

#[test]
fn jest_gives_threads_a_copy_each_and_restores_its_own_variables_after_running_in_band() {
    for project in projects(&[NodeRunner::Jest]) {
        project.write_tests(&["a", "b"], MEET);
        project.configure("workerThreads: true,");
        project.passes_on(project.run(), 2);

        project.write_tests(&["a", "b"], "note('test');");
        project.write_global_script();
        project.configure("globalTeardown: './global.mjs',");
        project.passes_on(project.run_with("", "--runInBand"), 1);
        let outside = project.noted("outside");
        assert!(outside[0].starts_with("runlock_"), "{outside:?}");
        assert_ne!(outside[0], project.noted("test")[0]);
    }
}

#[test]
fn the_kept_database_is_that_of_the_worker_whose_test_failed() {
    for project in projects(BOTH) {
        // With `isolate: false`, the failure comes in the second file of a process.
        if project.runner == NodeRunner::Vitest {
            project.configure("isolate: false,");
        }
        let fails_last = "note('test'); await meet(2);
            if (sql(\"INSERT INTO item VALUES ('test'); SELECT count(*) FROM item\") === '3') {
              note('failed'); throw new Error('no');
            }";
        project.write_tests(&["a", "b", "c"], fails_last);
        // The line must be in the file by the time that the runner exits.
        project.run_with("", "2>../errors").assert().code(1);
        let errors = project.shop.s.read("errors");
        let failed = &project.noted("failed")[0];
        let line = errors.lines().find(|line| line.contains("psql"));
        assert!(line.is_some_and(|line| line.contains(failed)), "{errors}");
        let rows = project
            .shop
            .server
            .sql_in(failed, "SELECT count(*) FROM item");
        assert_eq!(rows, "3");
    }
}

#[test]
fn the_replacement_of_a_crashed_worker_gets_a_fresh_copy() {
    for project in projects(BOTH) {
        // The first file to run crashes. jest runs it again, and vitest goes on to the next.
        let crash = match project.runner {
            NodeRunner::Vitest => "process.kill(process.pid, 'SIGKILL');",
            NodeRunner::Jest => "process.exit(1);",
        };
        let body = format!(
            "note('test');
             fs.appendFileSync(log, `rows ${{sql('SELECT count(*) FROM item')}}\\n`);
             if (!fs.existsSync('crashed')) {{
               fs.writeFileSync('crashed', ''); sql(\"INSERT INTO item VALUES ('test')\"); {crash}
             }}"
        );
        project.write_test("a", &body);
        match project.runner {
            NodeRunner::Vitest => project.write_test("b", &body),
            // A memory limit makes jest use a worker even for one file.
            NodeRunner::Jest => project.configure("workerIdleMemoryLimit: '4GB',"),
        }
        let code = i32::from(project.runner == NodeRunner::Vitest);
        let (_, errors) = outputs(project.run_with("", "--maxWorkers=1"), code);
        // A crash ends the whole run in vitest 3.
        if project.is_vitest_3 && project.noted("rows").len() == 1 {
            continue;
        }
        assert_eq!(project.noted("rows"), ["1", "1"], "{errors}");
        assert_eq!(project.databases("test").len(), 1);
    }
}

#[test]
fn a_worker_whose_copy_cannot_be_made_runs_no_test() {
    for project in projects(BOTH) {
        // The template disappears after the run's own copy has been made, and before there is a spare.
        project.shop.add_keys("per-worker = true\nbefore = 'touch ../prepared; until [ -e ../go ]; do sleep 0.02; done'");
        project.write_tests(&["a", "b"], "note('test');");
        let mut run = project.run_with("", ">../output 2>&1").start();
        wait_until("before runs", || project.shop.s.path("prepared").exists());
        for name in project.shop.databases() {
            if !name.ends_with("_test") {
                project.shop.server.sql(&format!("DROP DATABASE {name}"));
            }
        }
        project.shop.s.write("go", "");
        run.finish().code(1);
        let output = project.shop.s.read("output");
        assert!(
            output.contains("its database could not be made"),
            "{output}"
        );
        assert_eq!(project.noted("test"), [""; 0]);
    }
}

#[test]
fn ctrl_c_drops_the_databases_and_removes_the_workers_markers() {
    for project in projects(BOTH) {
        project.write_tests(&["a", "b"], "note('test'); await meet(3);");
        let run = project.run().start();
        wait_until("both tests run", || project.noted("test").len() == 2);
        let has_markers = || {
            let marks = project.shop.s.names_in("locks/marks");
            marks.iter().any(|name| name.starts_with("workers."))
        };
        assert!(has_markers());
        run.signal_group(SIGINT);
        wait_until("the copies are dropped", || {
            project.shop.databases_ending_in("_test").is_empty()
        });
        wait_until("the markers are removed", || !has_markers());
    }
}

#[test]
fn a_watcher_keeps_its_databases_until_it_ends_and_stops_when_the_inputs_change() {
    for project in projects(BOTH) {
        let (shop, s) = (&project.shop, &project.shop.s);
        let body = "fs.appendFileSync(log, `rows ${sql(\"INSERT INTO item VALUES ('test'); SELECT count(*) FROM item\")}\\n`); note('test');";
        let await_idle = || wait_until("the round ends", || s.status()["holders"][0].is_null());
        project.write_test("a", body);
        let words = match project.runner {
            NodeRunner::Vitest => "--watch >../output 2>&1",
            NodeRunner::Jest => "--watchAll >../output 2>&1",
        };
        let mut watcher = project.call("", words).start();
        wait_until("the first round runs", || !project.noted("test").is_empty());
        await_idle();

        outputs(shop.run("", "true"), 0);
        outputs(shop.runlock("clean"), 0);
        project.edit_until(body, || project.noted("test").len() >= 2);
        await_idle();
        assert_eq!(project.noted("rows")[..2], ["2", "3"]);
        assert_eq!(project.databases("test").len(), 1);

        // Change the inputs under the lock, because an extra edit may have started one more round.
        outputs(
            shop.run(
                "--no-config",
                "echo 'CREATE TABLE other ();' >migrations/2.sql",
            ),
            0,
        );
        let rounds = project.noted("test").len();
        project.edit_until(body, || s.read("output").contains("restart"));
        watcher.finish().code(FAILURE);
        assert_eq!(project.noted("test").len(), rounds);
        wait_until("the copies are dropped", || {
            shop.databases_ending_in("_test").is_empty()
        });
    }
}

#[test]
fn a_worker_that_crashed_in_one_round_of_a_watcher_gets_a_fresh_copy_in_the_next() {
    // jest replaces a worker within the round, and a crash ends vitest 3.
    for project in projects(&[NodeRunner::Vitest]).filter(|project| !project.is_vitest_3) {
        let s = &project.shop.s;
        let count = "fs.appendFileSync(log, `rows ${sql('SELECT count(*) FROM item')}\\n`);";
        let crash =
            "sql(\"INSERT INTO item VALUES ('test')\"); process.kill(process.pid, 'SIGKILL');";
        project.write_test("a", &format!("{count} {crash}"));
        let _watcher = project.call("", "--watch --maxWorkers=1").start();
        wait_until("the first round runs", || !project.noted("rows").is_empty());
        wait_until("the round ends", || s.status()["holders"][0].is_null());
        project.edit_until(count, || project.noted("rows").len() >= 2);
        assert_eq!(project.noted("rows")[..2], ["1", "1"]);
    }
}
