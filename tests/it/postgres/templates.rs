//! When `setup` runs, and what the template then holds.

use super::shop::*;
use crate::support::*;

/// Makes the next `setup` wait until the stand-in `name` is let go. Later ones do not wait.
fn hold_next_setup(shop: &Shop, name: &str, then: &str) {
    let stand_in = shop.s.stand_in(name, "hold");
    shop.on_setup(&format!(
        "if mkdir \"$SHOP/{name}.once\" 2>/dev/null; then {stand_in}; {then}; fi"
    ));
}

#[test]
fn the_template_follows_the_inputs_the_script_and_fresh() {
    let Some(shop) = Shop::new() else { return };
    let rows_and_setups = |options| (printed(shop.run(options, PRINT_ROWS)), shop.setups());
    assert_eq!(rows_and_setups(""), ("seed".into(), 1));
    shop.s
        .write("main/migrations/2.sql", "INSERT INTO item VALUES ('two');");
    assert_eq!(rows_and_setups(""), ("seed\ntwo".into(), 2));
    std::fs::remove_file(shop.s.path("main/migrations/2.sql")).unwrap();
    assert_eq!(rows_and_setups("-x"), ("seed".into(), 2));
    shop.add_keys("env = { FLAVOUR = 'other' }");
    assert_eq!(rows_and_setups(""), ("seed".into(), 3));

    // No spare of the old template may be used after `--fresh`.
    shop.s.write(
        "main/migrations/1.sql",
        format!("{SCHEMA}\\set row `cat \"$SHOP/outside\"`\nUPDATE item SET name = :'row';"),
    );
    shop.s.write("outside", "old");
    assert_eq!(rows_and_setups(""), ("old".into(), 4));
    shop.await_rest();
    shop.s.write("outside", "new");
    assert_eq!(rows_and_setups("--fresh"), ("new".into(), 5));
    assert_eq!(rows_and_setups(""), ("new".into(), 5));

    // Nor may the old template, if the new build fails.
    shop.on_setup("false");
    outputs(shop.run("--fresh", "true"), FAILURE);
    shop.on_setup("");
    assert_eq!(rows_and_setups(""), ("new".into(), 7));
}

#[test]
fn calls_that_need_one_template_wait_for_one_build_and_say_so() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    hold_next_setup(&shop, "setup", "true");
    let mut builder = shop.run("", PRINT_ROWS).until_up("setup");
    let mut waiter = shop.run("", PRINT_ROWS).dir("other").until_waiting();
    assert!(
        outputs(shop.run("-n", "true"), BUSY)
            .1
            .contains("template of db")
    );
    shop.s.let_go("setup");
    builder.finish().success().stdout("seed\n");
    waiter.finish().success().stdout("seed\n");
    assert_eq!(shop.setups(), 1);
}

#[test]
fn a_waiter_whose_inputs_change_gets_the_template_for_the_new_ones() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    hold_next_setup(&shop, "setup", "true");
    let mut builder = shop.run("", "true").until_up("setup");
    let mut waiter = shop.run("", PRINT_ROWS).dir("other").until_waiting();
    shop.s
        .write("other/migrations/2.sql", "INSERT INTO item VALUES ('two');");
    shop.s.let_go("setup");
    builder.finish().success();
    waiter.finish().success().stdout("seed\ntwo\n");
}

#[test]
fn a_waiter_takes_over_from_a_builder_that_is_interrupted_or_killed() {
    for signal in [SIGINT, SIGKILL] {
        let Some(shop) = Shop::new() else { return };
        shop.check_out("other");
        shop.on_setup(&format!(
            "sql 'CREATE TABLE half ()'; {}",
            shop.s.stand_in("setup", "hold")
        ));
        let mut builder = shop.run("", "true").until_up("setup");
        shop.on_setup("");
        let suite = "sql \"SELECT tablename FROM pg_tables WHERE schemaname = 'public'\"";
        let mut waiter = shop.run("", suite).dir("other").until_waiting();
        builder.signal_group(signal);
        builder.dies_by(signal);
        waiter.finish().success().stdout("item\n");
        shop.await_rest();
        assert_eq!(shop.databases_ending_in("_test"), [""; 0]);
    }
}

#[test]
fn a_build_that_fails_beside_another_is_tried_once_more_after_it() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    shop.s
        .write("other/migrations/2.sql", "INSERT INTO item VALUES ('two');");
    hold_next_setup(&shop, "setup", "true");
    let mut first = shop.run("", "true").until_up("setup");
    shop.on_setup("test -e \"$SHOP/first-ended\"");
    let mut second = shop.run("", PRINT_ROWS).dir("other").until_waiting();
    shop.s.write("first-ended", "");
    shop.s.let_go("setup");
    first.finish().success();
    second.finish().success().stdout("seed\ntwo\n");
    assert_eq!(shop.setups(), 3);
}

#[test]
fn a_setup_that_fails_or_changes_nothing_leaves_nothing_behind() {
    let Some(shop) = Shop::new() else { return };
    for (migration, cause) in [
        (
            "CREATE TABLE half (); SELECT broken;",
            "\"broken\" does not exist",
        ),
        ("SELECT 1;", "read DATABASE_URL"),
        (
            "BEGIN; CREATE TABLE undone (); ROLLBACK;",
            "read DATABASE_URL",
        ),
    ] {
        shop.s.write("main/migrations/1.sql", migration);
        let (output, said) = outputs(shop.run("", "echo ran"), FAILURE);
        assert!(output.is_empty() && said.contains(cause), "{said}");
        shop.await_rest();
        assert_eq!(shop.databases().len(), 0);
    }
    assert_eq!(shop.setups(), 3);
}

