//! What happens to a run's database: it is fresh, and then it is dropped or kept.

use super::shop::*;
use crate::support::postgres::PASSWORD;
use crate::support::*;

/// Starts a run that has noted its database in `NAME.database`, and that prints its rows once it is let go.
fn held(shop: &Shop, name: &str, prepare: impl FnOnce(Call) -> Call) -> (Running, String) {
    let stand_in = shop.s.stand_in(name, "hold");
    let script = format!("{PRINT_DATABASE} >\"$SHOP/{name}.database\"; {stand_in}; {PRINT_ROWS}");
    let running = prepare(shop.run("", &script)).until_up(name);
    (
        running,
        shop.s.read(format!("{name}.database")).trim().into(),
    )
}

/// The database of a run that fails after it has connected.
fn kept(shop: &Shop, worktree: &str) -> String {
    let suite = format!("{PRINT_DATABASE}; exit 1");
    let name = outputs(shop.run("", &suite).dir(worktree), 1).0;
    shop.await_unused(&name);
    name
}

/// Connects to a database, and stays connected until the result is dropped.
fn client(shop: &Shop, database: &str) -> Running {
    let running = shop
        .s
        .shell("sql 'SELECT pg_sleep(600)'")
        .env("DATABASE_URL", shop.url(database))
        .start();
    let sessions = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = '{database}' AND usename = 'ci'"
    );
    wait_until("the client connects", || shop.server.sql(&sessions) == "1");
    running
}

#[test]
fn every_run_starts_from_the_seed_rows_and_its_database_is_dropped_if_it_passes() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    let suite = format!(
        "echo $RUNLOCK_WARM; {PRINT_DATABASE}; {ADD_ROW}; {PRINT_ROWS}; sql \"CREATE DATABASE test_${{PGDATABASE}}_gw0\""
    );
    for (worktree, warm) in [("main", "0"), ("main", "1"), ("other", "1")] {
        let (output, said) = outputs(shop.run("", &suite).dir(worktree), 0);
        let lines: Vec<&str> = output.lines().collect();
        assert_eq!([lines[0], lines[2], lines[3]], [warm, "seed", "test"]);
        assert_eq!(said.is_empty(), warm == "1", "{said}");
        shop.await_dropped(lines[1]);
        shop.await_dropped(&format!("test_{}_gw0", lines[1]));
    }
    assert_eq!(shop.setups(), 1);
}

#[test]
fn a_warm_run_takes_the_spare_that_the_last_run_started() {
    let Some(shop) = Shop::new() else { return };
    printed(shop.run("", "true"));
    shop.await_rest();
    let spare = shop
        .server
        .sql("SELECT oid FROM pg_database WHERE datname LIKE '%spare' AND NOT datallowconn");
    let own = "sql 'SELECT oid FROM pg_database WHERE datname = current_database()'";
    assert_eq!(printed(shop.run("", own)), spare);
    shop.await_rest();
    assert_eq!(shop.databases().len(), 2, "a template and a new spare");
}

#[test]
fn a_failed_run_keeps_its_database_until_the_worktrees_next_failure() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    let of_other = kept(&shop, "other");
    let suite = format!("{ADD_ROW}; {PRINT_DATABASE}; exit 3");
    let (first, said) = outputs(shop.run("--report ../report", &suite), 3);
    assert_eq!(shop.s.report()["databases"]["db"], first);
    assert!(printed(shop.runlock("history")).contains(&first));

    // The printed command works as it is, once the user gives the password.
    assert_eq!(said.lines().count(), 1, "{said}");
    let psql = &said[said.find("psql ").unwrap()..];
    let open = shop
        .s
        .shell(&format!("echo 'SELECT count(*) FROM item' | {psql} -XAt"));
    assert_eq!(printed(open.env("PGPASSWORD", PASSWORD)), "2");

    printed(shop.run("", PRINT_ROWS));
    shop.await_rest();
    assert!(shop.databases().contains(&first));
    let second = kept(&shop, "main");
    shop.await_rest();
    let mut expected = [of_other, second];
    expected.sort();
    assert_eq!(shop.databases_ending_in("_test"), expected);
}

