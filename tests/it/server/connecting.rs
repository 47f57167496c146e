//! The URL, the `PG*` variables and TLS.

use super::Site;
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::*;

#[test]
fn a_failed_connection_names_its_cause_and_never_the_password() {
    let Some(Site { s, server }) = &Site::new() else {
        return;
    };
    let url = server.url();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    s.runlock("-v --name db -- true")
        .env("RUNLOCK_SERVER", url.replace(&format!(":{PASSWORD}"), ""))
        .env("PGPASSWORD", PASSWORD)
        .assert()
        .success();
    server.sql(&format!(
        "CREATE ROLE full_up LOGIN CONNECTION LIMIT 0 PASSWORD '{PASSWORD}'"
    ));
    for (url, cause) in [
        (
            url.replace(PASSWORD, &format!("{PASSWORD}@x")),
            "password authentication failed",
        ),
        (url.replace("ci:", "full_up:"), "too many connections"),
        (url.replace("postgres://", "mysql://"), "malformed"),
        (url.replace("127.0.0.1:", "127.0.0.1:x"), "malformed"),
        (format!("{url}?sslmode=require"), "does not support TLS"),
        (format!("{url}?sslmode=always"), "invalid sslmode"),
        (
            format!(
                "postgres://ci:{PASSWORD}@{}?connect_timeout=1",
                silent.local_addr().unwrap()
            ),
            "no answer within 1s",
        ),
    ] {
        s.suite(
            "a",
            &format!("-v --name db --report report --server {url}"),
            "",
        )
        .assert()
        .code(FAILURE)
        .stderr(contains(cause).and(contains(PASSWORD).not()));
        s.shell(&format!("grep -r {PASSWORD} locks report"))
            .assert()
            .code(1);
    }
    assert!(!s.has_started("a"));
}

#[test]
fn tls_follows_sslmode() {
    let Some(Site { s, server }) = &Site::new().filter(|_| !lacks_program("openssl")) else {
        return;
    };
    let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        for name in root other; do openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.crt; done
        openssl req $key -subj /CN=server -keyout server.key -out request; echo subjectAltName=DNS:localhost > names
        openssl x509 -req -in request -CA root.crt -CAkey root.key -set_serial 1 -extfile names -out server.crt
        openssl req $key -subj /CN=certified -keyout client.key -out request
        openssl x509 -req -in request -CA root.crt -CAkey root.key -set_serial 2 -extfile names -out client.crt
        cp root.crt server.key server.crt \"$DATA\"; cd \"$DATA\"; chmod 600 server.key
        chown $(ls -nd . | awk '{print $3}') root.crt server.*";
    Call::new(s, "sh")
        .args(["-ec", script])
        .env("DATA", server.data())
        .assert()
        .success();
    server.stop();
    server.append("postgresql.conf", "ssl = on\nssl_ca_file = 'root.crt'");
    std::fs::write(
        server.data().join("pg_hba.conf"),
        "local all all trust\nhostssl all certified 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 scram-sha-256\n",
    )
    .unwrap();
    server.start_again();
    let url = |host, query| format!("{}?{query}", server.url().replace("127.0.0.1", host));
    for (host, query, failure) in [
        ("127.0.0.1", "", None),
        ("127.0.0.1", "sslmode=require&channel_binding=require", None),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=root.crt", None),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=root.crt",
            None,
        ),
        ("127.0.0.1", "sslmode=disable", Some("no encryption")),
        (
            "127.0.0.1",
            "sslmode=verify-full&sslrootcert=root.crt",
            Some("not valid for name"),
        ),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=other.crt",
            Some("UnknownIssuer"),
        ),
        (
            "localhost",
            "sslmode=require&sslrootcert=other.crt",
            Some("UnknownIssuer"),
        ),
        ("localhost", "sslmode=verify-full", Some("UnknownIssuer")),
    ] {
        let run = s
            .runlock(&format!(
                "--name db --server '{}' -- true",
                url(host, query)
            ))
            .assert();
        run.code(failure.map_or(0, |_| FAILURE))
            .stderr(contains(failure.unwrap_or_default()));
    }
    let certified =
        url("localhost", "sslcert=client.crt&sslkey=client.key").replace("ci:", "certified:");
    server.sql("CREATE ROLE certified LOGIN");
    s.run(&format!("--name db --server '{certified}' -- true"))
        .success();
    let mut holder = s.holder("a", &format!("--name db --server {}", server.url()), "");
    server.sql("SELECT pg_reload_conf()");
    assert!(!s.is_free(&format!("--name db --dir other --server {}", server.url())));
    server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'ci'");
    holder.finish().code(STOPPED);

    s.runlock("--name db -- true")
        .env("RUNLOCK_SERVER", url("localhost", "sslmode=require"))
        .env("PGSSLCERT", "missing.crt")
        .assert()
        .success();

    // psql would use TLS with this cipher, so plain text must be asked for.
    server.stop();
    server.append(
        "postgresql.conf",
        "ssl_max_protocol_version = 'TLSv1.2'\nssl_ciphers = 'ECDHE-ECDSA-AES128-SHA'",
    );
    server.append(
        "pg_hba.conf",
        "hostnossl all all 127.0.0.1/32 scram-sha-256",
    );
    server.start_again();
    for (query, code) in [
        ("sslmode=disable", 0),
        ("sslmode=prefer", FAILURE),
        ("sslmode=require", FAILURE),
    ] {
        s.run(&format!(
            "--name db --server '{}' -- true",
            url("127.0.0.1", query)
        ))
        .code(code);
    }
}

