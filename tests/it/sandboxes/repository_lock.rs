//! Callers with different default lock folders still take turns in one clone.

use crate::support::island::{Island, lacks_islands};
use crate::support::*;

fn two_islands(s: &Sandbox) -> Option<[Island<'_>; 2]> {
    s.repository(".", Some("host:app"));
    (!lacks_islands()).then(|| ["here", "there"].map(|name| Island::new(s, name)))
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
        s.names_in(".git") == ["HEAD", "config", "objects", "refs"]
            && s.names_in(".git/objects").is_empty()
    );
}

#[test]
fn two_calls_in_different_lock_folders_get_the_answer_that_the_records_would_give() {
    let s = Sandbox::new();
    let Some([here, there]) = two_islands(&s) else {
        return;
    };
    s.worktree(".", "other");
    s.write(
        ".runlock.toml",
        "use = []\n[resources.db]\n[resources.cache]",
    );
    let kinds = [
        "",
        "--shared",
        "--scope clone",
        "--scope clone --shared",
        "--scope worktree",
        "--scope worktree --shared",
        "--scope worktree --project other",
        "--use db",
        "--use cache",
        "--name db",
    ];
    let is_free = |island: &Island, options: &str| {
        let probe = island
            .shell(&format!("runlock -n {options} -- true"))
            .assert();
        let probe = probe.code(predicates::iter::in_iter([0, BUSY]));
        probe.get_output().status.success()
    };
    for (index, first) in kinds.into_iter().enumerate() {
        let names = [format!("own{index}"), format!("default{index}")];
        let mut holders = [
            s.holder(&names[0], first, "beside=w"),
            here.suite(&names[1], first, "hold beside=w")
                .until_up(&names[1]),
        ];
        for second in kinds {
            let expected = s.is_free(second);
            assert_eq!(is_free(&here, second), expected, "'{first}', '{second}'");
            // A name is not a lock on the repository.
            let expected = expected || second == "--name db";
            assert_eq!(is_free(&there, second), expected, "'{first}', '{second}'");
        }
        assert!(is_free(&there, "--dir elsewhere"));
        for (name, holder) in names.iter().zip(&mut holders) {
            s.let_go(name);
            holder.finish().success();
        }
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
