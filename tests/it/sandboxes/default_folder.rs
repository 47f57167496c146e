//! The main features with no `RUNLOCK_DIR`, as most people use them. Only then does a call take the repository lock.
//! Each test has its own `/tmp`, so it never touches the developer's lock folder.

use crate::support::island::{Island, lacks_islands};
use crate::support::*;

fn machine_with_project(s: &Sandbox) -> Option<Island<'_>> {
    s.repository(".", Some("git@example.com:team/app.git"));
    (!lacks_islands()).then(|| Island::new(s, "machine"))
}

#[test]
fn runs_take_turns_in_order_and_leave_no_lock_behind() {
    for s in Sandbox::both() {
        let Some(machine) = machine_with_project(&s) else {
            return;
        };
        let mut runs = vec![machine.suite("a", "", "hold").until_up("a")];
        runs.extend(["b", "c"].map(|name| machine.suite(name, "", "").until_waiting()));
        s.let_go("a");
        for run in &mut runs {
            run.finish().success();
        }
        assert_eq!(s.order(), ["a", "b", "c"]);
        machine
            .shell("cd /tmp/runlock-* && find held queue locks -mindepth 1")
            .assert()
            .success()
            .stdout("");
        assert!(!s.path("locks").exists());
    }
}

#[test]
fn the_next_run_gets_in_after_a_wrapper_and_its_keeper_are_killed() {
    let s = Sandbox::new();
    let Some(machine) = machine_with_project(&s) else {
        return;
    };
    let mut holder = machine.suite("a", "", "hold").until_up("a");
    let mut waiter = machine.suite("b", "", "").until_waiting();
    holder.kill_with_keeper(parent_of(s.pid("a")));
    waiter.finish().success();
}

#[test]
fn a_lease_admits_only_its_own_steps_until_it_is_released() {
    let s = Sandbox::new();
    let Some(machine) = machine_with_project(&s) else {
        return;
    };
    for (line, code) in [
        ("runlock acquire --holder job", 0),
        ("runlock -n -- true", BUSY),
        ("runlock -n --holder job -- runlock -n -- true", 0),
        ("runlock release --holder job", 0),
        ("runlock -n -- true", 0),
    ] {
        let call = machine.shell(line).assert();
        call.append_context("line", line).code(code);
    }
}

#[test]
fn a_hold_admits_the_calls_of_its_parent_and_ends_with_it() {
    let s = Sandbox::new();
    let Some(machine) = machine_with_project(&s) else {
        return;
    };
    let script = format!(
        "eval \"$(runlock hold --for $$ --shell || echo exit 125)\"; runlock -n -- true && {}",
        s.stand_in("a", "hold")
    );
    let mut parent = machine.shell(&script).until_up("a");
    let mut waiter = machine.suite("b", "", "").until_waiting();
    s.let_go("a");
    parent.finish().success();
    waiter.finish().success();
}

#[test]
fn a_slot_is_set_up_once_and_its_scripts_can_call_runlock() {
    let s = Sandbox::new();
    let Some(machine) = machine_with_project(&s) else {
        return;
    };
    s.write("schema", "one");
    s.write(
        ".runlock.toml",
        "use = ['db']\n[resources.db]\nslots = 2\ninputs = ['schema']\n\
         setup = 'runlock -n -- echo setup >>steps'\nafter = 'echo after >>steps'",
    );
    for _ in 0..2 {
        machine
            .shell("runlock -n -- runlock -n -- echo suite >>steps")
            .assert()
            .success();
    }
    assert_eq!(s.read("steps"), "setup\nsuite\nafter\nsuite\nafter\n");
}

#[test]
fn a_release_and_this_build_take_turns_and_nest() {
    for old in releases() {
        for (first, second) in [(old.as_str(), RUNLOCK), (RUNLOCK, old.as_str())] {
            let s = Sandbox::new();
            let Some(machine) = machine_with_project(&s) else {
                return;
            };
            let suite = s.stand_in("a", "hold");
            let mut holder = machine
                .shell(&format!("exec {first} -- {second} -n -- {suite}"))
                .until_up("a");
            let mut waiter = machine
                .shell(&format!("exec {second} -- {}", s.stand_in("b", "")))
                .until_waiting();
            s.let_go("a");
            holder.finish().success();
            waiter.finish().success();
        }
    }
}
