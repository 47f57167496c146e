//! Mistakes in the settings, and servers that runlock cannot use.

use super::shop::*;
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::*;

/// Checks that a call exits 125 before its command, and that it names the cause and no password.
#[track_caller]
fn refuses(call: Call, causes: &[&str]) {
    let (output, said) = outputs(call.args(["--", "echo", "ran"]), FAILURE);
    let names_all = causes.iter().all(|cause| said.contains(cause));
    assert!(
        output.is_empty() && names_all && !said.contains(PASSWORD),
        "{said}"
    );
}

#[test]
fn a_mistake_in_the_file_is_refused_with_its_line_before_any_wait() {
    let s = Sandbox::new();
    s.repository(".", None);
    let _holder = s.suite("holder", "", "hold").until_up("holder");
    for (first, mistake, cause) in [
        ("postgres = 'URL'", "setup = 'make'", "needs `inputs`"),
        ("postgres = 'URL'", "reuse = 'project'", "reuses none"),
        ("postgres = 'URL'", "per-worker = 'true'", "true or false"),
        ("slots = 2", "per-worker = true", "needs the key `postgres`"),
        (
            "slots = 2",
            "env = { A = '{database}' }",
            "need the key `postgres`",
        ),
        (
            "slots = 2",
            "env = { A = '{url}' }",
            "need the key `postgres`",
        ),
        ("slots = 2", "postgres = true", "name of a variable"),
        (
            "slots = 2",
            "postgres = '$DATABASE_URL'",
            "name of a variable",
        ),
        (
            "slots = 2",
            "postgres = 'postgres:///shop_{slot}'",
            "only placeholders",
        ),
        ("slots = 2", "postgres = 'URL'", "URL is not set"),
        (
            "slots = 2",
            "postgres = 'postgres://{env:HOST}/shop'",
            "HOST is blank or not set",
        ),
    ] {
        s.write(
            ".runlock.toml",
            format!("use = ['db']\n[resources.db]\n{first}\n{mistake}\n"),
        );
        refuses(s.runlock(""), &[".runlock.toml, line 4", cause]);
    }
}

#[test]
fn a_url_that_could_lead_to_the_wrong_data_is_refused_before_connecting() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(
        ".runlock.toml",
        "use = ['db']\n[resources.db]\npostgres = 'URL'\n",
    );
    let remote = "db.example.invalid";
    for (url, cause) in [
        ("sqlite:///shop.db".into(), "not a PostgreSQL URL"),
        (
            format!("postgres://u:{PASSWORD}@{remote}/shop"),
            "postgres = \"{env:URL}\"",
        ),
        ("postgres:///shop".into(), remote),
        (
            format!("postgres://u:{PASSWORD}@localhost:1/shop?dbname=shop"),
            "`dbname`",
        ),
        ("postgres://localhost:1/shop?service=x".into(), "`service`"),
    ] {
        refuses(
            s.runlock("").env("URL", url).env("PGHOST", remote),
            &[cause],
        );
    }
    s.write(".env", "#".repeat((1 << 20) + 1));
    refuses(s.runlock(""), &[".env"]);
}

#[test]
fn a_lease_cannot_hold_the_resource() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(
        ".runlock.toml",
        "use = ['db']\n[resources.db]\npostgres = 'URL'\n",
    );
    assert!(
        outputs(s.runlock("acquire --holder job"), FAILURE)
            .1
            .contains("cannot hold db")
    );
}

#[test]
fn a_login_that_cannot_make_databases_is_refused_by_a_run_and_by_doctor() {
    let Some(shop) = Shop::new() else { return };
    shop.server
        .sql(&format!("CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'"));
    shop.server.sql(&format!(
        "CREATE ROLE limited LOGIN CREATEDB CONNECTION LIMIT 0 PASSWORD '{PASSWORD}'"
    ));
    let standby = Postgres::standby_of(&shop.server);
    for (url, cause) in [
        (
            shop.url("shop").replace(PASSWORD, "wrong"),
            "password authentication failed",
        ),
        (
            shop.url("shop").replace("//ci", "//guest"),
            "ALTER ROLE \"guest\" CREATEDB",
        ),
        (
            shop.url("shop").replace("//ci", "//limited"),
            "too many connections",
        ),
        (standby.url(), "standby"),
    ] {
        refuses(
            shop.runlock("").env("DATABASE_URL", &url),
            &[cause, "DATABASE_URL"],
        );
        assert!(
            outputs(shop.runlock("doctor").env("DATABASE_URL", &url), FAILURE)
                .0
                .contains(cause)
        );
    }
    assert!(printed(shop.runlock("doctor")).contains(&shop.server.port.to_string()));
    assert_eq!((shop.setups(), shop.databases().len()), (0, 0));
}

#[test]
fn with_few_connections_left_a_run_works_or_fails_cleanly() {
    let Some(shop) = Shop::new() else { return };
    shop.server.sql("ALTER ROLE ci CONNECTION LIMIT 1");
    refuses(shop.runlock(""), &["too many connections"]);
    shop.await_rest();
    assert_eq!(shop.databases().len(), 0);

    shop.server.sql("ALTER ROLE ci CONNECTION LIMIT -1");
    printed(shop.run("", "true"));
    shop.await_rest();
    shop.server.sql("ALTER ROLE ci CONNECTION LIMIT 1");
    printed(shop.run("", "true"));
    shop.await_rest();
    assert_eq!(shop.databases_ending_in("_test"), [""; 0]);
}

#[test]
fn an_error_of_the_server_during_a_copy_is_shown_and_costs_no_template() {
    let Some(shop) = Shop::new() else { return };
    printed(shop.run("", "true"));
    shop.await_rest();
    shop.server.sql(&format!(
        "DROP DATABASE {}",
        shop.databases_ending_in("_spare")[0]
    ));
    // The server cannot write to its folder of databases, as on a full disk.
    let base = shop.server.data().join("base");
    let set_mode = |mode| {
        std::fs::set_permissions(&base, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap()
    };
    set_mode(0o500);
    refuses(shop.runlock(""), &["could not create directory"]);
    set_mode(0o700);
    assert_eq!(
        (printed(shop.run("", PRINT_ROWS)), shop.setups()),
        ("seed".into(), 1)
    );
}

#[test]
fn without_a_server_the_command_runs_on_no_database_except_in_ci() {
    let Some(shop) = Shop::new() else { return };
    shop.add_keys("before = 'false'\nafter = 'false'");
    shop.server.stop();
    let (url, said) = outputs(shop.run("", "echo $DATABASE_URL"), 0);
    assert!(
        said.lines().count() == 1 && said.contains(&shop.server.port.to_string()),
        "{said}"
    );
    assert!(printed(shop.runlock("doctor")).contains("does not answer"));
    refuses(
        shop.runlock("").env("CI", "true"),
        &["does not answer", "CI"],
    );
    shop.server.start_again();
    let connect = shop.s.shell(PRINT_ROWS).env("DATABASE_URL", url);
    assert!(outputs(connect, 2).1.contains("does not exist"));
    assert_eq!(shop.setups(), 0);
}
