//! Statements of two sessions that meet on the server. A lock on the template holds both up, which fixes their order.

use super::shop::*;
use crate::support::*;

/// A transaction that keeps other sessions from copying, dropping or commenting on a database.
struct Obstacle<'a> {
    shop: &'a Shop,
    _client: Running,
}

impl<'a> Obstacle<'a> {
    const SESSION: &'static str = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

    fn on(shop: &'a Shop, database: &str) -> Self {
        let statements = format!("COMMENT ON DATABASE {database} IS ''; SELECT pg_sleep(600)");
        let client = start_statements(shop, &statements);
        wait_until("the obstacle has its lock", || {
            shop.server
                .sql(&format!("SELECT count(*) {}", Self::SESSION))
                == "1"
        });
        Self {
            shop,
            _client: client,
        }
    }

    #[track_caller]
    fn await_blocked_sessions(&self, count: usize) {
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        wait_until(&format!("{count} sessions wait for a lock"), || {
            self.shop.server.sql(waiting) == count.to_string()
        });
    }

    fn roll_back(self) {
        let end = format!("SELECT pg_terminate_backend(pid) {}", Self::SESSION);
        self.shop.server.sql(&end);
    }
}

fn start_statements(shop: &Shop, statements: &str) -> Running {
    let call = shop.s.shell("sql \"$STATEMENTS\"");
    call.env("STATEMENTS", statements)
        .env("DATABASE_URL", shop.server.url())
        .start()
}

/// Starts a run whose workers get databases of their own. Returns it and its template, once its spare is ready.
fn run_with_workers(shop: &Shop) -> (Running, String) {
    let suite = format!(
        "runlock worker --plan=0 >\"$SHOP/plan\"; export -p >\"$SHOP/variables\"; {}",
        shop.s.stand_in("suite", "hold")
    );
    let running = shop.run("", &suite).until_up("suite");
    wait_until("the spare is ready", || {
        !shop.databases_ending_in("_spare").is_empty()
    });
    (running, shop.databases_ending_in("_template").remove(0))
}

/// The call with which an adapter asks for the databases of that run's first worker.
fn worker(shop: &Shop) -> Call<'_> {
    let plan = json(shop.s.read("plan").as_bytes());
    let chosen = plan["RUNLOCK_PER_WORKER"].as_str().unwrap();
    let call = shop
        .s
        .shell(". ./variables; exec runlock worker --number=1");
    call.env("RUNLOCK_PER_WORKER", chosen)
}

#[test]
fn a_worker_waits_for_the_copy_that_its_killed_predecessor_had_begun() {
    let Some(shop) = Shop::new() else { return };
    let (_run, template) = run_with_workers(&shop);
    let spare = shop.databases_ending_in("_spare").remove(0);
    shop.server.sql(&format!("DROP DATABASE {spare}"));

    let obstacle = Obstacle::on(&shop, &template);
    let mut first = worker(&shop).start();
    obstacle.await_blocked_sessions(1);
    first.signal(SIGKILL);
    first.dies_by(SIGKILL);
    let mut second = worker(&shop).start();
    obstacle.await_blocked_sessions(2);
    // If both were making the copy, either could win, so the result alone would not always show the fault.
    let copying = "SELECT count(*) FROM pg_stat_activity \
                   WHERE wait_event_type = 'Lock' AND query LIKE 'CREATE DATABASE%'";
    assert_eq!(shop.server.sql(copying), "1");
    obstacle.roll_back();

    let variables = json(&second.finish().success().get_output().stdout);
    let database = variables["PGDATABASE"].as_str().unwrap();
    assert!(database.ends_with("_1_test"), "{database}");
    let rows = shop.server.sql_in(database, "SELECT name FROM item");
    assert_eq!(rows, "seed");
}

#[test]
fn a_worker_takes_no_spare_whose_template_has_been_dropped() {
    let Some(shop) = Shop::new() else { return };
    let (_run, template) = run_with_workers(&shop);
    shop.server.sql(&format!("DROP DATABASE {template}"));
    let (_, error) = outputs(worker(&shop), FAILURE);
    let expected = format!("the run's template {template} has been dropped");
    assert!(error.contains(&expected), "{error}");
}

#[test]
fn fresh_builds_a_template_although_the_old_one_is_dropped_at_that_moment() {
    let Some(shop) = Shop::new() else { return };
    printed(shop.run("", "true"));
    shop.await_rest();
    let template = shop.databases_ending_in("_template").remove(0);

    let obstacle = Obstacle::on(&shop, &template);
    let mut dropping = start_statements(&shop, &format!("DROP DATABASE {template}"));
    obstacle.await_blocked_sessions(1);
    let mut run = shop.run("--fresh", PRINT_ROWS).start();
    obstacle.await_blocked_sessions(2);
    obstacle.roll_back();

    dropping.finish().success();
    run.finish().success().stdout("seed\n");
    assert_eq!(shop.setups(), 2);
}
