//! Slots that are ready: `setup`, `inputs`, `before` and `after`.

mod reuse;
mod scripts;

use crate::support::*;

const COLD: &str = "setup before suite after";
const WARM: &str = "before suite after";

/// Each command notes its name, and then runs the script of that name in `on/`. A file stands for a database.
const SETTINGS: &str = r#"use = ["db"]
[resources.db]
slots = 2
env = { DB = "db{slot}" }
inputs = ["migrations"]
setup = 'echo setup >>$HOME/steps; . $HOME/on/setup; cat migrations/*.sql >$HOME/$DB'
before = 'echo before >>$HOME/steps; . $HOME/on/before; test -e $HOME/$DB'
after = 'echo after >>$HOME/steps; . $HOME/on/after'
"#;
const SUITE: &str = "echo suite >>$HOME/steps; cat migrations/*.sql | cmp - $HOME/$DB || exit 9";

struct Shop {
    s: Sandbox,
}

impl Shop {
    fn new() -> Self {
        Self::inside(Sandbox::new())
    }

    fn inside(s: Sandbox) -> Self {
        s.repository("main", None);
        let shop = Self { s };
        shop.check_out("main", "one");
        for command in ["setup", "before", "after"] {
            shop.on(command, "");
        }
        shop
    }

    fn check_out(&self, worktree: &str, schema: &str) {
        if !self.s.path(worktree).exists() {
            self.s.worktree("main", worktree);
        }
        self.s.write(&format!("{worktree}/.runlock.toml"), SETTINGS);
        self.s
            .write(&format!("{worktree}/migrations/1.sql"), schema);
    }

    fn edit(&self, old: &str, new: &str) {
        assert!(SETTINGS.contains(old));
        self.s
            .write("main/.runlock.toml", SETTINGS.replace(old, new));
    }

    fn on(&self, command: &str, script: &str) {
        self.s.write(&format!("home/on/{command}"), script);
    }

    /// Those since the last look.
    fn steps(&self) -> String {
        let steps = self.s.read("home/steps");
        self.s.write("home/steps", "");
        steps.trim().replace('\n', " ")
    }

    fn call(&self, options: &str, then: &str) -> Call<'_> {
        let suite = ["sh", "-c", &format!("{SUITE}; {then}")].map(String::from);
        self.s
            .runlock(&format!("{options} --"))
            .args(suite)
            .dir("main")
    }

    fn run_in(&self, worktree: &str, options: &str) -> String {
        self.call(options, "").dir(worktree).assert().success();
        self.steps()
    }

    fn run(&self) -> String {
        self.run_in("main", "")
    }

    fn await_free(&self) {
        self.s
            .runlock("--no-config -- true")
            .dir("main")
            .assert()
            .success();
    }
}

#[test]
fn with_reuse_project_a_slot_is_set_up_once_for_each_schema_whichever_worktree_asks() {
    for shop in Sandbox::both().map(Shop::inside) {
        shop.check_out("same", "one");
        shop.check_out("other", "two");
        for worktree in ["main", "same", "other"] {
            let settings = format!("{SETTINGS}reuse = ' Project'");
            shop.s.write(&format!("{worktree}/.runlock.toml"), settings);
        }
        let runs = ["main", "main", "same", "other", "other", "same"]
            .map(|worktree| shop.run_in(worktree, ""));
        assert_eq!(runs, [COLD, WARM, WARM, COLD, WARM, WARM]);
    }
}

#[test]
fn the_fingerprint_has_all_that_decides_the_set_up_and_nothing_else() {
    let shop = Shop::new();
    let s = &shop.s;
    s.write("main/.gitignore", "__pycache__\n");
    shop.run();
    s.write("main/migrations/__pycache__/1.pyc", "cache");
    s.write("main/migrations/1.sql", "one");
    s.write("main/.git/HEAD", "ref: refs/heads/feature\n");
    s.write("main/.runlock.toml", SETTINGS.replace('\n', "\r\n"));
    assert_eq!(shop.run(), WARM);

    s.write("main/migrations/.hidden é\n", "");
    assert_eq!(shop.run(), COLD);
    std::fs::rename(
        s.path("main/migrations/1.sql"),
        s.path("main/migrations/2.sql"),
    )
    .unwrap();
    assert_eq!(shop.run(), COLD);
    shop.edit("echo setup", "echo  setup");
    assert_eq!(shop.run(), COLD);
    shop.edit("db{slot}", "db{slot}-{env:WHO}");
    for (who, steps) in [("ann", COLD), ("ann", WARM), ("bob", COLD)] {
        shop.call("", "").env("WHO", who).assert().success();
        assert_eq!(shop.steps(), steps);
    }
}

