//! A PostgreSQL server with default settings, and projects that have a `postgres` resource on it.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use crate::postgres::{PASSWORD, Postgres};
use crate::rig::{Locker, Rig};

pub const TABLES: usize = 100;
const AWAIT_STEP: Duration = Duration::from_millis(20);

pub struct Cluster<'a> {
    pub rig: &'a Rig,
    server: Postgres,
}

/// The path of psql itself, because Debian's Perl wrapper around it would add to every time.
pub fn psql() -> String {
    let path = Postgres::programs().expect("PostgreSQL is installed");
    path.join("psql").display().to_string()
}

/// A shell command that loads `schema.sql` into the database of `DATABASE_URL`.
pub fn load_schema() -> String {
    let options = "-Xq -1 -v ON_ERROR_STOP=1";
    format!("{} {options} -f schema.sql \"$DATABASE_URL\"", psql())
}

/// The text of a `.runlock.toml`. More keys of the resource can be appended.
pub fn settings(setup: &str) -> String {
    format!(
        "use = ['db']\n[resources.db]\npostgres = 'DATABASE_URL'\nsetup = '{setup}'\ninputs = ['schema.sql']\n"
    )
}

impl<'a> Cluster<'a> {
    pub fn start(rig: &'a Rig) -> Self {
        // The tests' server turns fsync off, which would make every copy look cheaper than it is.
        let server = Postgres::new(&[], "fsync = on");
        assert_eq!(server.sql("SHOW fsync"), "on");
        server.sql("ALTER ROLE ci CREATEDB");
        server.sql("CREATE DATABASE developer OWNER ci");
        Self { rig, server }
    }

    pub fn url(&self, database: &str) -> String {
        let port = self.server.port;
        format!("postgres://ci:{PASSWORD}@127.0.0.1:{port}/{database}")
    }

    /// Runs a statement as the administrator.
    pub fn sql(&self, statement: &str) -> String {
        self.server.sql(statement)
    }

    /// A psql that logs in as the project's role, and takes one statement as its argument.
    pub fn client(&self) -> Locker {
        self.rig
            .locker("psql", &[&psql(), "-X", &self.url("postgres"), "-c"])
    }

    /// Makes a repository whose `schema.sql` creates `TABLES` tables, each with `rows` rows of 1 kB.
    pub fn project(&self, name: &str, settings: &str, rows: usize) -> PathBuf {
        let rows = self.rig.count(rows);
        let table = |number| {
            format!(
                "CREATE TABLE t{number} (id serial PRIMARY KEY, name text UNIQUE, body text);\n\
                 INSERT INTO t{number} (body) SELECT repeat('x', 1000) FROM generate_series(1, {rows});\n"
            )
        };
        let schema = Vec::from_iter((0..self.rig.count(TABLES)).map(table)).concat();
        let project = self.rig.project(name, settings);
        fs::write(project.join("schema.sql"), schema).unwrap();
        project
    }

    /// Gives a program the URL of the developer's database.
    pub fn as_developer(&self, locker: Locker) -> Locker {
        locker.with("DATABASE_URL", &self.url("developer"))
    }

    pub fn runlock(&self, project: PathBuf) -> Locker {
        let runlock = self.rig.runlock("flock", "locks", &["-q"]);
        self.as_developer(runlock).inside(project).named("runlock")
    }

    /// The names of the databases that match a regular expression.
    pub fn databases(&self, pattern: &str) -> Vec<String> {
        let query = format!("SELECT datname FROM pg_database WHERE datname ~ '{pattern}'");
        self.sql(&query).lines().map(String::from).collect()
    }

    /// The total size of the databases that match a regular expression.
    pub fn megabytes(&self, pattern: &str) -> f64 {
        let query = format!(
            "SELECT sum(pg_database_size(oid)) / 1e6 FROM pg_database WHERE datname ~ '{pattern}'"
        );
        self.sql(&query).parse().unwrap()
    }

    pub fn drop_databases(&self, pattern: &str) {
        for name in self.databases(pattern) {
            self.sql(&format!("DROP DATABASE {name}"));
        }
    }

    /// Waits until no client is connected and all changes are on disk, so that no call pays for the one before it.
    pub fn await_rest(&self) {
        let clients = "SELECT count(*) FROM pg_stat_activity \
                       WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        while self.sql(clients) != "0" {
            sleep(AWAIT_STEP);
        }
        self.sql("CHECKPOINT");
    }

    pub fn time_at_rest(&self, locker: &Locker, words: &[&str]) -> Duration {
        self.await_rest();
        locker.time(words)
    }
}
