//! A project with a `postgres` resource, and a server of its own.

use std::collections::BTreeSet;

use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::*;

/// `setup` logs itself, runs the script `on-setup`, and applies the migrations.
pub const SETTINGS: &str = r#"use = ["db"]
[resources.db]
postgres = "DATABASE_URL"
setup = 'echo setup >>"$SHOP/setups"; . "$SHOP/on-setup"; cat migrations/*.sql | sql'
inputs = ["migrations"]
"#;
pub const SCHEMA: &str = "CREATE TABLE item (name text); INSERT INTO item VALUES ('seed');\n";
/// Commands for a suite. `sql` is a program that sends its input, or its argument, to `DATABASE_URL`.
pub const PRINT_DATABASE: &str = "sql 'SELECT current_database()'";
pub const PRINT_ROWS: &str = "sql 'SELECT name FROM item ORDER BY 1'";
pub const ADD_ROW: &str = "sql \"INSERT INTO item VALUES ('test')\"";

/// The main worktree is the folder `main`. Its `.env` names the developer's database, `shop`, which the role `ci` owns.
///
/// When this is dropped, it checks that the developer's database still has exactly its one row.
pub struct Shop {
    pub s: Sandbox,
    pub server: Postgres,
}

impl Shop {
    pub fn new() -> Option<Self> {
        Self::with_server_settings("")
    }

    pub fn with_server_settings(settings: &str) -> Option<Self> {
        let programs = Postgres::programs();
        if lacks("PostgreSQL's initdb", programs.is_some()) {
            return None;
        }
        let shop = Self {
            s: Sandbox::new(),
            server: Postgres::new(&[], settings),
        };
        shop.server.sql("ALTER ROLE ci CREATEDB");
        shop.server.sql("CREATE DATABASE shop OWNER ci");
        shop.server.sql_in(
            "shop",
            "SET ROLE ci; CREATE TABLE item (name text); INSERT INTO item VALUES ('mine')",
        );
        // Wait until the session above appears in the server's statistics. If it appeared during a run, runlock would
        // warn that the suite had written to the developer's database.
        let counted = "SELECT sessions > 0 FROM pg_stat_database WHERE datname = 'shop'";
        wait_until("the server counts the session", || {
            shop.server.sql(counted) == "t"
        });

        let sql =
            "#!/bin/sh\nexec psql -XAtq -v ON_ERROR_STOP=1 ${1:+-c \"$1\"} \"${DATABASE_URL:?}\"\n";
        shop.s.write("sql", sql);
        let install = "mkdir -p tools && install sql tools/sql && ln -s \"$PSQL\" tools/psql";
        shop.s
            .shell(install)
            .env("PSQL", programs?.join("psql"))
            .assert()
            .success();
        shop.s.repository("main", None);
        shop.check_out("main");
        shop.s
            .write("main/.env", format!("DATABASE_URL={}\n", shop.url("shop")));
        shop.on_setup("");
        Some(shop)
    }

    pub fn url(&self, database: &str) -> String {
        format!(
            "postgres://ci:{PASSWORD}@127.0.0.1:{}/{database}",
            self.server.port
        )
    }

    /// Gives a worktree the settings and the first migration, and creates it first if necessary. It gets no `.env`.
    pub fn check_out(&self, worktree: &str) {
        if !self.s.path(worktree).exists() {
            self.s.worktree("main", worktree);
        }
        self.s.write(&format!("{worktree}/.runlock.toml"), SETTINGS);
        self.s
            .write(&format!("{worktree}/migrations/1.sql"), SCHEMA);
    }

    /// Adds lines to the resource in the main worktree.
    pub fn add_keys(&self, lines: &str) {
        self.s
            .write("main/.runlock.toml", format!("{SETTINGS}{lines}\n"));
    }

    pub fn on_setup(&self, script: &str) {
        self.s.write("on-setup", script);
    }

    /// How many times `setup` has started.
    pub fn setups(&self) -> usize {
        self.s.read("setups").lines().count()
    }

    /// Puts a call in the main worktree. Its `$SHOP` is the folder of the sandbox.
    pub fn inside<'a>(&self, call: Call<'a>) -> Call<'a> {
        call.dir("main").env("SHOP", self.s.path(""))
    }

    pub fn runlock(&self, words: &str) -> Call<'_> {
        self.inside(self.s.runlock(words))
    }

    /// A run of a shell script.
    pub fn run(&self, options: &str, script: &str) -> Call<'_> {
        self.runlock(options).args(["--", "sh", "-ec", script])
    }

    /// The databases on the server, other than PostgreSQL's own and the developer's.
    pub fn databases(&self) -> BTreeSet<String> {
        let names = self
            .server
            .sql("SELECT datname FROM pg_database WHERE oid >= 16384 AND datname <> 'shop'");
        names.lines().map(String::from).collect()
    }

    pub fn databases_ending_in(&self, suffix: &str) -> Vec<String> {
        self.databases()
            .into_iter()
            .filter(|name| name.ends_with(suffix))
            .collect()
    }

    #[track_caller]
    pub fn await_dropped(&self, name: &str) {
        wait_until(&format!("{name} is dropped"), || {
            !self.databases().contains(name)
        });
    }

    /// Waits until a database has no clients. The server's side of a session ends a moment after its client.
    #[track_caller]
    pub fn await_unused(&self, name: &str) {
        let clients = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}' AND usesysid IS NOT NULL"
        );
        wait_until("its clients have gone", || self.server.sql(&clients) == "0");
    }

    /// Waits until runlock has no session on the server, so that no spare is being made and nothing is being dropped.
    #[track_caller]
    pub fn await_rest(&self) {
        let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'runlock'";
        wait_until("runlock's sessions end", || {
            self.server.sql(sessions) == "0"
        });
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.server.sql_in("shop", "SELECT name FROM item"), "mine");
        }
    }
}

/// Runs a call that must end with `code`, and returns its standard output and its standard error, both trimmed.
#[track_caller]
pub fn outputs(call: Call, code: i32) -> (String, String) {
    let ended = call.assert().code(code);
    let output = ended.get_output();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    (text(&output.stdout), text(&output.stderr))
}

/// The standard output of a call that must succeed.
#[track_caller]
pub fn printed(call: Call) -> String {
    outputs(call, 0).0
}