#[test]
fn without_inputs_the_worktree_and_its_branch_stand_for_them() {
    let shop = Shop::new();
    shop.edit("inputs = [\"migrations\"]", "");
    assert_eq!([shop.run(), shop.run()], [COLD, WARM]);
    shop.s.write("main/.git/HEAD", "ref: refs/heads/feature\n");
    assert_eq!(shop.run(), COLD);
}

#[test]
fn a_resource_that_cannot_work_is_refused_before_any_wait_with_its_line() {
    let shop = Shop::new();
    let _holder = shop
        .s
        .suite("a", "--no-config", "hold")
        .dir("main")
        .until_up("a");
    std::fs::File::create(shop.s.path("main/dump"))
        .unwrap()
        .set_len(2 << 30)
        .unwrap();
    for (old, new, message) in [
        (
            "\"migrations\"",
            "'migrations', '*.nope'",
            "line 5: inputs: '*.nope' matches no file",
        ),
        (
            "\"migrations\"",
            "'dump'",
            "line 5: inputs: with 'dump' there are more than",
        ),
        (
            "\"migrations\"",
            "'[a'",
            "line 5: inputs: error parsing glob",
        ),
        (
            "[\"migrations\"]",
            "'migrations'",
            "line 5: inputs: write a list",
        ),
        (
            "slots = 2",
            "reuse = 'always'",
            "line 3: reuse: write reuse = \"worktree\" or",
        ),
        (
            "db{slot}",
            "db${RUNLOCK_SLOT}",
            "line 4: DB: no shell expands $RUNLOCK_SLOT in `env`; write {slot}",
        ),
        (
            "echo setup",
            "createdb db{slot+1}",
            "line 6: setup: {slot} is filled in only in `env`; in a script, write $RUNLOCK_SLOT",
        ),
        (
            "slots = 2",
            "ports = ['PORT']",
            "line 6: setup: a resource cannot have both",
        ),
        (
            "after = '",
            "after = ['make'] #",
            "line 8: after: write a shell command",
        ),
    ] {
        shop.edit(old, new);
        shop.call("", "")
            .assert()
            .code(FAILURE)
            .stderr(contains(message));
    }
    assert_eq!(shop.steps(), "");
}

#[test]
fn the_fingerprint_is_taken_after_the_wait_and_again_after_the_set_up() {
    let shop = Shop::new();
    shop.run();
    let _holder = shop
        .s
        .suite("a", "--no-config", "hold")
        .dir("main")
        .until_up("a");
    let mut waiter = shop.call("", "").until_waiting();
    shop.s.write("main/migrations/1.sql", "two");
    shop.s.let_go("a");
    waiter.finish().success();
    assert_eq!(shop.steps(), COLD);

    shop.check_out("main", "three");
    shop.on("setup", "echo four >migrations/1.sql");
    shop.run();
    shop.on("setup", "");
    shop.check_out("main", "three");
    assert_eq!(shop.run(), COLD);
}

#[test]
fn only_a_set_up_says_anything_and_its_time_is_counted_apart() {
    let shop = Shop::new();
    shop.on("setup", "echo noise; echo noise >&2");
    let cold = shop
        .call("--report ../report.json", "")
        .assert()
        .success()
        .stdout("");
    cold.stderr("runlock: setting up slot 0 of db: it has not been used yet\n");
    shop.call("", "").assert().success().stdout("").stderr("");
    shop.call("-v --fresh", "")
        .assert()
        .success()
        .stderr(contains("noise\nnoise\n"));
    assert!(
        shop.s
            .history()
            .iter()
            .all(|row| row["setup_s"].as_f64() > Some(0.0))
    );
    assert!(shop.s.answer("stats --json")["commands"][0]["setup_s"].as_f64() > Some(0.0));
}

#[test]
fn a_failed_set_up_shows_the_end_of_its_output_and_runs_no_suite() {
    let shop = Shop::new();
    shop.on(
        "setup",
        "yes early | head -c 30000000; echo; echo no such server >&2; exit 3",
    );
    let failed = shop.call("", "").assert().code(FAILURE);
    assert!(failed.get_output().stderr.len() < 2000);
    failed.stderr(contains("no such server\n").and(contains(
        "the setup of db on slot 0 failed with exit code 3",
    )));
    assert_eq!(shop.steps(), "setup after");
    shop.on("setup", "");
    assert_eq!(shop.run(), COLD);
}

