//! `runlock init`.

use std::os::unix::fs::symlink;

use super::shop::*;
use crate::examples::with_example;
use crate::support::*;

const FILE: &str = ".runlock.toml";
const ENV: (&str, &str) = (".env", "DATABASE_URL=postgres://me:hunter2@localhost/shop");
const MANAGE: (&str, &str) = ("manage.py", "import django");
const TEST_SCRIPT: (&str, &str) = ("package.json", r#"{"scripts": {"test": "vitest"}}"#);

type Files<'a> = &'a [(&'a str, &'a str)];

fn project(files: Files) -> Sandbox {
    let s = Sandbox::new();
    s.repository(".", None);
    for (name, text) in files {
        s.write(name, text);
    }
    s
}

/// Runs `init`, and returns its standard output and its standard error.
#[track_caller]
fn init(s: &Sandbox, code: i32) -> (String, String) {
    let (stdout, stderr) = outputs(s.runlock("init"), code);
    assert!(!format!("{stdout}{stderr}").contains("hunter2"));
    (stdout, stderr)
}

#[track_caller]
fn assert_has_line(text: &str, line: &str) {
    assert!(text.lines().any(|own| own == line), "no {line} in\n{text}");
}

#[test]
fn each_stack_gets_its_own_setup_inputs_and_test_command() {
    let cases: &[(Files, &str, &str, &str)] = &[
        (
            &[
                (
                    "backend/alembic.ini",
                    "[alembic]\r\n# script_location = no\r\nscript_location = %(here)s/app/my db\r\n",
                ),
                ("backend/app/my db/env.py", ""),
                ("backend/app/my db/versions/1.py", ""),
                ("uv.lock", ""),
                ("bun.lock", ""),
            ],
            "cd backend && uv run alembic upgrade head",
            r#""backend/app/my db/versions", "uv.lock""#,
            "cd backend && runlock -- uv run pytest",
        ),
        (
            &[
                (
                    "pyproject.toml",
                    "[tool.alembic]\nscript_location = 'shop:db'",
                ),
                ("src/shop/db/env.py", ""),
                ("poetry.lock", ""),
            ],
            "poetry run alembic upgrade head",
            r#""src/shop/db", "poetry.lock""#,
            "runlock -- poetry run pytest",
        ),
        (
            &[
                (
                    "alembic.ini",
                    "[alembic]\nscript_location = db\nversion_locations = %(here)s/a:b c\n  d e",
                ),
                ("db/env.py", ""),
                ("a/1.py", ""),
                ("b c/1.py", ""),
                ("d/1.py", ""),
                ("e/1.py", ""),
            ],
            "alembic upgrade head",
            r#""a", "b c", "d", "e""#,
            "runlock -- pytest",
        ),
        (
            &[
                MANAGE,
                ("apps/shop/migrations/1.py", ""),
                ("uv.lock", ""),
                ("pytest.ini", ""),
            ],
            "uv run python3 manage.py migrate --noinput",
            r#""**/migrations", "uv.lock""#,
            "runlock -- uv run pytest",
        ),
        (
            &[("[a]/manage.py", MANAGE.1)],
            "cd '[a]' && python3 manage.py migrate --noinput",
            r#""[[]a[]]/{manage.py,**/migrations}""#,
            "cd '[a]' && runlock -- python3 manage.py test",
        ),
        (
            &[
                TEST_SCRIPT,
                ("prisma/schema.prisma", ""),
                ("prisma/migrations/1/migration.sql", ""),
                ("prisma.config.ts", "config({ path: '.env' })"),
                ("pnpm-lock.yaml", ""),
            ],
            "pnpm exec prisma migrate deploy",
            r#""prisma/migrations", "pnpm-lock.yaml""#,
            "runlock -- pnpm test",
        ),
        (
            &[
                TEST_SCRIPT,
                ("prisma.config.ts", "x({ schema: 'db/a.prisma' })"),
                ("db/a.prisma", ""),
                ("yarn.lock", ""),
            ],
            "yarn prisma db push",
            r#""db/a.prisma", "yarn.lock""#,
            "runlock -- yarn test",
        ),
        (
            &[
                TEST_SCRIPT,
                (
                    "drizzle.config.ts",
                    "// out: 'old'\nx({ timeout: 'a', out: \"./src/sql/\" })",
                ),
                ("src/sql/1.sql", ""),
                ("package-lock.json", ""),
            ],
            "npx drizzle-kit migrate",
            r#""src/sql", "package-lock.json""#,
            "runlock -- npm test",
        ),
        (
            &[
                ("package.json", r#"{"devDependencies": {"jest": "30"}}"#),
                ("drizzle.config.js", "x({ schema: ['./a.ts', 'b/*.ts'] })"),
                ("a.ts", ""),
                ("b/c.ts", ""),
            ],
            "npx drizzle-kit push",
            r#""a.ts", "b/*.ts""#,
            "runlock -- npx jest",
        ),
        (
            &[
                ("config/application.rb", ""),
                ("db/structure.sql", ""),
                ("Gemfile.lock", ""),
                (".rspec", ""),
            ],
            "RAILS_ENV=test bundle exec rails db:schema:load",
            r#""db/structure.sql", "Gemfile.lock""#,
            "runlock -- bundle exec rspec",
        ),
        (
            &[("config/application.rb", ""), ("db/seeds.rb", "")],
            "RAILS_ENV=test bundle exec rails db:migrate",
            r#""db""#,
            "runlock -- bundle exec rails test",
        ),
    ];
    for (files, setup, inputs, test) in cases {
        let s = project(&[files, &[ENV][..]].concat());
        let (_, said) = init(&s, 0);
        let file = s.read(FILE);
        assert_has_line(&file, r#"postgres = "DATABASE_URL""#);
        assert_has_line(&file, &format!("setup = \"{setup}\""));
        assert_has_line(&file, &format!("inputs = [{inputs}]"));
        assert_has_line(&said, &format!("runlock: next, run your tests: {test}"));
        // Nothing listens in this socket folder, so the call checks the file and its inputs and then runs the command.
        let url = format!("postgres:///shop?host={}", s.path("").display());
        s.runlock("-- true")
            .env("DATABASE_URL", url)
            .assert()
            .success();
    }
}

#[test]
fn the_sql_recipe_works_at_once_whatever_the_names_and_fails_with_any_file() {
    let Some(shop) = Shop::new() else { return };
    let s = &shop.s;
    s.shell("rm -r main/.runlock.toml main/migrations main/.env")
        .assert()
        .success();
    let project = "main/-it's <run> \"é\" $x";
    let add = |name: &str, sql: &str| s.write(&format!("{project}/[db] migrations/{name}"), sql);
    let url = shop.url("shop").replace("postgres:", "postgresql+asyncpg:");
    s.write("main/.env", format!("DATABASE_URL={url}"));
    s.write(&format!("{project}/go.mod"), "");
    s.write("psqlrc", "\\set AUTOCOMMIT off");
    add("2 first.up.sql", SCHEMA);
    add("2 first.down.sql", "DROP TABLE item");
    add("10.up.SQL", "INSERT INTO item VALUES ('ten')");
    shop.runlock("init").assert().success();
    let rows = || {
        let run = shop.run("", "psql -XAtc 'SELECT name FROM item ORDER BY 1'");
        run.env("PSQLRC", s.path("psqlrc"))
    };
    assert_eq!(printed(rows()), "seed\nten");

    add("3.up.sql", "SELECT broken; SELECT 1");
    assert_eq!(outputs(rows(), 125).0, "");
}

#[test]
fn a_subfolder_with_its_own_url_gets_the_file_beside_it() {
    let Some(shop) = Shop::new() else { return };
    let layout =
        "rm .runlock.toml; mkdir api; mv .env migrations api; touch api/package.json yarn.lock";
    shop.inside(shop.s.shell(layout)).assert().success();
    let (_, said) = outputs(shop.runlock("init"), 0);
    assert!(said.contains("wrote api/.runlock.toml"), "{said}");
    let file = shop.s.read("main/api/.runlock.toml");
    assert_has_line(&file, r#"inputs = ["migrations", "../yarn.lock"]"#);
    assert_eq!(printed(shop.run("", PRINT_ROWS).dir("main/api")), "seed");
}

#[test]
fn dumps_queries_and_files_that_undo_themselves_or_leave_their_database_are_not_applied() {
    for file in [
        ("db-backups/2024.sql", ""),
        ("queries/report.sql", ""),
        ("node_modules/a/migrations/1.sql", ""),
        ("db/migrations/1.sql", "-- +goose Up\n-- +goose Down"),
        ("db/schema.sql", "Drop\r\n  Database IF EXISTS shop;"),
        ("db/schema.sql", "\\c shop\nDROP TABLE item;"),
        ("db/schema.sql", &"-- a large dump\n".repeat(100_000)),
    ] {
        let s = project(&[ENV, file]);
        assert!(init(&s, 0).1.contains("it has no `setup`"));
        assert!(!s.read(FILE).contains("\nsetup"));
    }
}

#[test]
fn the_usual_variable_is_preferred_and_its_twin_follows_it() {
    for (env, variable, twin) in [
        (
            "A=postgres:///a\nDATABASE_URL=postgres:///b",
            "DATABASE_URL",
            None,
        ),
        (
            "A=postgres:///a\nPG_TEST=postgres:///b\nDATABASE_URL=sqlite://",
            "PG_TEST",
            None,
        ),
        (
            "DATABASE_URL=postgres:///a\nTEST_DATABASE_URL=postgres:///a",
            "DATABASE_URL",
            None,
        ),
        (
            "DATABASE_URL=postgres:///a\nTEST_DATABASE_URL=postgres:///b",
            "DATABASE_URL",
            Some("TEST_DATABASE_URL"),
        ),
        (
            "DATABASE_URL=postgres://db.example.invalid/a\nDATABASE_URL_TEST=postgres:///b",
            "DATABASE_URL_TEST",
            Some("DATABASE_URL"),
        ),
    ] {
        let s = project(&[(".env", env)]);
        init(&s, 0);
        let file = s.read(FILE);
        assert_has_line(&file, &format!("postgres = \"{variable}\""));
        let expected = twin.map(|name| format!("env = {{ {name} = \"{{url}}\" }}"));
        let found = file.lines().find(|line| line.starts_with("env"));
        assert_eq!(found, expected.as_deref());
    }
}

#[test]
fn a_twin_keeps_its_own_driver() {
    for (own, twins) in [
        ("postgresql", "postgresql+asyncpg"),
        ("postgresql+asyncpg", "postgresql"),
    ] {
        let env = format!("DATABASE_URL={own}:///a\nTEST_DATABASE_URL={twins}:///b");
        let s = project(&[(".env", &env)]);
        init(&s, 0);
        let overrides = format!(r#"env = {{ TEST_DATABASE_URL = "{twins}:///{{database}}" }}"#);
        assert_has_line(&s.read(FILE), &overrides);
    }
}

#[test]
fn a_second_url_for_a_remote_database_is_pointed_at_the_copy_too() {
    let env = "DATABASE_URL=postgres://pooler.example.invalid/a\nDIRECT_URL=postgres://db.example.invalid/a
               TEST_DATABASE_URL=postgres:///b\nREPORTS_URL=postgres://reports.example.invalid/a";
    let s = project(&[(".env", env)]);
    init(&s, 0);
    let overrides = r#"env = { DATABASE_URL = "{url}", DIRECT_URL = "{url}" }"#;
    assert_has_line(&s.read(FILE), overrides);
}

#[test]
fn without_a_local_url_the_file_is_only_printed_and_works_once_it_is_filled_in() {
    let Some(shop) = Shop::new() else { return };
    for env in [
        "",
        "DATABASE_URL=postgres://me:hunter2@db.example.invalid/shop",
    ] {
        let path = shop.s.path("main/.runlock.toml");
        std::fs::remove_file(&path).unwrap();
        shop.s.write("main/.env", env);
        let (file, said) = outputs(shop.runlock("init"), 0);
        assert!(said.contains("already take turns without a file"), "{said}");
        assert!(!path.exists() && !format!("{file}{said}").contains("hunter2"));
        let filled = file.replace("postgresql://USER@localhost/DATABASE", &shop.url("shop"));
        shop.s.write("main/.runlock.toml", filled);
        assert_eq!(printed(shop.run("", PRINT_ROWS)), "seed");
    }
}

#[test]
fn nothing_is_replaced_or_written_through_a_link() {
    let s = project(&[ENV, (FILE, "# mine\n")]);
    assert!(init(&s, 125).1.contains("already exists"));
    assert_eq!(s.read(FILE), "# mine\n");

    let s = project(&[ENV]);
    symlink("elsewhere", s.path(FILE)).unwrap();
    init(&s, 125);
    assert!(!s.path("elsewhere").exists());
}

#[test]
fn only_one_of_several_calls_at_once_writes_the_file() {
    let s = project(&[ENV, MANAGE]);
    let calls = [(); 6].map(|()| s.runlock("init").start());
    let succeeded = calls.map(|mut call| call.finish().get_output().status.success());
    assert_eq!(succeeded.into_iter().filter(|&wrote| wrote).count(), 1);
}

#[track_caller]
fn assert_guide_shows(guide: &str, file: &str) {
    let path = format!("{}/docs/guides/{guide}.md", env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(path).unwrap();
    let block = format!("```toml\n{}\n```", file.trim());
    assert!(page.contains(&block), "{guide}.md lacks\n{block}");
}

#[test]
fn the_examples_and_the_guides_show_exactly_what_init_writes() {
    for (example, guide) in [
        ("django", "django"),
        ("sqlalchemy", "sqlalchemy"),
        ("django", "django"),
        ("node-postgres", "node"),
    ] {
        let s = with_example(example);
        let shown = s.read(FILE);
        std::fs::remove_file(s.path(FILE)).unwrap();
        init(&s, 0);
        assert_eq!(s.read(FILE), shown);
        assert_guide_shows(guide, &shown);
    }
    let rails = ["config/application.rb", "db/schema.rb", "Gemfile.lock"];
    let s = project(&rails.map(|name| (name, "")));
    assert_guide_shows("rails", &init(&s, 0).0);
}
