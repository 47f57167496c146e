//! The recipes in `examples/`, on real servers. In each, three worktrees on two schemas test at once, a fourth that
//! is new needs no set-up, and the developer's own data is left alone.

use std::os::unix::fs::symlink;

use crate::examples::with_worktrees;
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::*;

const WORKTREES: [&str; 4] = ["a", "b", "branch", "new"];
const COUNT_BRANCH_TABLES: &str = "SELECT count(*) FROM pg_tables WHERE tablename = 'branch'";

fn lacks_python(modules: &str) -> bool {
    let import = duct::cmd!("python3", "-c", format!("import {modules}"));
    lacks(modules, import.stderr_null().run().is_ok())
}

/// `start` gives a worktree's suite, which must stay at that worktree's stand-in.
fn side_by_side<'a>(s: &'a Sandbox, start: impl Fn(&str) -> Call<'a>) {
    let [old @ .., new] = WORKTREES;
    let runs = old.map(|name| start(name).until_up(name));
    for (name, mut run) in old.into_iter().zip(runs) {
        s.let_go(name);
        run.finish().success();
    }
    // A template serves every worktree. A slot is ready only for its last worktree, so a new one runs `setup` once.
    let stderr_of_a_run = || {
        let mut run = start(new).start();
        s.let_go(new);
        run.finish().success();
        run.stderr()
    };
    let file = s.read("new/.runlock.toml");
    let needs_setup = file.contains("\nsetup =") && !file.contains("\npostgres =");
    assert_eq!(!stderr_of_a_run().is_empty(), needs_setup);
    assert_eq!(stderr_of_a_run(), "");
}

/// The line that keeps a suite running, as a string in Python or JavaScript.
fn stay(s: &Sandbox, name: &str) -> Value {
    s.stand_in(name, "hold beside=w").into()
}

fn branch_tables(name: &str) -> u8 {
    (name == "branch").into()
}

/// A server with the developer's own database, `shop`.
struct ShopServer {
    server: Postgres,
    table: &'static str,
}

impl ShopServer {
    fn start(table: &'static str) -> Option<Self> {
        if lacks("PostgreSQL", Postgres::programs().is_some()) {
            return None;
        }
        let shop = Self {
            server: Postgres::new(&[], ""),
            table,
        };
        shop.server.sql("ALTER ROLE ci CREATEDB");
        shop.server.sql("CREATE DATABASE shop OWNER ci");
        shop.ask(&format!("CREATE TABLE {table} AS SELECT 'mine' AS name"));
        Some(shop)
    }

    fn ask(&self, query: &str) -> String {
        duct::cmd!("psql", "-XAtqc", query, self.server.url() + "?dbname=shop")
            .read()
            .unwrap()
    }

    fn call<'a>(&self, s: &'a Sandbox, worktree: &str, line: &str) -> Call<'a> {
        s.shell(&format!("exec {line}"))
            .dir(worktree)
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.server.port.to_string())
            .env("PGUSER", "ci")
            .env("PGPASSWORD", PASSWORD)
    }

    fn assert_untouched(&self) {
        assert_eq!(
            self.ask(&format!("SELECT name FROM {}", self.table)),
            "mine"
        );
    }
}

#[test]
#[ignore = "slow: runs a real framework on PostgreSQL from several worktrees"]
fn sqlalchemy_and_alembic_with_a_dotenv_that_names_the_developers_database() {
    if lacks_python("alembic, dotenv, psycopg") {
        return;
    }
    let Some(shop) = ShopServer::start("product") else {
        return;
    };
    let s = with_worktrees("sqlalchemy", &WORKTREES);
    s.write(
        "branch/alembic/versions/0002.py",
        "from alembic import op\nrevision, down_revision = '0002', '0001'\n\
         def upgrade(): op.execute('CREATE TABLE branch ()')",
    );
    side_by_side(&s, |name| {
        let test = format!(
            "import os, shop\ndef test_schema():\n  assert os.system({}) == 0\n  \
             assert shop.engine.connect().exec_driver_sql({COUNT_BRANCH_TABLES:?}).scalar() == {}",
            stay(&s, name),
            branch_tables(name)
        );
        s.write(&format!("{name}/test_schema.py"), test);
        shop.call(&s, name, "runlock -- pytest -q").with_python()
    });
    shop.assert_untouched();
}