#[test]
fn the_line_about_kept_databases_names_one_that_the_suite_wrote_to() {
    let Some(shop) = Shop::new() else { return };
    let counted = "SELECT tup_inserted > 0 FROM pg_stat_database WHERE datname = '$PGDATABASE-0'";
    let suite = format!(
        "sql \"CREATE DATABASE \\\"$PGDATABASE-0\\\"\"; psql -Xc 'CREATE TABLE item ()' $PGDATABASE-0
         until [ $(sql \"{counted}\") = t ]; do :; done; exit 1"
    );
    let said = outputs(shop.run("", &suite), 1).1;
    assert!(
        said.contains("2 databases") && said.ends_with("_test-0"),
        "{said}"
    );
}

#[test]
fn a_run_that_never_connected_or_was_interrupted_keeps_nothing() {
    let Some(shop) = Shop::new() else { return };
    printed(shop.run("", "true"));
    assert_eq!(outputs(shop.run("", "exit 1"), 1).1, "");
    let (mut running, _) = held(&shop, "a", |call| call);
    running.signal_group(SIGINT);
    running.dies_by(SIGINT);
    assert_eq!(running.stderr(), "");
    shop.await_rest();
    assert_eq!(shop.databases_ending_in("_test"), [""; 0]);
}

#[test]
fn a_database_that_somebody_has_open_outlives_its_replacement_and_clean() {
    let Some(shop) = Shop::new() else { return };
    let first = kept(&shop, "main");
    let _client = client(&shop, &first);
    let second = kept(&shop, "main");
    assert!(printed(shop.runlock("clean")).contains(&second));
    assert_eq!(Vec::from_iter(shop.databases()), [first]);
}

#[test]
fn a_kept_database_that_has_become_the_developers_own_is_never_dropped() {
    let Some(shop) = Shop::new() else { return };
    let first = kept(&shop, "main");
    shop.s
        .write("main/.env", format!("DATABASE_URL={}", shop.url(&first)));
    assert_ne!(kept(&shop, "main"), first);
    printed(shop.runlock("clean"));
    assert_eq!(Vec::from_iter(shop.databases()), [first]);
}

#[test]
fn clean_drops_what_is_not_in_use_and_nothing_of_anybody_else() {
    let Some(shop) = Shop::new() else { return };
    shop.server
        .sql("CREATE DATABASE runlock_notes_test OWNER ci");
    let given_away = kept(&shop, "main");
    shop.server
        .sql(&format!("ALTER DATABASE {given_away} OWNER TO admin"));
    shop.s.repository("blog", None);
    shop.check_out("blog");
    shop.s.write("blog/.env", shop.s.read("main/.env"));
    kept(&shop, "blog");
    shop.await_rest();
    let of_main = |name: &String| name[..13] == given_away[..13] && *name != given_away;
    let mut others = shop.databases();
    others.retain(|name| !of_main(name));

    let failed = kept(&shop, "main");
    let (mut running, name) = held(&shop, "a", |call| call);
    let listed = printed(
        shop.runlock("clean")
            .env("RUNLOCK_DIR", shop.s.path("elsewhere")),
    );
    assert!(listed.contains(&failed) && !listed.contains(&name) && !listed.contains("_template"));
    shop.s.let_go("a");
    running.finish().success().stdout("seed\n");

    assert!(printed(shop.runlock("clean")).contains("_template"));
    assert_eq!(shop.databases(), others);
}

#[test]
fn the_database_of_a_killed_run_is_dropped_only_by_a_run_that_knows_it_has_ended() {
    let Some(shop) = Shop::new() else { return };
    let (mut running, name) = held(&shop, "a", |call| call);
    running.kill_with_keeper(parent_of(parent_of(shop.s.pid("a"))));
    shop.await_rest();

    printed(
        shop.run("", "true")
            .env("RUNLOCK_DIR", shop.s.path("elsewhere")),
    );
    shop.await_rest();
    assert!(shop.databases().contains(&name));
    printed(shop.run("", "true"));
    shop.await_dropped(&name);
}

#[test]
fn a_database_is_dropped_although_autovacuum_is_working_in_it() {
    let slow = "autovacuum_naptime = 1\nautovacuum_vacuum_cost_limit = 1\nautovacuum_vacuum_cost_delay = 100";
    let Some(shop) = Shop::with_server_settings(slow) else {
        return;
    };
    let attract_autovacuum = r#"
        sql 'CREATE TABLE big AS SELECT generate_series(1, 200000)'
        until sql 'SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NULL' | grep -q .
        do sleep 0.1; done"#;

    shop.on_setup(&format!("{attract_autovacuum}; exit 3"));
    outputs(shop.run("", "true"), FAILURE);
    wait_until("the failed build is dropped", || {
        shop.databases().is_empty()
    });

    shop.on_setup("");
    for has_client in [false, true] {
        let worker = &format!("client-{has_client}");
        let stand_in = shop.s.stand_in(worker, "hold");
        let suite = format!("{PRINT_DATABASE} >\"$SHOP/name\"; {attract_autovacuum}; {stand_in}");
        let mut running = shop.run("", &suite).until_up(worker);
        let name = shop.s.read("name").trim().to_owned();
        shop.await_unused(&name);
        let _client = has_client.then(|| client(&shop, &name));
        shop.s.let_go(worker);
        running.finish().success();
        shop.await_dropped(&name);
    }
}

#[test]
fn a_run_keeps_its_database_through_a_restart_of_the_server() {
    let Some(shop) = Shop::with_server_settings("synchronous_commit = on") else {
        return;
    };
    let (mut running, name) = held(&shop, "a", |call| call);
    shop.server.sql("CHECKPOINT");
    shop.server.stop();
    shop.server.start_again();
    printed(shop.run("", "true"));
    let has_session = "SELECT count(DISTINCT pid) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'";
    wait_until("the run has its session again", || {
        shop.server.sql(has_session) == "1"
    });
    printed(
        shop.runlock("clean")
            .env("RUNLOCK_DIR", shop.s.path("elsewhere")),
    );
    shop.s.let_go("a");
    running.finish().success().stdout("seed\n");
    shop.await_dropped(&name);
    assert_eq!(shop.setups(), 1);
}

#[test]
fn before_and_after_see_the_copy_and_do_not_count_as_the_suites_connections() {
    let Some(shop) = Shop::new() else { return };
    // `before` waits until its session has been counted, which happens a moment after the client has gone.
    let counted = "until [ $(psql -XAt postgres -c \"SELECT sessions - numbackends FROM pg_stat_database WHERE datname = '$PGDATABASE'\") = 1 ]; do :; done";
    shop.add_keys(&format!(
        "before = '''{ADD_ROW}; {counted}'''\nafter = '''{PRINT_ROWS} >\"$SHOP/after\" '''"
    ));
    assert_eq!(printed(shop.run("", PRINT_ROWS)), "seed\ntest");
    assert_eq!(shop.s.read("after"), "seed\ntest\n");
    assert_eq!(outputs(shop.run("", "exit 1"), 1).1, "");
}

#[test]
fn a_nested_call_and_a_hold_use_the_database_of_their_run() {
    let Some(shop) = Shop::new() else { return };
    shop.s.write("rows", PRINT_ROWS);
    let filtered = "env -u DATABASE_URL -u PGDATABASE -u RUNLOCK_POSTGRES_DB";
    let nested = format!(
        "{ADD_ROW}; runlock -- sh ../rows; {filtered} runlock -- sh ../rows; runlock --fresh -- sh ../rows"
    );
    assert_eq!(
        printed(shop.run("", &nested)),
        "seed\ntest\nseed\ntest\nseed"
    );
    assert_eq!(shop.setups(), 2);

    let script = format!(
        "eval \"$(runlock hold --for $$ --shell || echo exit 125)\"; echo ${{PGSERVICE-unset}}; {PRINT_DATABASE}"
    );
    let output = printed(
        shop.inside(shop.s.shell(&script))
            .env("PGSERVICE", "production"),
    );
    let name = output.strip_prefix("unset\n").unwrap();
    assert!(name.starts_with("runlock_"));
    shop.await_dropped(name);
}

#[test]
fn a_suite_that_writes_to_the_developers_database_is_told_which_variable_to_read() {
    let Some(shop) = Shop::new() else { return };
    let stray = format!(
        "DATABASE_URL={} sql 'UPDATE item SET name = name'",
        shop.url("shop")
    );
    let counted = "until [ $(psql -XAt postgres -c \"SELECT tup_updated FROM pg_stat_database WHERE datname = 'shop'\") -gt $before ]; do :; done";
    let before = "before=$(psql -XAt postgres -c \"SELECT tup_updated FROM pg_stat_database WHERE datname = 'shop'\")";
    let suite = format!("{before}; {stray}; {counted}");
    let said = outputs(shop.run("", &suite), 0).1;
    assert!(
        said.contains("database shop") && said.contains("DATABASE_URL"),
        "{said}"
    );
    // The second suite connects just before it ends. On PostgreSQL 14, runlock sees that connection only if it waits for
    // the server to update its statistics.
    for connecting in [
        format!("{PRINT_ROWS}; {suite}"),
        format!("{suite}; {PRINT_ROWS}"),
    ] {
        assert_eq!(outputs(shop.run("", &connecting), 0).1, "");
    }
}

#[test]
fn no_password_is_stored_or_printed() {
    let Some(shop) = Shop::new() else { return };
    shop.add_keys("env = { OTHER = '{url}' }");
    let (mut running, name) = held(&shop, "a", |call| call);
    assert!(printed(shop.runlock("status --json")).contains(&name));
    let search = format!("! grep -rs -D skip -e {PASSWORD} locks main/.git");
    printed(shop.s.shell(&search));
    printed(shop.s.shell(&format!(
        "! ps -ww -e -o args= | grep '{PASSWORD}@127.0.0.1:{}[/]'",
        shop.server.port
    )));
    shop.s.let_go("a");
    running.finish().success();
    let (_, said) = outputs(shop.run("-v", &format!("{PRINT_ROWS}; exit 1")), 1);
    let shown =
        said + &printed(shop.runlock("doctor -v")) + &printed(shop.runlock("history --json"));
    assert!(
        shown.contains("psql") && !shown.contains(PASSWORD),
        "{shown}"
    );
    printed(shop.s.shell(&search));
}
