//! A throwaway PostgreSQL on a free loopback port. The benchmark uses it too.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use tempfile::TempDir;

pub const PASSWORD: &str = "pass-w0rd";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    programs: PathBuf,
    home: TempDir,
    pub port: u16,
    /// Words that go before `pg_ctl`, to start the server in another network namespace.
    launcher: Vec<String>,
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

impl Postgres {
    /// The folder of PostgreSQL's programs. `TEST_POSTGRES` chooses one. Otherwise it is the folder of the `initdb` on
    /// `PATH`, or Debian's, which is not on `PATH`.
    pub fn programs() -> Option<PathBuf> {
        if let Some(folder) = std::env::var_os("TEST_POSTGRES") {
            return Some(std::fs::canonicalize(folder).expect("TEST_POSTGRES names a folder"));
        }
        let debians = || {
            std::fs::read_dir("/usr/lib/postgresql")
                .ok()?
                .flatten()
                .map(|version| version.path().join("bin/initdb"))
                .max()
        };
        Some(
            which::which("initdb")
                .ok()
                .or_else(debians)?
                .canonicalize()
                .ok()?
                .parent()?
                .to_owned(),
        )
    }

    fn without_data(launcher: &[&str]) -> Self {
        let home = tempfile::tempdir_in("/tmp").unwrap();
        if is_root() {
            std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let launcher = launcher.iter().map(ToString::to_string).collect();
        Self {
            programs: Self::programs().expect("initdb is installed"),
            home,
            port: 0,
            launcher,
        }
    }

    /// Makes the cluster, with the unprivileged role `ci`, and starts it.
    pub fn new(launcher: &[&str], settings: &str) -> Self {
        let server = Self::without_data(launcher);
        server
            .run(
                "initdb",
                &[
                    "-N",
                    "-U",
                    "admin",
                    "--auth-local=trust",
                    "--auth-host=scram-sha-256",
                    "data",
                ],
            )
            .unwrap();
        let server = server.started(settings);
        server.sql(&format!("CREATE ROLE ci LOGIN PASSWORD '{PASSWORD}'"));
        server
    }

    pub fn standby_of(primary: &Self) -> Self {
        let standby = Self::without_data(&[]);
        let port = primary.port.to_string();
        let source = [
            "-h",
            primary.home.path().to_str().unwrap(),
            "-p",
            &port,
            "-U",
            "admin",
        ];
        standby
            .run(
                "pg_basebackup",
                &[&source[..], &["-RN", "-c", "fast", "-D", "data"]].concat(),
            )
            .unwrap();
        standby.started("")
    }

    fn started(mut self, settings: &str) -> Self {
        let sockets = self.home.path().display();
        let own =
            format!("listen_addresses='127.0.0.1'\nfsync=off\nunix_socket_directories='{sockets}'");
        self.append("postgresql.conf", &format!("{own}\n{settings}"));
        // Another test may take the port between the probe and the start.
        let has_started = (0..5).any(|_| {
            self.port = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port();
            self.try_start().is_ok()
        });
        assert!(
            has_started,
            "{:?}",
            std::fs::read_to_string(self.home.path().join("log"))
        );
        self
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn append(&self, file: &str, lines: &str) {
        let path = self.data().join(file);
        std::fs::write(
            &path,
            std::fs::read_to_string(&path).unwrap() + lines + "\n",
        )
        .unwrap();
    }

    fn run(&self, program: &str, arguments: &[&str]) -> std::io::Result<String> {
        let program = self.programs.join(program).display().to_string();
        let launcher = if program.ends_with("pg_ctl") {
            &self.launcher[..]
        } else {
            &[]
        };
        let words: Vec<&str> = launcher
            .iter()
            .map(String::as_str)
            .chain([&*program])
            .chain(arguments.iter().copied())
            .collect();
        // A launcher needs root, and drops it itself.
        let drops_root = is_root() && launcher.is_empty();
        let unprivileged = move |command: &mut std::process::Command| {
            if drops_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            Ok(())
        };
        duct::cmd(words[0], &words[1..])
            .dir(self.home.path())
            .before_spawn(unprivileged)
            .stdin_null()
            .read()
    }

    fn try_start(&self) -> std::io::Result<String> {
        self.run(
            "pg_ctl",
            &[
                "-D",
                "data",
                "-l",
                "log",
                "-w",
                "-o",
                &format!("-p {}", self.port),
                "start",
            ],
        )
    }

    /// Shuts the server down in good order, which keeps every commit, and starts it again.
    pub fn restart(&self) {
        self.run("pg_ctl", &["-D", "data", "-m", "fast", "-w", "stop"])
            .unwrap();
        self.start_again();
    }

    pub fn start_again(&self) {
        // Another test's connection may have the port for a moment.
        assert!((0..50).any(|_| self.try_start().is_ok()));
    }

    /// Stops the server as a crash would.
    pub fn stop(&self) {
        let _ = self.run("pg_ctl", &["-D", "data", "-m", "immediate", "-w", "stop"]);
    }

    pub fn sql(&self, query: &str) -> String {
        self.sql_in("postgres", query)
    }

    pub fn sql_in(&self, database: &str, query: &str) -> String {
        let sockets = self.home.path().to_str().unwrap();
        let port = self.port.to_string();
        self.run(
            "psql",
            &[
                "-XAt", "-h", sockets, "-p", &port, "-U", "admin", "-c", query, database,
            ],
        )
        .unwrap()
    }

    pub fn url(&self) -> String {
        format!("postgres://ci:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.data().join("postmaster.pid").exists() {
            self.stop();
        }
    }
}