#[test]
#[ignore = "slow: runs a real framework on PostgreSQL from several worktrees"]
fn a_node_suite_on_postgresql() {
    let Some(installation) = node::node_installations().into_iter().next() else {
        return;
    };
    let Some(shop) = ShopServer::start("product") else {
        return;
    };
    let s = with_worktrees("node-postgres", &WORKTREES);
    node::install_package(&s);
    symlink(installation.join("pg"), s.path("node_modules/pg")).unwrap();
    s.write(
        "branch/migrations/0002_branch.sql",
        "CREATE TABLE branch ();",
    );
    side_by_side(&s, |name| {
        let test = format!(
            "require('node:test')('schema', async () => {{
               require('node:child_process').execSync({});
               const pool = new (require('pg').Pool)({{ connectionString: process.env.DATABASE_URL }});
               const {{ rows }} = await pool.query({COUNT_BRANCH_TABLES:?});
               await pool.end();
               require('node:assert').equal(rows[0].count, {});
             }});",
            stay(&s, name),
            branch_tables(name)
        );
        s.write(&format!("{name}/schema.test.js"), test);
        shop.call(&s, name, "npm test --no-update-notifier")
    });
    shop.assert_untouched();
}

#[test]
fn redis_needs_no_set_up_and_keeps_the_developers_database() {
    if lacks_program("redis-server") || lacks_python("redis") {
        return;
    }
    let s = with_worktrees("redis", &WORKTREES);
    let ports = own_ports(1);
    let (port, _) = ports.split_once('-').unwrap();
    let _server = s
        .shell(&format!(
            "exec redis-server --bind 127.0.0.1 --port {port} --save '' >/dev/null"
        ))
        .start();
    let ask = |words: &str| s.shell(&format!("redis-cli -e -p {port} {words}")).assert();
    wait_until("the server answers", || {
        ask("set visits 7").get_output().status.success()
    });
    side_by_side(&s, |name| {
        for file in [".runlock.toml", "test_visits.py"].map(|file| format!("{name}/{file}")) {
            s.write(&file, s.read(&file).replace("6379", port));
        }
        let test = format!(
            "import os\ndef test_stay(): assert os.system({}) == 0",
            stay(&s, name)
        );
        s.write(&format!("{name}/test_stay.py"), test);
        s.shell("exec runlock -- pytest -q").dir(name).with_python()
    });
    let file = format!("{}/.runlock.toml", WORKTREES[0]);
    s.write(&file, s.read(&file).replace("{slot+1}", "{slot+16}"));
    let beyond_last_database = s.runlock("-- true").dir(WORKTREES[0]);
    beyond_last_database.assert().code(FAILURE);
    ask("get visits").stdout("7\n");
}

/// No engine runs here. A stand-in for `docker` notes its words, and has Compose itself read the settings.
#[test]
fn compose_gives_each_slot_its_own_project_and_port_and_takes_it_down() {
    if lacks_program("docker-compose") {
        return;
    }
    let s = with_worktrees("compose", &["a", "b"]);
    s.write(
        "tools/docker",
        "#!/bin/sh\necho $2 >>steps; docker-compose config --format json >config.json",
    );
    s.shell("chmod +x tools/docker").assert().success();
    let runs = ["a", "b"].map(|name| s.suite(name, "", "hold beside=w").dir(name).until_up(name));
    for (slot, (name, mut run)) in ["a", "b"].into_iter().zip(runs).enumerate() {
        s.let_go(name);
        run.finish().success();
        let config = json(s.read(format!("{name}/config.json")).as_bytes());
        assert_eq!(config["name"], format!("shop_test_{slot}"));
        assert_eq!(
            config["services"]["db"]["ports"][0]["published"],
            (15432 + slot).to_string()
        );
        assert_eq!(s.read(format!("{name}/steps")), "down\nup\ndown\n");
    }
}
