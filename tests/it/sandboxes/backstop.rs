//! Callers with different default lock folders still take turns in one clone.

use crate::support::island::Island;
use crate::support::*;

fn two_islands(s: &Sandbox) -> Option<[Island<'_>; 2]> {
    s.repository(".", Some("host:app"));
    (!lacks_root() && !lacks_program("ip"))
        .then(|| ["here", "there"].map(|name| Island::new(s, name)))
}

#[test]
fn a_private_tmp_does_not_split_the_projects_lock() {
    let s = Sandbox::new();
    let Some([here, there]) = two_islands(&s) else {
        return;
    };
    let mut holder = here.suite("a", "", "hold").until_up("a");
    let mut waiter = there.suite("b", "", "").until_waiting();
    waiter.await_stderr("another lock folder");
    s.let_go("a");
    holder.finish().success();
    waiter.finish().success();
    assert!(
        s.names_in(".git") == ["HEAD", "config", "objects"]
            && s.names_in(".git/objects").is_empty()
    );
}

#[test]
fn only_a_run_that_has_the_clone_to_itself_takes_it_exclusively() {
    let s = Sandbox::new();
    let Some([here, there]) = two_islands(&s) else {
        return;
    };
    let _holder = here.suite("a", "--shared", "hold").until_up("a");
    for (options, code) in [
        ("", BUSY),
        ("--scope clone", BUSY),
        ("--shared", 0),
        ("--slots 2", 0),
        ("--scope worktree", 0),
        ("--name db", 0),
        ("--dir elsewhere", 0),
    ] {
        there
            .shell(&format!("runlock -n {options} -- true"))
            .assert()
            .append_context("options", options)
            .code(code);
    }
}

#[test]
fn a_nested_call_does_not_wait_for_it_even_from_another_lock_folder() {
    let s = Sandbox::new();
    let Some([here, there]) = two_islands(&s) else {
        return;
    };
    here.shell("runlock -- env -u RUNLOCK_RUN runlock -n -- true")
        .assert()
        .success();
    let _holder = here.suite("a", "", "hold").until_up("a");
    there
        .shell("runlock -n -- true")
        .env("RUNLOCK_RUN", s.run_id("a"))
        .assert()
        .success();
}

#[test]
fn a_daemon_does_not_keep_it() {
    let s = Sandbox::new();
    let Some([here, there]) = two_islands(&s) else {
        return;
    };
    here.suite("a", "", "stray=daemon").assert().success();
    there.shell("runlock -n -- true").assert().success();
}

#[test]
fn two_sandboxes_never_have_one_slot_at_once() {
    let s = Sandbox::new();
    let Some([here, there]) = two_islands(&s) else {
        return;
    };
    s.write(".runlock.toml", "use = ['db']\n[resources.db]\nslots = 2");
    let _first = here.suite("a", "", "hold alone=db#").until_up("a");
    there.shell("runlock -n -x -- true").assert().code(BUSY);
    let _second = there.suite("b", "", "hold alone=db#").until_up("b");
    let mut third = there.suite("c", "", "alone=db#").until_waiting();
    s.let_go("a");
    third.finish().success();
    assert_eq!(["a", "b", "c"].map(|name| s.slot(name)), ["0", "1", "0"]);
}
