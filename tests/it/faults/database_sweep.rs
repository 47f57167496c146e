//! Kills a call that has a `postgres` resource, or cuts its connection, at its first SQL statement, then at its second,
//! and so on to its last. The statements of `setup` and of the suite count too.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use super::points;
use super::proxy::{Delivery, Proxy};
use crate::postgres::blows::{Blow, Victim, await_no_clients};
use crate::postgres::shop::{ADD_ROW, PRINT_ROWS, Shop, printed};
use crate::support::postgres::PASSWORD;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scene {
    /// The call builds the template.
    Cold,
    /// The call takes a spare.
    Warm,
    /// The suite fails, so its database replaces that of an earlier failure.
    Failed,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The victim dies, and the server then gets the statement.
    Kill(Victim),
    Cut(Delivery),
}

/// Their number shares no factor with the usual values of `TEST_SWEEP_STEP`, so a sample includes all of them.
const FAULTS: [Fault; 6] = [
    Fault::Kill(Victim::Wrapper),
    Fault::Kill(Victim::Keeper),
    Fault::Kill(Victim::Link),
    Fault::Kill(Victim::Everything),
    Fault::Cut(Delivery::CutBefore),
    Fault::Cut(Delivery::CutAfter),
];

/// A fault that waits for its statement.
struct Trap {
    fault: Fault,
    statements_to_pass: usize,
    wrapper: Pid,
    /// The statement at which the fault happened.
    statement: Option<String>,
    blow: Blow,
}

impl Trap {
    fn decide(&mut self, statement: &str) -> Delivery {
        if self.statement.is_some() {
            return Delivery::Forward;
        }
        if self.statements_to_pass > 0 {
            self.statements_to_pass -= 1;
            return Delivery::Forward;
        }
        self.statement = Some(statement.into());
        match self.fault {
            Fault::Kill(victim) => {
                self.blow = victim.strike(self.wrapper);
                Delivery::Forward
            }
            Fault::Cut(delivery) => {
                self.blow.has_landed = true;
                delivery
            }
        }
    }
}

/// Runs the scene with one fault, and returns the trap and the call's outputs once all of the call has ended.
fn run_into_trap(
    shop: &Shop,
    armed: &Mutex<Option<Trap>>,
    scene: Scene,
    point: usize,
) -> (Trap, std::process::Output) {
    let code = i32::from(scene == Scene::Failed);
    let suite = format!("{PRINT_ROWS}; {ADD_ROW}; exit {code}");
    if scene != Scene::Cold {
        shop.run("", &suite).assert().code(code);
        await_no_clients(shop);
    }
    // The proxy needs this lock too, so no statement gets past before the trap is set.
    let mut setting_up = armed.lock().unwrap();
    let mut call = shop.run("--grace 0", &suite).start();
    *setting_up = Some(Trap {
        fault: FAULTS[point % FAULTS.len()],
        statements_to_pass: point / FAULTS.len(),
        wrapper: call.pid(),
        statement: None,
        blow: Blow::default(),
    });
    drop(setting_up);
    wait_until("the wrapper ends", || !is_alive(call.pid()));
    let trap = armed.lock().unwrap().take().unwrap();
    let output = call.finish().get_output().clone();
    trap.blow.await_survivors();
    await_no_clients(shop);
    (trap, output)
}

fn assert_recovers(shop: &Shop, output: &std::process::Output) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!stderr.contains("panicked"), "{stderr}");
    let rows = String::from_utf8_lossy(&output.stdout);
    assert!(["", "seed"].contains(&rows.trim()), "{rows}");

    // `setup` creates the table and its row in two statements, so a half-built template would show here.
    assert_eq!(printed(shop.run("", PRINT_ROWS)), "seed");
    await_no_clients(shop);
    let left = shop.databases();
    assert_eq!(shop.databases_ending_in("_template").len(), 1, "{left:?}");
    let kept = "SELECT datname FROM pg_database WHERE shobj_description(oid, 'pg_database') LIKE '%\"kept\"%'";
    let kept = shop.server.sql(kept);
    assert!(kept.lines().count() <= 1, "{kept}");
    assert_eq!(
        shop.databases_ending_in("_test"),
        Vec::from_iter(kept.lines()),
        "the next run must drop every copy that is not kept"
    );

    shop.runlock("clean").assert().success();
    assert_eq!(shop.databases(), [].into());
}

fn sweep(scene: Scene) {
    let Some(shop) = Shop::new() else { return };
    let armed = Arc::new(Mutex::new(None::<Trap>));
    let in_proxy = armed.clone();
    let proxy = Proxy::start(shop.server.port, move |statement| {
        let mut trap = in_proxy.lock().unwrap();
        trap.as_mut()
            .map_or(Delivery::Forward, |trap| trap.decide(statement))
    });
    let url = format!(
        "postgres://ci:{PASSWORD}@127.0.0.1:{}/shop?sslmode=disable",
        proxy.port
    );
    shop.s.write("main/.env", format!("DATABASE_URL={url}\n"));

    let mut faults = 0;
    for point in points() {
        let (trap, output) = run_into_trap(&shop, &armed, scene, point);
        catch_unwind(AssertUnwindSafe(|| assert_recovers(&shop, &output))).unwrap_or_else(|_| {
            panic!(
                "point {point}, {:?} at {:?}: {output:?}",
                trap.fault, trap.statement
            )
        });
        if trap.statement.is_none() {
            assert_eq!(output.status.code(), Some((scene == Scene::Failed).into()));
            break;
        }
        faults += usize::from(trap.blow.has_landed);
    }
    assert!(faults > 2);
    tell(&format!("{faults} faults"));
}

#[test]
#[ignore = "slow: repeats a call for each of its SQL statements"]
fn no_fault_in_a_build_leaves_a_half_built_template() {
    sweep(Scene::Cold);
}

#[test]
#[ignore = "slow: repeats a call for each of its SQL statements"]
fn no_fault_in_a_warm_run_passes_its_rows_on() {
    sweep(Scene::Warm);
}

#[test]
#[ignore = "slow: repeats a call for each of its SQL statements"]
fn no_fault_in_a_failed_run_leaves_a_database_for_good() {
    sweep(Scene::Failed);
}
