//! Leases: a lock across commands.

use crate::support::*;

fn lapse(s: &Sandbox, options: &str) {
    let id = s.answer(&format!("acquire --json --ttl 1ms {options}"))["id"]
        .take()
        .to_string();
    wait_until("the lease lapses", || {
        !s.answer("status --json").to_string().contains(&id)
    });
}

#[test]
fn by_default_a_lease_has_no_pid_and_lasts_thirty_minutes() {
    for s in Sandbox::both() {
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let before = now() - 0.001;
        let grant = json(
            &s.shell("runlock acquire --holder job --json; :")
                .assert()
                .success()
                .get_output()
                .stdout,
        );
        assert!(
            (before..now()).contains(&(grant["expires"].as_f64().unwrap() - 1800.0)),
            "{grant}"
        );
        let held = s.status()["holders"][0].take();
        assert_eq!(
            (&held["pid"], &held["holder"], &held["expires"]),
            (&().into(), &"job".into(), &grant["expires"])
        );
        assert!(!s.is_free(""));
    }
}

#[test]
fn a_refusal_prints_no_grant_and_names_who_holds_what() {
    let s = Sandbox::new();
    s.run("acquire --holder one --name db --slots 1")
        .success()
        .stdout(contains("holder: one\nslot: 0\nexpires: "));
    s.run("acquire --holder two --name gpu --name db -n --json")
        .code(BUSY)
        .stdout("")
        .stderr(contains("db is held").and(contains("lease of one")));
    s.run("acquire --holder ' ONE' --name db --slots 2")
        .code(FAILURE)
        .stdout("")
        .stderr(contains("runlock renew"));
    s.run("--name gpu -- runlock acquire --holder two --name gpu")
        .code(FAILURE)
        .stderr(contains("inside run"));
    s.run("acquire --holder two --lock-file file")
        .code(FAILURE)
        .stderr(contains("cannot use --lock-file"));
    s.run("acquire").code(FAILURE).stderr(contains("--holder"));
    assert!(s.is_free("--name gpu"));
}

#[test]
fn renew_and_release_cover_all_of_a_holders_leases_unless_one_is_named() {
    let s = Sandbox::new();
    for options in [
        "--holder one --name a",
        "--holder one --name b",
        "--holder one --name c",
        "--holder two --name d",
    ] {
        s.run(&format!("acquire {options}")).success();
    }
    let holders = || {
        (0..4)
            .map(|n| s.answer("status --json")["locks"][n]["holders"][0].take())
            .collect::<Vec<_>>()
    };
    let before = holders();
    s.runlock("renew --ttl 2h")
        .env("RUNLOCK_HOLDER", "One")
        .dir("/")
        .assert()
        .success()
        .stdout("");
    for (index, (mut old, mut new)) in before.into_iter().zip(holders()).enumerate() {
        assert_eq!(
            new["expires"].take().as_f64() > old["expires"].take().as_f64(),
            index < 3
        );
        assert_eq!(old, new);
    }
    s.run("release --holder one --name a").success();
    assert!(s.is_free("--name a") && !s.is_free("--name b"));
    s.run("release --holder one").success().stderr("");
    assert!(s.is_free("--name b --name c") && !s.is_free("--name d"));
    s.run("release --holder one")
        .success()
        .stderr(contains("no lease"));
    s.run("renew --holder one")
        .code(FAILURE)
        .stderr(contains("no lease"));
}

#[test]
fn a_lapsed_lease_can_be_renewed_only_until_somebody_takes_it() {
    for s in Sandbox::both() {
        lapse(&s, "--holder one");
        s.run("--name unrelated -- true").success();
        s.run("renew --holder one").success();
        assert!(!s.is_free(""));
        s.run("renew --holder one --ttl 1ms").success();
        s.run("-- true").success();
        s.run("renew --holder one")
            .code(FAILURE)
            .stderr(contains("no lease"));
    }
}

#[test]
fn a_late_renew_or_release_never_touches_a_slot_that_has_moved_on() {
    for s in Sandbox::both() {
        s.run("acquire --holder kept --slots 2").success();
        lapse(&s, "--holder late --slots 2");
        let grant = s.answer("acquire --holder next --slots 2 --json");
        assert_eq!(
            (&grant["slot"], &grant["reclaimed"][0]["holder"]),
            (&1.into(), &"late".into())
        );
        s.run("renew --holder late").code(FAILURE);
        s.run("release --holder late").success();
        assert!(!s.is_free("--slots 2"));
    }
}

#[test]
fn a_lease_tied_to_a_pid_ends_with_it() {
    let s = Sandbox::new();
    let owner = s.shell("exec sleep 1000").start();
    s.run(&format!("acquire --holder one --pid {}", owner.pid()))
        .success();
    let mut waiter = s.waiter("a", "", "");
    waiter.await_stderr("--holder one");
    owner.signal(SIGKILL);
    waiter.finish().success();
    s.run("renew --holder one").code(FAILURE);
}

#[test]
fn a_lease_lasts_as_long_as_its_run_whatever_its_ttl_or_a_release_says() {
    for (s, ending) in Sandbox::both().zip(["renew --ttl 1ms", "release"]) {
        s.run("acquire --holder one --name db --name gpu").success();
        let _run = s.holder("a", "--holder one --name db", "");
        s.run(&format!("{ending} --holder one")).success();
        let mut waiter = s.waiter("b", "--name gpu", "");
        assert!(!s.is_free("--name db"));
        s.let_go("a");
        waiter.finish().success();
    }
}

