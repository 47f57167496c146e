//! Several callers share one server, with several schemas, two lock folders, `clean`, `--fresh`, failing suites, kills
//! and restarts of the server. The judge is what the suites read with psql, and what the server's administrator sees.
//!
//! `TEST_POSTGRES_CHAOS_RUNS` and `TEST_CHAOS_SEED` choose another run.

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::blows::{Blow, Victim, await_no_clients};
use super::shop::{PRINT_DATABASE, PRINT_ROWS, SCHEMA, Shop, printed};
use crate::support::*;

const CALLERS: u64 = 4;
/// The most templates, spares and kept databases that the server may hold, of each kind.
const BOUND: usize = 8;
const LOCK_FOLDERS: [&str; 2] = ["locks", "other-locks"];
/// The lasting worktrees, with the seed rows of their schemas.
const WORKTREES: [(&str, &str); 3] = [("main", "seed"), ("twin", "seed"), ("branch", "other")];
const VICTIMS: [Victim; 5] = [
    Victim::Wrapper,
    Victim::Keeper,
    Victim::Link,
    Victim::Group,
    Victim::Everything,
];
/// Notes the rows that it starts on, adds a marker row, and holds no connection until its input is closed. It then notes
/// the rows again. Each statement is repeated until the server answers.
const SUITE: &str = r#"
ask() {
    errors=$SHOP/errors.$NAME
    until answer=$(sql "$1" 2>"$errors"); do
        case $(cat "$errors") in *'database "'*'" does not exist'* | *'invalid database'*) echo LOST && return ;; esac
        test -d "$SHOP/seen"
        sleep 0.05
    done
    echo $answer
}
ask 'SELECT name FROM item' >"$SHOP/seen/$NAME.first"
ask "INSERT INTO item VALUES ('$NAME') EXCEPT SELECT name FROM item" >"$SHOP/seen/$NAME.paused"
read -r line || true
ask "SELECT name FROM item ORDER BY name = '$NAME'" >"$SHOP/seen/$NAME.last"
exit $CODE"#;
const LOST: &str = "LOST";

/// What the callers share.
struct World {
    shop: Shop,
    /// This is locked during a restart.
    restarts: Mutex<Vec<Range<Instant>>>,
    /// When `clean` ran, and with which lock folder.
    cleans: Mutex<Vec<(Range<Instant>, &'static str)>>,
}

/// One run of the suite, which is judged when all callers have finished.
struct Run {
    name: String,
    seed_row: String,
    folder: &'static str,
    time: Range<Instant>,
    killed: Option<Victim>,
    suites_code: i32,
    code: Option<i32>,
    stderr: String,
}

fn overlap(a: &Range<Instant>, b: &Range<Instant>) -> bool {
    a.start < b.end && b.start < a.end
}

impl World {
    fn in_folder<'a>(&self, call: Call<'a>, folder: &str) -> Call<'a> {
        // With `CI`, a call that finds no server exits 125 instead of running its suite without a database.
        call.env("RUNLOCK_DIR", self.shop.s.path(folder))
            .env("CI", "1")
    }

    fn check_out(&self, worktree: &str, seed_row: &str) {
        self.shop.check_out(worktree);
        let migration = format!("{worktree}/migrations/1.sql");
        self.shop
            .s
            .write(&migration, SCHEMA.replace("seed", seed_row));
    }

    fn restart(&self) {
        let mut restarts = self.restarts.lock().unwrap();
        let began = Instant::now();
        self.shop.server.restart();
        restarts.push(began..Instant::now());
    }

    fn has_restarted_during(&self, time: &Range<Instant>) -> bool {
        let restarts = self.restarts.lock().unwrap();
        restarts.iter().any(|restart| overlap(restart, time))
    }

    fn clean(&self, folder: &'static str) {
        let began = Instant::now();
        let ended = self.in_folder(self.shop.runlock("clean"), folder).assert();
        let time = began..Instant::now();
        if !self.has_restarted_during(&time) {
            ended.success();
        }
        self.cleans.lock().unwrap().push((time, folder));
    }

    /// Checks a run, and returns whether its suite found its marker row again.
    fn judge(&self, run: &Run) -> bool {
        let Run {
            name,
            seed_row,
            killed,
            stderr,
            ..
        } = run;
        let context = format!("{name} in {}, killed: {killed:?}\n{stderr}", run.folder);
        assert!(!stderr.contains("panicked"), "{context}");

        let is_live = matches!(killed, None | Some(Victim::Link));
        let has_lost_session = killed.is_some() || self.has_restarted_during(&run.time);
        // `clean` cannot see the runs of another lock folder, so it may drop the copy of one that has no session.
        let cleans = self.cleans.lock().unwrap();
        let has_met_foreign_clean = cleans
            .iter()
            .any(|(time, folder)| *folder != run.folder && overlap(time, &run.time));
        let may_lose_database = !is_live || (has_lost_session && has_met_foreign_clean);

        let with_marker = format!("{seed_row} {name}");
        let [first, last] =
            ["first", "last"].map(|when| self.shop.s.read(format!("seen/{name}.{when}")));
        for (seen, expected) in [(first.trim(), seed_row), (last.trim(), &with_marker)] {
            let is_excused = match seen {
                "" => has_lost_session,
                LOST => may_lose_database,
                _ => false,
            };
            assert!(
                seen == expected || is_excused,
                "saw {seen:?} instead of {expected:?}: {context}"
            );
        }
        if is_live {
            let expected = if first.is_empty() {
                FAILURE
            } else {
                run.suites_code
            };
            assert_eq!(run.code, Some(expected), "{context}");
        }
        last.trim() == with_marker
    }
}

