//! How runlock finds the developer's database, and which variables it replaces.

use super::shop::*;
use crate::support::postgres::PASSWORD;
use crate::support::*;

/// What the shell makes of `variables` in a run, with `COPY` in place of the name of the run's database.
#[track_caller]
fn given(call: Call, variables: &str) -> String {
    let printed = call.printed(&format!("$PGDATABASE {variables}"));
    let (name, rest) = printed.split_once(' ').unwrap();
    assert!(
        name.starts_with("runlock_") && name.ends_with("_test"),
        "{name}"
    );
    rest.replace(name, "COPY")
}

fn without_setup(shop: &Shop, keys: &str) {
    shop.s.write(
        "main/.runlock.toml",
        format!("use = ['db']\n[resources.db]\n{keys}\n"),
    );
}

#[test]
fn every_url_for_the_developers_databases_is_replaced_and_no_other() {
    let Some(shop) = Shop::new() else { return };
    without_setup(
        &shop,
        "postgres = 'DATABASE_URL'\nenv = { COPIED = '{env:FROM_SHELL}', NAME = '{database}' }",
    );
    let login = format!("ci:{PASSWORD}@localhost:{}", shop.server.port);
    shop.s.write(
        "main/.env.test",
        format!("NAME_OF_DB=shop_test\nDATABASE_URL=postgres://{login}/${{NAME_OF_DB}}?schema=a&x"),
    );
    shop.s.write(
        "main/.env",
        format!(
            "PROJECT=Full Stack\nDATABASE_URL={}\nASYNC_URL='postgresql+asyncpg://{login}/shop?ssl=disable'\n\
             DIRECT_URL=postgres://localhost:1/shop\nOTHER_DB=postgres://{login}/blog\nOTHER_SERVER=postgres://localhost:1/shop",
            shop.url("shop")
        ),
    );
    let call = shop
        .runlock("")
        .env("FROM_SHELL", shop.url("shop_test"))
        .env("PGSERVICE", "x")
        .env("PGHOSTADDR", "127.0.0.1");
    let variables = "$DATABASE_URL $ASYNC_URL $DIRECT_URL $FROM_SHELL $COPIED $NAME $PGHOST $PGUSER \
                     ${OTHER_DB-no} ${OTHER_SERVER-no} ${PGSERVICE-no} ${PGHOSTADDR-no}";
    let expected = format!(
        "postgres://{login}/COPY?schema=a&x postgresql+asyncpg://{login}/COPY?ssl=disable postgres://localhost:1/COPY \
         {0} {0} COPY localhost ci no no no no",
        shop.url("COPY")
    );
    assert_eq!(given(call, variables), expected);
    let doctor = printed(shop.runlock("doctor").env("FROM_SHELL", "x"));
    assert!(
        doctor.contains("ASYNC_URL") && !doctor.contains("OTHER_DB"),
        "{doctor}"
    );
}

#[test]
fn the_environment_comes_first_then_the_nearest_file_and_then_the_main_worktree() {
    let Some(shop) = Shop::new() else { return };
    shop.check_out("other");
    shop.s.write(
        "other/api/.runlock.toml",
        "use = ['db']\n[resources.db]\npostgres = 'DATABASE_URL'",
    );
    std::fs::remove_file(shop.s.path("other/.runlock.toml")).unwrap();
    std::fs::create_dir_all(shop.s.path("other/api/.env.local/bin")).unwrap();
    let url = |mark: &str| format!("{}?from={mark}", shop.url("COPY"));
    for file in [
        "main/.env",
        "main/api/.env",
        "other/.env",
        "other/.env.local",
        "other/.env.test",
        "other/.env.test.local",
        "other/api/.env",
    ] {
        shop.s.write(
            file,
            format!("DATABASE_URL={}", url(file).replace("COPY", "shop")),
        );
        assert_eq!(
            given(shop.runlock("").dir("other/api"), "$DATABASE_URL"),
            url(file)
        );
    }
    let call = shop
        .runlock("")
        .dir("other/api")
        .env("DATABASE_URL", url("shell").replace("COPY", "shop"));
    assert_eq!(given(call, "$DATABASE_URL"), url("shell"));
}

#[test]
fn a_file_gives_the_same_url_however_it_was_saved() {
    let Some(shop) = Shop::new() else { return };
    let url = shop.url("shop");
    let utf16 = format!("\u{feff}DATABASE_URL={url}\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let latin1 = [b"# caf\xe9\nDATABASE_URL=", url.as_bytes()].concat();
    let texts = [
        format!("\u{feff}DATABASE_URL={url}\r\n"),
        format!("DATABASE_URL=${{A:-${{B:-{url}}}}}\n"),
        format!("  export\tDATABASE_URL = \"{url}\"  # café\n"),
        format!(
            "DATABASE_URL=sqlite://\nA=\"never closed\nA=${{A}}${{B}}\nB=$A$A\nDATABASE_URL={url} \n"
        ),
    ];
    for bytes in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16, latin1])
    {
        shop.s.write("main/.env", bytes);
        assert_eq!(given(shop.runlock(""), "$DATABASE_URL"), shop.url("COPY"));
    }
    assert_eq!(shop.setups(), 1);
}

#[test]
fn a_url_in_the_file_takes_its_parts_from_the_same_places() {
    let Some(shop) = Shop::new() else { return };
    let port = shop.server.port;
    without_setup(
        &shop,
        &format!(
            "postgres = 'postgres://ci:{{env:SECRET}}@127.0.0.1:{{env:PORT:-{port}}}/shop'\nenv = {{ URL = '{{url}}', MODE = '{{env:MODE:-test}}' }}"
        ),
    );
    shop.s.write(
        "main/.env",
        format!(
            "SECRET={PASSWORD}\nPORT=\nDATABASE_URL={}",
            shop.url("shop")
        ),
    );
    assert_eq!(
        given(shop.runlock(""), "$URL $DATABASE_URL $MODE"),
        format!("{0} {0} test", shop.url("COPY"))
    );
}