#[test]
fn a_before_that_fails_gets_one_more_try_only_on_a_slot_that_seemed_ready() {
    let shop = Shop::new();
    shop.run();
    std::fs::remove_file(shop.s.path("home/db0")).unwrap();
    shop.call("", "echo $RUNLOCK_WARM")
        .assert()
        .success()
        .stdout("0\n");
    assert_eq!(shop.steps(), format!("before {COLD}"));
    shop.on("before", "false");
    for steps in ["before setup before after", "setup before after"] {
        shop.call("", "").assert().code(FAILURE);
        assert_eq!(shop.steps(), steps);
    }
}

#[test]
fn a_slot_stays_ready_only_if_the_run_ended_by_itself_and_after_succeeded() {
    let shop = Shop::new();
    shop.run();
    let is_ready_afterwards = || {
        shop.steps();
        shop.run() == WARM
    };
    shop.call("", "exit 1").assert().code(1);
    assert!(is_ready_afterwards());
    shop.call("", "kill -9 $$").assert().interrupted();
    assert!(!is_ready_afterwards());

    // This suite catches the signal, and exits as if nothing had happened.
    let mut run = shop
        .call("", &format!("exec {}", shop.s.stand_in("a", "hold catch")))
        .until_up("a");
    run.signal(SIGINT);
    shop.s.await_log("SIGINT a");
    shop.s.let_go("a");
    run.finish().success();
    assert!(!is_ready_afterwards());

    shop.on("after", "echo stuck; false");
    shop.call("", "")
        .assert()
        .success()
        .stderr(contains("stuck\n").and(contains("the after of db")));
    shop.on("after", "");
    assert!(!is_ready_afterwards());
}

#[test]
fn fresh_and_exclusive_take_the_fingerprint_from_every_slot_even_one_in_use() {
    let shop = Shop::new();
    shop.check_out("other", "two");
    let mut other = shop
        .call("", &shop.s.stand_in("a", "hold"))
        .dir("other")
        .until_up("a");
    shop.run();
    assert_eq!(shop.run_in("main", "--fresh"), COLD);
    shop.s.let_go("a");
    other.finish().success();
    shop.steps();
    assert_eq!([shop.run(), shop.run_in("other", "")], [WARM, COLD]);
    shop.run_in("main", "-x");
    assert_eq!([shop.run(), shop.run_in("other", "")], [COLD, COLD]);
}

#[test]
fn a_slot_that_a_released_binary_or_another_lock_folder_has_had_is_not_ready() {
    let shop = Shop::new();
    shop.edit("slots = 2", "slots = 1");
    shop.run();
    shop.run_in("main", "--dir ../elsewhere");
    assert_eq!([shop.run(), shop.run()], [COLD, WARM]);
    shop.check_out("old", "");
    shop.s.write("old/.runlock.toml", "[resources.db]");
    for released in releases().iter().filter(|_| IS_LINUX) {
        Call::new(&shop.s, released)
            .args(["--use", "db", "--", "true"])
            .dir("old")
            .assert()
            .success();
        assert_eq!(shop.run(), COLD);
    }
}

#[test]
fn with_no_setup_a_run_of_the_same_command_that_passes_makes_a_slot_warm() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", "[resources.db]");
    let warm = |name: &str, code: &str| {
        let call = s.runlock(&format!("-- sh -c 'echo $RUNLOCK_WARM; exit $CODE' {name}"));
        call.env("CODE", code).assert().get_output().stdout == b"1\n"
    };
    let runs = [
        ("test", "1"),
        ("test", "0"),
        ("test", "1"),
        ("test", "0"),
        ("lint", "0"),
        ("test", "0"),
    ];
    assert_eq!(
        runs.map(|(name, code)| warm(name, code)),
        [false, false, true, true, false, false]
    );
}

