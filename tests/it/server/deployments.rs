//! A standby and a pooler, which exclude or are refused.

use super::Site;
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::*;

/// A PgBouncer before the server, and its URL. It listens on a socket in the sandbox only.
fn pooler(Site { s, server }: &Site, settings: &str) -> Option<(Running, String)> {
    let program = which::which("pgbouncer").or_else(|_| which::which("/usr/sbin/pgbouncer"));
    if lacks("pgbouncer", program.is_ok()) {
        return None;
    }
    let folder = s.path("pooler").display().to_string();
    let port = server.port;
    // It refuses to run as root.
    let user = if nix::unistd::geteuid().is_root() {
        "user = nobody"
    } else {
        ""
    };
    s.write("pooler/users", format!(r#""ci" "{PASSWORD}""#));
    s.write(
        "pooler/settings",
        format!(
            "[databases]\n* = host=127.0.0.1 port={port}\n[pgbouncer]\nunix_socket_dir = {folder}\n\
             auth_type = scram-sha-256\nauth_file = {folder}/users\n{user}\n{settings}\n"
        ),
    );
    s.shell("chmod 755 .; chmod 777 pooler").assert().success();
    let mut running = Call::new(s, program.ok()?)
        .args([s.path("pooler/settings")])
        .start();
    running.await_stderr("process up");
    Some((
        running,
        format!("postgres://ci:{PASSWORD}@/postgres?host={folder}&port=6432"),
    ))
}

fn assert_refused(s: &Sandbox, url: &str, way_out: &str) {
    s.suite("a", &format!("--name db --server {url}"), "")
        .assert()
        .code(FAILURE)
        .stderr(contains(way_out));
    s.run(&format!("doctor --name db --server {url}"))
        .code(FAILURE)
        .stdout(contains(way_out));
    assert!(!s.has_started("a"));
}

#[test]
#[ignore = "slow: sets up an unusual deployment of PostgreSQL"]
fn a_standby_is_refused() {
    let Some(Site { s, server }) = &Site::new() else {
        return;
    };
    let standby = Postgres::standby_of(server);
    assert_refused(s, &standby.url(), "connect to the primary");
}

#[test]
#[ignore = "slow: sets up an unusual deployment of PostgreSQL"]
fn a_pooler_that_shares_its_sessions_is_refused() {
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\ndefault_pool_size = 1",
        "pool_mode = statement",
    ] {
        let Some(site @ Site { s, server }) = &Site::new() else {
            return;
        };
        let Some((_pooler, url)) = pooler(site, settings) else {
            return;
        };
        assert_refused(s, &url, "session mode, or the server's direct port");
        assert_eq!(
            server.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"),
            "0"
        );
    }
}

#[test]
#[ignore = "slow: sets up an unusual deployment of PostgreSQL"]
fn a_server_whose_advisory_locks_do_nothing_is_refused() {
    let Some(Site { s, server }) = &Site::new() else {
        return;
    };
    server.sql(
        "CREATE FUNCTION public.pg_try_advisory_lock(int8) RETURNS bool LANGUAGE sql AS 'SELECT true';
         ALTER ROLE ci SET search_path = public, pg_catalog",
    );
    assert_refused(s, &server.url(), "is not in pg_locks");
}

#[test]
#[ignore = "slow: sets up an unusual deployment of PostgreSQL"]
fn a_pooler_in_session_mode_excludes_and_its_idle_limit_ends_no_run() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let Some((_pooler, url)) = pooler(site, "pool_mode = session\nclient_idle_timeout = 6") else {
        return;
    };
    let mut holder = s.holder(
        "a",
        &format!("--name db --dir machine-a --server {url}"),
        "",
    );
    s.run(&format!("{} -- true", site.on("b", "-w 8")))
        .code(BUSY);
    site.await_queue(0);
    s.let_go("a");
    holder.finish().success().stderr("");
    assert!(s.is_free(&site.on("b", "")));
}