#[test]
fn a_password_keeps_its_odd_characters_in_a_file_and_in_a_url_from_parts() {
    let Some(shop) = Shop::new() else { return };
    let port = shop.server.port;
    let parts = format!("postgres = 'postgres://odd:{{env:SECRET}}@127.0.0.1:{port}/shop'");
    without_setup(&shop, &format!("{parts}\nenv = {{ URL = '{{url}}' }}"));
    let create = "CREATE ROLE odd LOGIN CREATEDB PASSWORD 'a%41/#@$HOME'";
    shop.server.sql(create);
    shop.s.write("main/.env", r#"SECRET="a%41/#@\$HOME""#);
    let suite = "DATABASE_URL=$URL sql 'SELECT current_user'; echo \"$PGPASSWORD\"";
    assert_eq!(printed(shop.run("", suite)), "odd\na%41/#@$HOME");
}

#[test]
fn the_url_of_a_pooler_on_any_port_follows_the_direct_url() {
    let Some(shop) = Shop::new() else { return };
    without_setup(&shop, "postgres = 'DIRECT_URL'");
    let call = shop.runlock("").env("DIRECT_URL", shop.url("shop"));
    let call = call.env("DATABASE_URL", "postgres://127.0.0.1:1/shop");
    assert_eq!(given(call, "$DATABASE_URL"), "postgres://127.0.0.1:1/COPY");
}

#[test]
fn the_variables_of_libpq_describe_one_resource_which_in_a_setup_is_its_own() {
    let Some(shop) = Shop::new() else { return };
    let port = shop.server.port;
    let logs = "[resources.logs]\npostgres = 'LOGS_URL'\ninputs = ['migrations']\nsetup = \"psql -Xc 'CREATE TABLE log ()'\"";
    let settings = SETTINGS.replace("[\"db\"]", "[\"db\", \"logs\"]");
    shop.s.write("main/.runlock.toml", settings + logs);
    shop.server
        .sql("CREATE ROLE logger LOGIN CREATEDB PASSWORD 'other'");
    let call = shop
        .run(
            "",
            "echo $PGUSER; psql -XAtc 'TABLE item'; psql -XAtc 'TABLE log' $LOGS_URL",
        )
        .env("DATABASE_URL", format!("postgres://127.0.0.1:{port}/shop"))
        .env("PGUSER", "ci")
        .env("PGPASSWORD", PASSWORD)
        .env(
            "LOGS_URL",
            format!("postgres://logger:other@127.0.0.1:{port}/logs"),
        );
    assert_eq!(printed(call), "ci\nseed");
}

#[test]
fn two_resources_get_a_database_each() {
    let Some(shop) = Shop::new() else { return };
    let settings = SETTINGS.replace("[\"db\"]", "[\"db\", \"logs\"]");
    shop.s.write(
        "main/.runlock.toml",
        format!("{settings}[resources.logs]\npostgres = 'LOGS_URL'"),
    );
    let suite = format!(
        "{PRINT_ROWS}; psql -XAtc 'TABLE item'; DATABASE_URL=$LOGS_URL sql 'CREATE TABLE item ()'"
    );
    assert_eq!(
        printed(shop.run("", &suite).env("LOGS_URL", shop.url("shop"))),
        "seed\nseed"
    );
}

#[test]
fn odd_names_stay_text_in_sql_and_in_the_printed_command() {
    let Some(shop) = Shop::new() else { return };
    shop.server.sql(&format!(
        "CREATE ROLE \"it's \"\"é\"\" $(x)\" LOGIN CREATEDB PASSWORD '{PASSWORD}'"
    ));
    shop.server
        .sql("CREATE DATABASE \"a'; DROP DATABASE shop; --\\\"");
    // Without the right to connect to `postgres`, runlock uses the developer's database for its own session.
    shop.server
        .sql("REVOKE CONNECT ON DATABASE postgres FROM PUBLIC");
    let url = shop
        .url("a%27%3B%20DROP%20DATABASE%20shop%3B%20--%5C")
        .replace("//ci", "//it%27s%20%22%C3%A9%22%20%24%28x%29");
    let said = outputs(
        shop.run("", &format!("{PRINT_ROWS}; exit 1"))
            .env("DATABASE_URL", &url),
        1,
    )
    .1;
    let psql = &said[said.find("psql ").unwrap()..];
    let open = shop
        .s
        .shell(&format!("echo 'SELECT current_user' | {psql} -XAt"));
    assert_eq!(printed(open.env("PGPASSWORD", PASSWORD)), "it's \"é\" $(x)");
    shop.await_unused(&shop.databases_ending_in("_test")[0]);
    printed(shop.runlock("clean").env("DATABASE_URL", &url));
    assert_eq!(shop.databases().len(), 1);
}

#[test]
fn a_nested_call_with_a_server_does_not_pick_up_the_variables_of_the_copy() {
    let Some(shop) = Shop::new() else { return };
    let server = format!("postgres://ci:{PASSWORD}@127.0.0.1:{}", shop.server.port);
    let nested = format!("runlock doctor --no-config --name lock --server {server}");
    let doctor = printed(shop.run("", &nested).env("PGDATABASE", "postgres"));
    assert!(doctor.contains("database postgres,"), "{doctor}");
}
