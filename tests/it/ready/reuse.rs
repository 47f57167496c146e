//! Who a slot is ready for, and what takes its readiness away.

use super::*;

#[test]
fn by_default_no_other_worktree_sees_what_a_run_has_left_in_its_slot() {
    let shop = Shop::new();
    shop.edit("slots = 2", "slots = 1");
    shop.s.worktree("main", "other");
    shop.s.write("other/migrations/1.sql", "one");
    shop.call("", "echo row >>$HOME/$DB").assert().success();
    shop.steps();
    let other = shop.call("", "").dir("other").assert().success();
    other.stderr(contains("another worktree used it last"));
    assert_eq!(shop.steps(), COLD);
    assert_eq!([shop.run_in("other", ""), shop.run()], [WARM, COLD]);
}

#[test]
fn inputs_that_change_during_a_run_leave_the_slot_not_ready() {
    let shop = Shop::new();
    shop.run();
    for migrate in [
        "echo two | tee migrations/2.sql >>$HOME/$DB",
        "echo draft | tee migrations/1.sql >$HOME/$DB; printf one >migrations/1.sql",
    ] {
        shop.call("", migrate).assert().success();
        let next = shop.call("", "").assert().success();
        next.stderr(contains("the inputs changed during its last run"));
    }
}

#[test]
fn setup_runs_once_more_if_an_input_is_written_meanwhile() {
    let shop = Shop::new();
    for write in [
        "cp migrations/1.sql copy; cat copy >migrations/1.sql",
        "printf two >migrations/1.sql",
        "touch migrations/added",
    ] {
        shop.on("setup", write);
        // The nested call must be compared with the inputs of the second attempt.
        shop.call("--fresh", "runlock -- true").assert().success();
        assert_eq!(shop.steps(), format!("setup {COLD}"), "{write}");
        assert_eq!(shop.run(), WARM, "{write}");
    }
    shop.on("setup", "echo more >>migrations/1.sql");
    let refused = shop.call("--fresh", "").assert().code(FAILURE);
    refused.stderr(contains("migrations/1.sql changed while the setup of db"));
    assert_eq!(shop.steps(), "setup setup after");
}

#[test]
fn the_fingerprint_covers_the_final_variables_and_the_server() {
    let shop = Shop::new();
    shop.run();
    for name in [
        "PGHOST",
        "PGPORT",
        "PGSERVICE",
        "MYSQL_HOST",
        "MYSQL_TCP_PORT",
        "DOCKER_HOST",
    ] {
        for steps in [COLD, WARM] {
            // A tool in between may filter the environment of a nested call.
            let nested = format!("env -u {name} runlock -- true");
            shop.call("", &nested).env(name, "other").assert().success();
            assert_eq!(shop.steps(), steps, "{name}");
        }
    }
    shop.edit("db{slot}", "db{run}");
    assert_eq!([shop.run(), shop.run()], [COLD, COLD]);
    shop.edit("db{slot}", "db{workers}");
    let runs = ["2", "2", "3"].map(|count| shop.run_in("main", &format!("--workers {count}")));
    assert_eq!(runs, [COLD, WARM, COLD]);
}

#[test]
fn a_server_that_another_resource_chooses_is_in_the_fingerprint() {
    let shop = Shop::new();
    let runs = ["5432", "5432", "5433"].map(|port| {
        let server = format!("use = ['db', 'server']\nresources.server.env.PGPORT = '{port}'");
        shop.edit("use = [\"db\"]", &server);
        shop.run()
    });
    assert_eq!(runs, [COLD, WARM, COLD]);
}

#[test]
fn without_inputs_a_new_commit_sets_the_slot_up_again() {
    let shop = Shop::new();
    shop.edit("inputs = [\"migrations\"]", "");
    let runs = ["1", "1", "2"].map(|digit| {
        shop.s
            .write("main/.git/refs/heads/main", digit.repeat(40) + "\n");
        shop.run()
    });
    assert_eq!(runs, [COLD, WARM, COLD]);
}