#[test]
fn it_reaches_the_database_and_the_user_that_psql_reaches() {
    let Some(Site { s, server }) = &Site::new() else {
        return;
    };
    let port = server.port.to_string();
    let sockets = server.data().parent().unwrap().display().to_string();
    server.sql("CREATE DATABASE \"my app\"");
    server.sql("CREATE DATABASE ci");
    s.write(
        "home/.pgpass",
        format!("# comment\n*:1:*:*:wrong\n127.0.0.1:*:my app:ci:{PASSWORD}\r\n*:*:*:*:wrong\n"),
    );
    s.shell("chmod 600 home/.pgpass").assert().success();
    let login = format!("ci:{PASSWORD}@127.0.0.1");
    let harmless = "application_name=x&keepalives_idle=9&client_encoding=UTF8&gssencmode=disable&target_session_attrs=read-write";
    for (url, variables) in [
        (format!("postgres://{login}"), &[("PGPORT", &*port)][..]),
        (
            format!("postgresql://{login}:{port}"),
            &[("PGDATABASE", "my app"), ("PGPORT", "1")],
        ),
        (
            format!("postgres://{login}:1/x?port={port}&dbname=postgres&{harmless}"),
            &[("PGDATABASE", "ci")],
        ),
        (format!("postgres://ci@127.0.0.1:{port}/my%20app"), &[]),
        (
            "postgres:///postgres".into(),
            &[("PGHOST", &sockets), ("PGPORT", &port), ("PGUSER", "admin")],
        ),
        (
            format!("postgres://admin@{}:{port}/ci", sockets.replace('/', "%2F")),
            &[("PGUSER", "ci")],
        ),
        (
            format!("postgres://ci@nowhere.invalid:{port}"),
            &[("PGHOSTADDR", "127.0.0.1"), ("PGPASSWORD", PASSWORD)],
        ),
    ] {
        let output = |call: Call| {
            let call = variables
                .iter()
                .fold(call, |call, (name, value)| call.env(name, value));
            call.assert().append_context("url", url.clone()).success()
        };
        let query = "SELECT 'database ' || current_database() || ', user ' || session_user || ';'";
        let psql = output(
            Call::new(s, Postgres::programs().unwrap().join("psql"))
                .args(["-XAtw", "-c", query, &url]),
        );
        let reached = str::from_utf8(&psql.get_output().stdout).unwrap().trim();
        output(s.runlock("doctor --name db --server").args([&url]))
            .stdout(contains(reached).and(contains(PASSWORD).not()));
    }
}

#[test]
fn what_it_cannot_honour_is_refused_by_name() {
    let Some(Site { s, server }) = &Site::new() else {
        return;
    };
    for (parameter, variable, value) in [
        ("service", "PGSERVICE", "x"),
        ("sslcrl", "PGSSLCRL", "x"),
        ("gssencmode", "PGGSSENCMODE", "require"),
        ("require_auth", "PGREQUIREAUTH", "gss"),
    ] {
        let call = |query: &str| {
            s.runlock(&format!(
                "--name db --server {}{query} -- true",
                server.url()
            ))
        };
        call(&format!("?{parameter}={value}"))
            .assert()
            .code(FAILURE)
            .stderr(contains(parameter));
        call("")
            .env(variable, value)
            .assert()
            .code(FAILURE)
            .stderr(contains(variable));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn no_command_line_shows_the_password() {
    let Some(site @ Site { s, .. }) = &Site::new() else {
        return;
    };
    let holder = s.holder("a", &site.on("a", ""), "");
    let script = format!("ps -ww -o args= -p {0} --ppid {0}", holder.pid());
    s.shell(&script)
        .assert()
        .success()
        .stdout(contains("--server").and(contains(PASSWORD).not()));
}

#[test]
fn a_certificate_that_only_libpq_accepts_never_leads_to_plain_text() {
    let Some(Site { s, server }) = &Site::new().filter(|_| !lacks_program("openssl")) else {
        return;
    };
    // A request that is signed without extensions gives X.509 v1, unless OpenSSL is 3.2 or later.
    let script = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout server.key -out request &&
        openssl x509 -req -in request -signkey server.key -out server.crt && chmod 600 server.key &&
        cp -p server.key server.crt $DATA && chown $(ls -nd $DATA | awk '{print $3}') $DATA/server.* &&
        openssl x509 -in server.crt -text";
    let made = s
        .shell(script)
        .env("DATA", server.data())
        .assert()
        .success();
    if !String::from_utf8_lossy(&made.get_output().stdout).contains("Version: 1") {
        return tell("SKIPPED, needs an OpenSSL that writes X.509 v1");
    }
    server.append("postgresql.conf", "ssl = on");
    server.stop();
    server.start_again();
    s.run(&format!("--name db --server {} -- true", server.url()))
        .code(FAILURE)
        .stderr(contains("X.509 v3"));
}