#[test]
fn a_set_up_that_is_cut_short_is_ended_whole_and_after_still_runs() {
    for how in ["stop", "interrupt", "kill", "keeper", "time limit"] {
        let shop = Shop::new();
        let s = &shop.s;
        shop.on("setup", &s.stand_in("a", "hold stray=session"));
        let limit = if how == "time limit" {
            "--time-limit 3"
        } else {
            ""
        };
        let mut run = shop.call(&format!("--grace 1 {limit}"), "").until_up("a");
        // The time limit does not wait for these two looks.
        if limit.is_empty() {
            s.run("status").stdout(contains("> setup of db"));
            assert!(!s.is_free_in("main", "--no-config"));
        }
        match how {
            "stop" => drop(s.run(&format!("stop {}", s.holder_id())).success()),
            "interrupt" => run.signal_group(SIGINT),
            "kill" => run.signal_group(SIGKILL),
            "keeper" => kill(parent_of(parent_of(s.pid("a"))), SIGKILL),
            _ => {}
        }
        match how {
            "interrupt" | "kill" => drop(run.finish().interrupted()),
            "keeper" => drop(run.finish().code(FAILURE)),
            _ => drop(run.finish().code(STOPPED)),
        }
        shop.await_free();
        assert!(
            !is_alive(s.pid("a")) && !is_alive(s.pid("a-stray")),
            "{how}"
        );
        assert_eq!(shop.steps(), "setup after", "{how}");
    }
}

#[test]
fn a_set_up_whose_own_call_is_stopped_has_not_made_the_slot_ready() {
    let shop = Shop::new();
    let worker = shop.s.stand_in("a", "hold");
    shop.on(
        "setup",
        &format!("mkfifo up; runlock -- sh -c \"echo >up; exec {worker}\" & read _ <up"),
    );
    shop.call("--time-limit 3", "").assert().code(STOPPED);
    assert_eq!(shop.steps(), "setup after");
    shop.on("setup", "");
    assert_eq!(shop.run(), COLD);
}

#[test]
fn a_set_up_that_outlives_all_of_runlock_keeps_its_slot_and_the_next_holder_runs_after() {
    let shop = Shop::new();
    let s = &shop.s;
    shop.edit("slots = 2", "slots = 1");
    shop.on("setup", &s.stand_in("a", "hold"));
    let mut run = shop.call("", "").until_up("a");
    run.kill_with_keeper(parent_of(parent_of(s.pid("a"))));
    let mut next = shop.call("", "").until_waiting();
    shop.on("setup", "");
    s.let_go("a");
    next.finish().success();
    assert_eq!(shop.steps(), format!("setup after {COLD}"));
}

#[test]
fn after_comes_once_the_leftovers_are_gone_and_before_the_lock_passes_on() {
    for shop in Sandbox::both().map(Shop::inside) {
        let s = &shop.s;
        shop.on("after", &s.stand_in("after", "hold"));
        let run = shop
            .call("--grace 0", &s.stand_in("a", "hold stray=plain"))
            .until_up("a");
        run.signal(SIGKILL);
        s.await_start("after");
        assert!(!s.is_free_in("main", "--no-config"));
        s.let_go("after");
        shop.await_free();
    }
}

#[test]
fn a_server_that_a_set_up_starts_lives_on_with_none_of_the_callers_descriptors() {
    let shop = Shop::new();
    let s = &shop.s;
    shop.on(
        "setup",
        &format!("{} &\ntest ! -e /dev/fd/7", s.stand_in("server", "hold")),
    );
    let script = "{ runlock --leftovers all -- true; } 2>&1 7>&1 | cat";
    s.shell(script)
        .dir("main")
        .assert()
        .success()
        .stdout(contains("failed").not());
    s.await_start("server");
    assert!(is_alive(s.pid("server")) && s.is_free_in("main", "--no-config"));
}

#[test]
fn commands_run_in_their_files_folder_in_order_each_with_its_own_slot() {
    let s = Sandbox::new();
    s.repository(".", None);
    let resource = |name: &str| {
        let note = |kind: &str| {
            format!("{kind} = 'echo {kind} {name} $RUNLOCK_SLOT $B $(ls $TMPDIR) >>steps'\n")
        };
        format!(
            "[resources.{name}]\nslots = 2\n{}{}",
            note("before"),
            note("after")
        )
    };
    s.write(
        ".runlock.toml",
        resource("z") + &resource("b") + "env = { B = 'b{slot}' }",
    );
    let _holder = s.holder("a", "--use b", "");
    s.write("steps", "");
    s.write("deep/file", "");
    let call = s.runlock("--use b --use z --private-tmp -- sh -c 'touch $TMPDIR/made'");
    call.dir("deep").assert().success();
    assert_eq!(
        s.read("steps"),
        "before z 0 b1\nbefore b 1 b1\nafter b 1 b1 made\nafter z 0 b1 made\n"
    );
}