#[test]
fn a_stored_fingerprint_gives_no_way_to_test_guesses_at_a_password() {
    let shop = Shop::new();
    shop.edit("DB = ", "URL = 'postgres://me:hunter2@localhost/db', DB = ");
    let stored_in = |folder: &str| {
        shop.run_in("main", &format!("--dir ../{folder}"));
        let marks = shop.s.names_in(&format!("{folder}/marks"));
        let note = marks.iter().find(|name| name.starts_with("slot.")).unwrap();
        json(shop.s.read(format!("{folder}/marks/{note}")).as_bytes())["stamp"].take()
    };
    let [one, other] = ["one", "other"].map(stored_in);
    assert_ne!(one["variables"], other["variables"]);
    assert_eq!(shop.run_in("main", "--dir ../other"), WARM);
}

#[test]
fn a_run_that_exits_137_counts_as_interrupted() {
    let shop = Shop::new();
    shop.call("", "exit 137").assert().code(137);
    let next = shop.call("", "").assert().success();
    next.stderr(contains("its last run was interrupted"));
}

#[test]
fn a_step_that_is_stopped_or_killed_makes_the_next_step_set_the_slot_up() {
    let shop = Shop::new();
    let s = &shop.s;
    s.runlock("acquire --holder job")
        .dir("main")
        .assert()
        .success();
    for name in ["stopped", "killed"] {
        let suite = format!("exec {}", s.stand_in(name, "hold"));
        let mut step = shop.call("--holder job", &suite).until_up(name);
        if name == "stopped" {
            s.run(&format!("stop {}", s.run_id(name))).success();
        } else {
            step.kill_with_keeper(parent_of(s.pid(name)));
        }
        shop.steps();
        assert_eq!(shop.run_in("main", "--holder job"), "setup suite", "{name}");
        assert_eq!(shop.run_in("main", "--holder job"), "suite", "{name}");
    }
}

#[test]
fn a_slot_whose_setup_failed_is_chosen_last() {
    let shop = Shop::new();
    shop.on("setup", "test $RUNLOCK_SLOT != 0");
    shop.call("", "").assert().code(FAILURE);
    assert_eq!(shop.s.runlock("").dir("main").printed("$RUNLOCK_SLOT"), "1");
}

#[test]
fn a_call_waits_for_its_ready_slot_while_that_is_being_released_and_holds_nobody_up() {
    let shop = Shop::new();
    let s = &shop.s;
    shop.check_out("other", "two");
    shop.on("after", &s.stand_in("after", "hold"));
    let mut first = shop.call("", "").until_up("after");
    shop.on("after", "");
    let mut next = shop
        .call("", "echo $RUNLOCK_SLOT $RUNLOCK_WARM")
        .until_waiting();
    shop.run_in("other", "-n");
    s.let_go("after");
    first.finish().success();
    next.finish().success().stdout("0 1\n");
}

/// The keeper gets a SIGCHLD whenever an orphan ends, as the keeper of the pytest plugin does just after the suite.
#[cfg(target_os = "linux")]
#[test]
fn a_signal_that_only_wakes_the_keeper_does_not_make_a_run_count_as_interrupted() {
    let shop = Shop::new();
    let s = &shop.s;
    shop.run();
    let mut run = shop.call("", &s.stand_in("a", "hold")).until_up("a");
    let keeper = children(run.pid())[0];
    // While the wrapper is suspended, the keeper waits to hear from it whether the run was interrupted.
    run.signal(SIGSTOP);
    wait_until("the wrapper has stopped", || is_suspended(run.pid()));
    s.let_go("a");
    wait_until("the command has ended", || children(keeper).is_empty());
    for _ in 0..2 {
        wait_until("the keeper waits", || {
            !is_alive(keeper) || is_asleep(keeper)
        });
        kill(keeper, nix::sys::signal::SIGCHLD);
    }
    run.signal(SIGCONT);
    run.finish().success();
    shop.steps();
    assert_eq!(shop.run(), WARM);
}

