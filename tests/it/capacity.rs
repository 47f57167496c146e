//! `--fit`, `--memory` and `--cpus`, on a machine of 1 GiB and 4 cores.

use crate::support::*;

fn on_machine(call: Call) -> Call {
    call.env("RUNLOCK_MACHINE_MEMORY", "1G")
        .env("RUNLOCK_MACHINE_CPUS", "4")
}

/// A suite that runs until it is let go, with a lock of its own name.
fn suite<'a>(s: &'a Sandbox, name: &str, options: &str) -> Call<'a> {
    on_machine(s.suite(
        name,
        &format!("--name {name} {options}"),
        &format!("hold alone={name}"),
    ))
}

fn fits(s: &Sandbox, options: &str) -> bool {
    let probe = on_machine(s.runlock(&format!("-n --name probe {options} -- true"))).assert();
    probe
        .code(predicate::in_iter([0, BUSY]))
        .get_output()
        .status
        .success()
}

#[test]
fn the_needs_of_every_lock_must_fit_together_and_other_runs_do_not_count() {
    for s in Sandbox::both() {
        assert!(
            fits(&s, "--memory 9G --cpus 99"),
            "any run fits an empty machine"
        );
        let _holders = [
            suite(&s, "a", "--memory 600M --cpus 3").until_up("a"),
            suite(&s, "plain", "").until_up("plain"),
        ];
        let options = [
            "--memory 424M --cpus 1",
            "--memory 425M --cpus 1",
            "--memory 1M --cpus 1.25",
            "",
        ];
        assert_eq!(
            options.map(|options| fits(&s, options)),
            [true, false, false, true]
        );
        on_machine(s.runlock("status")).assert().stdout(contains(
            "reserved by runs: 600M of 1G of memory, 3 of 4 cores",
        ));
    }
}

#[test]
fn a_waiter_says_what_is_short_and_gets_the_capacity_of_a_killed_run() {
    for s in Sandbox::both() {
        let mut holder = suite(&s, "a", "--memory 600M --cpus 1").until_up("a");
        let waiter = suite(&s, "b", "--memory 500M --cpus 1").until_waiting();
        let said = waiter.stderr();
        assert!(
            said.contains("needs 500M of memory, with 600M of 1G in use")
                && said.contains(&s.run_id("a")),
            "{said}"
        );
        s.run("-n --name b -- true")
            .code(BUSY)
            .stderr(contains("1 ahead of you, waiting for memory or cores"));
        holder.kill_with_keeper(parent_of(s.pid("a")));
        s.await_start("b");
    }
}

#[test]
fn small_runs_do_not_starve_a_large_one_but_pass_one_that_waits_for_a_lock() {
    let s = Sandbox::new();
    let _holder = suite(&s, "a", "--memory 600M --cpus 0").until_up("a");
    let _blocked = suite(&s, "blocked", "--name a --memory 1G --cpus 0").until_waiting();
    assert!(fits(&s, "--memory 1M --cpus 0"));
    let _large = suite(&s, "large", "--memory 1G --cpus 0").until_waiting();
    assert!(!fits(&s, "--memory 1M --cpus 0"));
}

#[test]
fn a_nested_call_never_waits_for_capacity_and_is_counted_once() {
    let s = Sandbox::new();
    let _outer = suite(
        &s,
        "a",
        "--memory 600M --cpus 0 -- runlock -n --name inner --memory 900M",
    )
    .until_up("a");
    assert!(fits(&s, "--memory 400M --cpus 0"));
}

#[test]
fn a_need_is_learned_from_the_runs_that_passed() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.worktree(".", "tree");
    let need_mib = |folder: &str, words: &str| {
        let probe = on_machine(s.runlock(&format!("--fit -- sh -c 'eval \"$DO\"' {words}")));
        let status = json(
            &probe
                .env("DO", "runlock status --json; kill $$")
                .dir(folder)
                .assert()
                .get_output()
                .stdout,
        );
        status["locks"][0]["holders"][0]["memory_bytes"]
            .as_u64()
            .unwrap()
            >> 20
    };
    assert_eq!(
        need_mib(".", "small"),
        512,
        "half the machine, if nothing is known"
    );
    for (words, steps) in [
        ("small", "memory=50"),
        ("small", "memory=200 exit=1"),
        ("large", "memory=100"),
    ] {
        s.runlock(&format!("-- sh -c 'eval \"$DO\"' {words}"))
            .env("DO", s.stand_in("a", steps))
            .assert();
    }
    let [small, large, unknown] =
        ["small", "large", "unknown"].map(|words| need_mib("tree", words));
    assert!(
        (60..85).contains(&small) && (120..145).contains(&large) && unknown == large,
        "{small} {large} {unknown}"
    );
    s.write(
        &format!("locks/history/{}", nix::unistd::geteuid()),
        b"\n{\"format\":1,\"measures\":\xff",
    );
    assert_eq!(need_mib(".", "small"), 512);
}

#[test]
fn a_lease_refuses_the_flags_and_ignores_the_variable() {
    let s = Sandbox::new();
    s.run("acquire --holder job --memory 1G")
        .code(FAILURE)
        .stderr(contains("--memory"));
    s.runlock("acquire --holder job")
        .env("RUNLOCK_FIT", "true")
        .assert()
        .success();
    assert!(s.status()["holders"][0]["memory_bytes"].is_null());
}