#[test]
fn a_call_that_borrows_a_slot_runs_nothing_and_never_gets_another_schema() {
    let shop = Shop::new();
    shop.check_out("other", "two");
    shop.on("setup", "runlock -- true");
    shop.on("after", "runlock -- true");
    shop.call("", "runlock -- true").assert().success();
    assert_eq!(shop.steps(), COLD);

    let elsewhere = format!("cd ../other && runlock -- sh -c '{SUITE}'");
    shop.call("", &elsewhere)
        .assert()
        .code(FAILURE)
        .stderr(contains("set up for other inputs"));
    assert_eq!(shop.steps(), WARM);
    shop.call("--scope project", &elsewhere).assert().success();
    assert_eq!(shop.steps(), format!("before suite {COLD} after"));

    // A borrower that is killed may have left anything, though the run around it passes.
    shop.call("", "runlock -- sh -c 'kill -9 $$'; true")
        .assert()
        .success();
    shop.steps();
    assert_eq!(shop.run(), COLD);
}

#[test]
fn a_leases_step_sets_the_slot_up_only_for_another_fingerprint() {
    let shop = Shop::new();
    shop.s
        .runlock("acquire --holder job")
        .dir("main")
        .assert()
        .success();
    assert_eq!(shop.steps(), "setup before");
    assert_eq!(shop.run_in("main", "--holder job"), "suite");
    shop.check_out("main", "two");
    assert_eq!(shop.run_in("main", "--holder job"), "setup suite");
    assert_eq!(shop.run_in("main", "--holder job"), "suite");
    shop.s.run("release --holder job").success();
    assert_eq!([shop.steps(), shop.run()], ["after", COLD]);
}

#[test]
fn a_holds_grant_comes_after_before() {
    let shop = Shop::new();
    let script = format!("{}; echo >&3; wait $hold", SUITE.replace("$DB", "db0"));
    for steps in [COLD, WARM] {
        let hold = shop
            .s
            .holding("a", "--project main", &format!("cd main; {script}"));
        hold.assert().success();
        assert_eq!(shop.steps(), steps);
    }
}

#[test]
fn pytest_has_the_same_steps_and_ctrl_c_takes_the_fingerprint_away() {
    if lacks_program("pytest") {
        return;
    }
    let shop = Shop::new();
    shop.s.install_plugin();
    shop.s.write(
        "main/conftest.py",
        format!("import os\nassert os.system({SUITE:?}) == 0"),
    );
    for (body, steps) in [
        ("pass", COLD),
        ("(", WARM),
        ("raise KeyboardInterrupt", WARM),
        ("pass", COLD),
    ] {
        shop.s
            .write("main/test_it.py", format!("def test_it(): {body}"));
        let pytest = shop
            .s
            .shell("exec pytest -p runlock.plugin")
            .dir("main")
            .with_python();
        let _ = pytest
            .env("PYTHONPATH", shop.s.path("site"))
            .env("HOME", shop.s.path("home"))
            .assert();
        shop.await_free();
        assert_eq!(shop.steps(), steps, "{body}");
    }
}

#[test]
#[ignore = "slow: starts vitest and jest many times"]
fn vitest_and_jest_have_the_same_steps() {
    for installation in node::node_installations() {
        for runner in [node::NodeRunner::Vitest, node::NodeRunner::Jest] {
            let s = Sandbox::new();
            s.repository(".", None);
            s.database(".", "one", 1);
            runner.install(&s, &installation);
            runner.configure(&s, "{}", "");
            let suite = Value::from(s.stand_in("suite", "alone=db% expect=one"));
            s.write("a.test.js", format!("test('a', () => {{ require('node:child_process').execSync({suite}); }}, 600000);"));
            for _ in 0..2 {
                s.shell(&format!("exec {}", runner.program()))
                    .assert()
                    .success();
                s.run("--no-config -- true").success();
            }
            assert_eq!(s.order().join(" "), format!("{COLD} {WARM}"), "{runner:?}");
        }
    }
}

#[test]
fn doctor_shows_each_slot_and_runs_nothing() {
    let shop = Shop::new();
    shop.run();
    let doctor = || shop.s.runlock("doctor").dir("main").assert().success();
    let first = contains("  ready; last used").and(contains("/main; DB=db0;"));
    doctor().stdout(contains("migrations matches 1 file\n"));
    doctor().stdout(first.and(contains("not ready: it has not been used yet; DB=db1")));
    shop.check_out("main", "two");
    doctor().stdout(contains(
        "not ready: its inputs or its `setup` have changed",
    ));
    assert_eq!(shop.steps(), "");
}