#[test]
fn two_projects_that_name_one_database_share_its_slot() {
    for shop in Sandbox::both().map(Shop::inside) {
        let s = &shop.s;
        shop.edit("slots = 2", "slots = 1");
        s.repository("fork", Some("https://example.invalid/me/shop"));
        s.write("fork/.runlock.toml", s.read("main/.runlock.toml"));
        s.write("fork/migrations/1.sql", "forked");
        let mut upstream = shop.call("", &s.stand_in("a", "hold")).until_up("a");
        let mut fork = shop.call("", "").dir("fork").until_waiting();
        s.let_go("a");
        upstream.finish().success();
        fork.finish().success();
        let again = shop.call("", "").assert().success();
        again.stderr(contains("the same values in `env` used it last"));

        // The fork's slot 0 is the upstream's slot 1, and so does not collide with its slot 0.
        s.write(
            "fork/.runlock.toml",
            s.read("main/.runlock.toml").replace("{slot}", "{slot+1}"),
        );
        let _upstream = shop.call("", &s.stand_in("b", "hold")).until_up("b");
        shop.run_in("fork", "-n");
    }
}

#[test]
fn two_branches_that_number_one_database_differently_share_its_slot() {
    let file = |name: &str, variable: &str, offset: u8| {
        format!(
            "use = ['{name}']\n[resources.{name}]\nslots = 2\nsetup = 'true'\ninputs = ['schema']\n\
             env = {{ {variable} = 'db_{{slot+{offset}}}' }}"
        )
    };
    for (other_file, beside_it, warm) in [
        (file("db", "DB", 1), "db_2", "0"),
        (file("renamed", "DB", 0), "db_0", "0"),
        (file("mongo", "MONGO", 1), "db_1", "1"),
    ] {
        let s = Sandbox::new();
        s.repository("main", None);
        s.worktree("main", "other");
        s.write("main/.runlock.toml", file("db", "DB", 0));
        s.write("other/.runlock.toml", other_file);
        s.write("main/schema", "");
        s.write("other/schema", "");
        let hold = |name: &str, folder| {
            let suite = s.suite(name, "", "hold beside=w");
            (suite.dir(folder).until_up(name), name.to_owned())
        };
        let end = |(mut run, name): (Running, String)| {
            s.let_go(&name);
            run.finish().success();
        };

        // While the main worktree has db_1, the other branch cannot get it under any number.
        let (first, second) = (hold("a", "main"), hold("b", "main"));
        end(first);
        let given = s.runlock("-n").dir("other");
        if beside_it == "db_2" {
            given.args(["--", "true"]).assert().code(BUSY);
        } else {
            assert_eq!(given.printed("$DB$MONGO"), beside_it);
        }
        end(second);

        // After the other branch has used both of its slots, db_1 is no longer ready for the main worktree.
        let (first, second) = (hold("c", "other"), hold("d", "other"));
        end(first);
        end(second);
        let _first = hold("e", "main");
        let next = s.runlock("").dir("main");
        assert_eq!(next.printed("$RUNLOCK_WARM"), warm);
    }
}

#[test]
fn a_call_that_cannot_tell_another_lock_folder_of_its_use_runs_no_setup() {
    if lacks_root() {
        return;
    }
    let shop = Shop::new();
    shop.run();
    let sandboxed =
        "unshare -m sh -c 'mount --bind -o ro .git .git && runlock --dir ../private -- true'";
    let refused = shop.s.shell(sandboxed).dir("main").assert().code(FAILURE);
    refused.stderr(contains(
        "callers with another lock folder also use slot 0 of db",
    ));
    assert_eq!([shop.steps(), shop.run()], ["", WARM]);
}

#[test]
fn root_gives_what_it_creates_in_a_users_clone_to_that_user() {
    use std::os::unix::fs::{MetadataExt, chown};
    if lacks_root() {
        return;
    }
    let shop = Shop::new();
    chown(shop.s.path("main/.git"), Some(4321), Some(4321)).unwrap();
    shop.run();
    let [file] = &shop.s.names_in("main/.git/runlock")[..] else {
        panic!("one slot has one file");
    };
    for path in ["", file] {
        let found = shop
            .s
            .path("main/.git/runlock")
            .join(path)
            .metadata()
            .unwrap();
        assert_eq!((found.uid(), found.gid()), (4321, 4321));
    }
}

#[test]
fn the_shells_own_slot_variable_is_no_mix_up() {
    let shop = Shop::new();
    shop.edit("echo setup", "slot=$RUNLOCK_SLOT; : ${slot}; echo setup");
    assert_eq!(shop.run(), COLD);
}