#[test]
fn without_a_lease_the_flag_fails_and_the_variable_is_ignored() {
    let s = Sandbox::new();
    s.run("--holder one -- true")
        .code(FAILURE)
        .stderr(contains("no lease"));
    s.runlock("-- true")
        .env("RUNLOCK_HOLDER", "one")
        .assert()
        .success();
}

#[test]
fn a_grant_that_cannot_be_printed_is_given_back() {
    let s = Sandbox::new();
    s.runlock("acquire --holder one")
        .stdout(broken_pipe())
        .assert()
        .code(FAILURE);
    assert!(s.is_free(""));
}

#[test]
fn a_holders_further_lease_passes_those_who_wait_for_its_first() {
    let s = Sandbox::new();
    s.run("acquire --holder one --name db").success();
    let mut both = s.waiter("a", "--name db --name gpu", "");
    s.run("acquire -n --holder one --name gpu").success();
    s.run("release --holder one").success();
    both.finish().success();
}

#[test]
fn a_cycle_of_holders_is_named() {
    let s = Sandbox::new();
    s.run("acquire --holder one --name a").success();
    s.run("acquire --holder two --name b").success();
    let mut first = s.runlock("acquire --holder one --name b").until_waiting();
    s.run("acquire --holder two --name a")
        .code(FAILURE)
        .stderr(contains("deadlock").and(contains("lease of one")));
    s.run("release --holder two").success();
    first.finish().success();
}

#[test]
fn a_step_is_told_that_its_lease_has_lapsed_and_whether_anyone_has_had_the_lock() {
    let s = Sandbox::new();
    let step = || {
        s.runlock("--report report -- true")
            .env("RUNLOCK_HOLDER", "one")
            .assert()
            .success()
    };
    lapse(&s, "--holder one");
    s.run("--holder one -- true")
        .code(FAILURE)
        .stderr(contains("nobody has had the lock"));
    step().stderr(contains("expired").and(contains("nobody has had the lock")));
    assert_eq!(s.report()["lock_lost"], true);
    s.run("renew --holder one").success();
    step().stderr("");
    assert_eq!(s.report()["lock_lost"], false);
    s.run("renew --holder one --ttl 1ms").success();
    s.run("-- true").success();
    step().stderr(contains("another caller has had the lock"));
    assert_eq!(s.report()["lock_lost"], true);
}

#[test]
fn a_step_gets_the_slot_of_each_of_its_holders_leases() {
    let s = Sandbox::new();
    for options in [
        "--holder other --name db",
        "--holder one --name db",
        "--holder one --name gpu",
    ] {
        s.run(&format!("acquire --slots 2 {options}")).success();
    }
    s.run("--holder one -- printenv RUNLOCK_SLOT_DB RUNLOCK_SLOT_GPU")
        .success()
        .stdout("1\n0\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_caller_under_faketime_removes_no_live_lease() {
    if lacks_program("faketime") {
        return;
    }
    let s = Sandbox::new();
    s.run("acquire --holder one").success();
    s.shell("faketime -f +400d runlock -n -- true")
        .assert()
        .code(BUSY);
    s.run("renew --holder one").success();
}

#[test]
fn lapsed_leases_of_other_locks_still_count_once_they_are_renewed() {
    let s = Sandbox::new();
    for n in 0..20 {
        lapse(&s, &format!("--holder one --name {n}"));
    }
    s.run("-- true").success();
    s.run("renew --holder one").success();
    assert!((0..20).all(|n| !s.is_free(&format!("--name {n}"))));
}

#[test]
fn a_burst_of_callers_that_will_not_wait_all_get_a_free_slot() {
    let s = Sandbox::new();
    let start = |n| {
        s.runlock(&format!("acquire -n --json --slots 1024 --holder {n}"))
            .start()
    };
    // So many calls of an unoptimised build would starve each other, and the tests beside them.
    let count = if option_env!("TEST_BINARY").is_some() {
        250
    } else {
        20
    };
    let mut calls: Vec<Running> = (0..count).map(start).collect();
    let slot =
        |call: &mut Running| json(&call.finish().success().get_output().stdout)["slot"].as_u64();
    assert_eq!(
        calls
            .iter_mut()
            .map(slot)
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        calls.len()
    );
}

#[test]
fn a_variable_that_narrows_a_subcommand_is_named() {
    let s = Sandbox::new();
    s.run("acquire --holder one --name db").success();
    for words in ["release --holder one", "status", "history"] {
        s.runlock(words)
            .env("RUNLOCK_NAME", "gpu")
            .assert()
            .success()
            .stderr(contains("only the lock gpu, because RUNLOCK_NAME"));
    }
}

#[test]
fn history_shows_leases_only_when_asked() {
    let s = Sandbox::new();
    s.run("acquire --holder one").success();
    s.run("release --holder one").success();
    s.run("-- true").success();
    let rows = s.answer("history --json --leases")["runs"].take();
    assert!(
        rows[0]["holder"] == "one" && rows[1]["holder"].is_null() && rows[2].is_null(),
        "{rows}"
    );
    assert_eq!(s.history().len(), 1);
}

#[test]
fn a_lapsed_lease_with_a_step_inside_is_not_broken_and_a_stop_ends_both() {
    for s in Sandbox::both() {
        let lease = s.answer("acquire --json --holder job")["id"]
            .as_str()
            .unwrap()
            .to_owned();
        let mut step = s.holder("step", "--holder job", "");
        s.run("renew --holder job --ttl 1ms").success();
        s.run(&format!("break {lease}")).code(FAILURE);
        assert!(!s.is_free(""));
        s.run(&format!("stop {lease}")).success();
        assert!(s.is_free(""));
        step.finish().code(STOPPED);
    }
}