struct Caller<'a> {
    world: &'a World,
    name: String,
    random: Rng,
    started: u64,
    runs: Vec<Run>,
}

impl Caller<'_> {
    fn any_folder(&mut self) -> &'static str {
        self.random.choice(LOCK_FOLDERS).unwrap()
    }

    /// Chooses a worktree and returns its seed row too. Some are new and have a schema of their own, so that templates
    /// and kept databases exceed their bounds.
    fn any_worktree(&mut self, run: &str) -> (String, String) {
        if self.random.u8(..5) == 0 {
            let seed_row = format!("seed-of-{run}");
            self.world.check_out(run, &seed_row);
            return (run.into(), seed_row);
        }
        let (worktree, seed_row) = self.random.choice(WORKTREES).unwrap();
        (worktree.into(), seed_row.into())
    }

    /// Runs the suite, and calls `meanwhile` while the suite holds no connection.
    fn run(&mut self, victim: Option<Victim>, meanwhile: impl FnOnce(&mut Self, &'static str)) {
        let (world, shop) = (self.world, &self.world.shop);
        self.started += 1;
        let name = format!("{}-{}", self.name, self.started);
        let (worktree, seed_row) = self.any_worktree(&name);
        let folder = self.any_folder();
        let suites_code = i32::from(self.random.u8(..3) == 0);
        let options = match self.random.u8(..10) {
            0 => "--grace 0.2 --fresh",
            _ => "--grace 0.2",
        };
        let mut call = world
            .in_folder(shop.run(options, SUITE), folder)
            .dir(worktree)
            .env("NAME", &name)
            .env("CODE", suites_code.to_string());
        call.command.stdin(std::process::Stdio::piped());

        let began = Instant::now();
        let mut running = call.start();
        let wrapper = running.pid();
        let await_pause = || {
            wait_until("the suite pauses", || {
                !is_alive(wrapper) || !shop.s.read(format!("seen/{name}.paused")).is_empty()
            });
        };
        let blow = victim.map_or_else(Blow::default, |victim| {
            match self.random.bool() {
                // This sleep waits for nothing. It picks the moment of the blow.
                true => std::thread::sleep(Duration::from_millis(self.random.u64(..300))),
                false => await_pause(),
            }
            victim.strike(wrapper)
        });
        await_pause();
        meanwhile(self, folder);
        drop(running.child.stdin.take());
        let code = running.finish().get_output().status.code();
        blow.await_survivors();
        self.runs.push(Run {
            name,
            seed_row,
            folder,
            time: began..Instant::now(),
            killed: victim.filter(|_| blow.has_landed),
            suites_code,
            code,
            stderr: running.stderr(),
        });
    }

    /// Starts another call, which drops whatever it takes to be abandoned.
    fn tidy(&mut self, folder: &'static str) {
        match self.random.u8(..4) {
            0 => self.world.clean(folder),
            _ => self.run(None, |_, _| {}),
        }
    }

    fn take_turn(&mut self, must_restart: bool) {
        let victim = self.random.choice(VICTIMS);
        match self.random.u8(..8) {
            _ if must_restart => self.run(None, |caller, folder| {
                caller.world.restart();
                caller.tidy(folder);
            }),
            0 => self.run(Some(Victim::Link), Self::tidy),
            1..=3 => self.run(victim, |_, _| {}),
            4 | 5 => self.run(None, |caller, _| {
                let folder = caller.any_folder();
                caller.tidy(folder);
            }),
            _ => self.run(None, |_, _| {}),
        }
    }
}