#[test]
fn inputs_that_change_during_setup_never_give_a_template_of_other_contents() {
    let Some(shop) = Shop::new() else { return };
    hold_next_setup(&shop, "setup", "true");
    let mut running = shop.run("", PRINT_ROWS).until_up("setup");
    shop.s
        .write("main/migrations/2.sql", "INSERT INTO item VALUES ('two');");
    shop.s.let_go("setup");
    running.finish().success().stdout("seed\ntwo\n");
    std::fs::remove_file(shop.s.path("main/migrations/2.sql")).unwrap();
    assert_eq!(printed(shop.run("", PRINT_ROWS)), "seed");

    shop.on_setup("echo \"-- $$\" >migrations/3.sql");
    assert!(
        outputs(shop.run("--fresh", "true"), FAILURE)
            .1
            .contains("3.sql")
    );
}

#[test]
fn sessions_that_setup_leaves_are_ended_and_nobody_can_connect_to_the_template() {
    let Some(shop) = Shop::new() else { return };
    let connected = r#"until [ $(sql "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") = 1 ]; do :; done"#;
    shop.on_setup(&format!("sql 'SELECT pg_sleep(600)' & {connected}"));
    assert_eq!(printed(shop.run("", PRINT_ROWS)), "seed");
    let template = shop.databases_ending_in("_template").remove(0);
    let connect = shop
        .s
        .shell("sql 'SELECT 1'")
        .env("DATABASE_URL", shop.url(&template));
    assert!(
        outputs(connect, 2)
            .1
            .contains("not currently accepting connections")
    );
}

#[test]
fn settings_and_grants_on_the_database_reach_every_copy() {
    let Some(shop) = Shop::new() else { return };
    shop.server.sql("CREATE ROLE \"Odd \"\"reader\"\"\"");
    shop.s.write(
        "main/migrations/2.sql",
        r#"ALTER DATABASE :DBNAME SET search_path = "$user", "a ""b"", c", public;
           ALTER DATABASE :DBNAME SET application_name = 'it''s a=b\';
           ALTER DATABASE :DBNAME SET temp_tablespaces = '';
           ALTER ROLE ci IN DATABASE :DBNAME SET datestyle = 'SQL, DMY';
           ALTER DATABASE :DBNAME CONNECTION LIMIT 33;
           REVOKE TEMPORARY ON DATABASE :DBNAME FROM PUBLIC;
           GRANT CREATE ON DATABASE :DBNAME TO "Odd ""reader""" WITH GRANT OPTION;
           CREATE VIEW now AS SELECT format('%s %s %s', datconnlimit, ARRAY(SELECT unnest(datacl)::text ORDER BY 1),
               ARRAY(SELECT setrole || setconfig::text FROM pg_db_role_setting WHERE setdatabase = oid ORDER BY 1))
               FROM pg_database WHERE datname = current_database();
           CREATE TABLE during_setup AS TABLE now;"#,
    );
    for _ in ["from the template", "from a spare"] {
        let output = printed(shop.run("", "sql 'TABLE during_setup'; sql 'TABLE now'"));
        let (expected, found) = output.split_once('\n').unwrap();
        assert!(expected.starts_with("33 ") && expected.contains("DMY"));
        assert_eq!(found, expected);
    }
}

#[test]
fn the_least_recently_used_template_goes_first() {
    let Some(shop) = Shop::new() else { return };
    let run_with = |number: usize| {
        shop.s
            .write("main/migrations/2.sql", format!("-- {number}"));
        printed(shop.run("", "true"));
        shop.await_rest();
        shop.setups()
    };
    let setups: Vec<usize> = [1, 2, 3, 4, 5, 6, 7, 8, 1, 9, 1, 2].map(run_with).into();
    assert_eq!(setups, [1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9, 10]);
    assert_eq!(shop.databases_ending_in("_template").len(), 8);
    assert_eq!(shop.databases_ending_in("_spare").len(), 8);
}

#[test]
fn without_setup_each_run_gets_an_empty_database() {
    let Some(shop) = Shop::new() else { return };
    shop.s.write(
        "main/.runlock.toml",
        "use = ['db']\n[resources.db]\npostgres = 'DATABASE_URL'",
    );
    for _ in 0..2 {
        let call = shop.run("", "sql 'CREATE TABLE item ()'; echo $RUNLOCK_WARM");
        assert_eq!(outputs(call, 0), ("0".into(), String::new()));
    }
}

#[test]
fn a_template_with_unlogged_tables_is_built_again_after_a_crash_has_emptied_them() {
    let Some(shop) = Shop::new() else { return };
    shop.s.write(
        "main/migrations/1.sql",
        SCHEMA.replace("CREATE", "CREATE UNLOGGED"),
    );
    for _ in 0..2 {
        assert_eq!(
            (printed(shop.run("", PRINT_ROWS)), shop.setups()),
            ("seed".into(), 1)
        );
    }
    shop.await_rest();
    shop.server.sql("CHECKPOINT");
    shop.server.stop();
    shop.server.start_again();
    assert_eq!(
        (printed(shop.run("", PRINT_ROWS)), shop.setups()),
        ("seed".into(), 2)
    );
}