/// Creates two databases that look like abandoned copies, and returns their names. One has a real name and belongs to
/// another role. The other belongs to runlock's role, and its name has a wrong checksum.
fn create_strangers(shop: &Shop) -> [String; 2] {
    let real = printed(shop.run("", PRINT_DATABASE));
    shop.await_dropped(&real);
    let stem = real.strip_suffix("_test").unwrap();
    let other_letter = if stem.ends_with('a') { 'b' } else { 'a' };
    let similar = format!("{}{other_letter}_test", &stem[..stem.len() - 1]);
    // As a member of the other role, `ci` could drop its database, so only runlock's own rule protects it.
    shop.server.sql("CREATE ROLE other; GRANT other TO ci");
    for (name, owner) in [(&real, "other"), (&similar, "ci")] {
        shop.server
            .sql(&format!("CREATE DATABASE {name} OWNER {owner}"));
        let fill = format!("SET ROLE {owner}; {}", SCHEMA.replace("seed", "theirs"));
        shop.server.sql_in(name, &fill);
    }
    [real, similar]
}

/// Describes a database's identity, owner, settings, comment, tables and rows.
fn describe(shop: &Shop, database: &str) -> String {
    shop.server.sql_in(
        database,
        "SELECT oid, datdba, datallowconn, datconnlimit, datacl, shobj_description(oid, 'pg_database'),
                array(SELECT setconfig::text FROM pg_db_role_setting WHERE setdatabase = pg_database.oid),
                array(SELECT relname FROM pg_class WHERE oid >= 16384 ORDER BY 1), array(TABLE item)
         FROM pg_database WHERE datname = current_database()",
    )
}

/// Checks that one more run from each lock folder restores the bounds, and that `clean` then leaves only the strangers.
fn assert_tidies_up(world: &World, strangers: &[String; 2]) {
    let shop = &world.shop;
    for folder in LOCK_FOLDERS {
        await_no_clients(shop);
        let run = world.in_folder(shop.run("", PRINT_ROWS), folder);
        assert_eq!(printed(run), "seed");
    }
    await_no_clients(shop);
    for suffix in ["_template", "_spare", "_test"] {
        let mut names = shop.databases_ending_in(suffix);
        names.retain(|name| !strangers.contains(name));
        assert!(names.len() <= BOUND, "{names:?}");
    }
    shop.runlock("clean").assert().success();
    assert_eq!(shop.databases(), strangers.clone().into());
}

#[test]
#[ignore = "slow: makes many calls at random"]
fn every_suite_has_its_own_rows_and_no_other_database_is_harmed() {
    let Some(shop) = Shop::new() else { return };
    let runs_each = setting("TEST_POSTGRES_CHAOS_RUNS", 120).div_ceil(CALLERS);
    let seed = setting("TEST_CHAOS_SEED", 1);
    let world = &World {
        shop,
        restarts: Mutex::default(),
        cleans: Mutex::default(),
    };
    let shop = &world.shop;
    std::fs::create_dir(shop.s.path("seen")).unwrap();
    for (worktree, seed_row) in WORKTREES {
        world.check_out(worktree, seed_row);
    }
    let strangers = create_strangers(shop);
    let bystanders = || ["shop", &strangers[0], &strangers[1]].map(|name| describe(shop, name));
    let at_first = bystanders();

    let act = |number: u64| {
        let mut caller = Caller {
            world,
            name: format!("run{number}"),
            random: Rng::with_seed(seed * CALLERS + number),
            started: 0,
            runs: Vec::new(),
        };
        let mut turn = 0;
        while caller.started < runs_each {
            caller.take_turn(number == 0 && turn % 10 == 1);
            turn += 1;
        }
        caller.runs
    };
    let runs: Vec<Run> = std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..CALLERS).map(|number| scope.spawn(move || act(number))));
        callers
            .into_iter()
            .flat_map(|caller| caller.join().unwrap())
            .collect()
    });

    let completed = Vec::from_iter(runs.iter().filter(|run| world.judge(run)));
    assert_tidies_up(world, &strangers);
    assert_eq!(bystanders(), at_first);
    assert!(!completed.is_empty(), "no suite ran to its end");
    let restarts = world.restarts.lock().unwrap().len();
    tell(&format!(
        "{} runs, {} kills, {restarts} restarts and {} cleans; {} suites found their marker, {} of them across a restart",
        runs.len(),
        runs.iter().filter(|run| run.killed.is_some()).count(),
        world.cleans.lock().unwrap().len(),
        completed.len(),
        completed
            .iter()
            .filter(|run| world.has_restarted_during(&run.time))
            .count()
    ));
}
