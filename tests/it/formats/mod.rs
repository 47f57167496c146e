//! What a release has stored must open in every later one, and the two must exclude each other. The files here
//! were written by format 1. They never change; a new format adds files of its own.

use crate::support::*;

/// Its boot is another and its expiry is far off, so it is judged by the wall clock alone.
const LEASE_ID: &str = "1ease00001";

#[test]
fn a_lease_of_format_1_excludes_shows_and_can_be_released() {
    let s = Sandbox::new();
    s.repository("app", Some("git@example.com:team/app.git"));
    s.write(
        &format!("locks/held/{LEASE_ID}"),
        include_str!("1/lease.jsonl"),
    );
    s.write(
        &format!("locks/marks/term.{LEASE_ID}"),
        include_str!("1/term.json"),
    );
    assert!(
        !s.is_free("--name CAFÉ")
            && !s.is_free_in("app", "")
            && s.is_free("--name café --slots 2")
            && s.is_free("")
    );
    let held = s.status()["holders"][0].take();
    assert!(
        held["holder"] == "job-7" && held["slot"] == 0 && held["expires"] == 5_000_000_000.0,
        "{held}"
    );
    s.run("release --holder job-7").success();
    assert!(s.is_free_in("app", ""));
}

#[test]
fn a_run_of_format_1_is_read_whole() {
    let s = Sandbox::new();
    s.write("locks/held/rvn0000001", include_str!("1/run.jsonl"));
    let held = s.status()["holders"][0].take();
    assert!(
        held["pid"] == 4121
            && held["since"] == 1_700_000_060.25
            && held["command"][0] == "pytest"
            && held["reason"].as_str().unwrap().contains("another boot"),
        "{held}"
    );
}

#[test]
fn history_of_format_1_is_read_whole() {
    let s = Sandbox::new();
    let line = include_str!("1/history.jsonl");
    s.write("locks/history/1000", line);
    let shown = s.answer("history --json --name café")["runs"][0].take();
    for (field, value) in json(line.as_bytes())["run"].as_object().unwrap() {
        assert_eq!(shown.get(field), Some(value), "{field}");
    }
}

/// Each is a lock folder just as a release left it, with what that version printed for it.
#[test]
fn a_folder_that_a_release_wrote_shows_all_that_the_release_showed() {
    for folder in [
        "written",
        "written-by-0.2",
        "written-by-0.3",
        "written-by-0.4",
    ] {
        assert_shown_whole(folder);
    }
}

#[test]
fn a_step_gets_the_variables_of_a_lease_that_a_release_stored() {
    for folder in ["written-by-0.3", "written-by-0.4"] {
        let s = with_lock_folder(folder);
        assert_eq!(s.runlock("--holder job --name db").printed("$DB"), "shop_0");
    }
}

/// The lease has slot 0. Slot 1 was ready for version 0.4, with these settings and this input.
#[test]
fn a_slot_that_version_0_4_left_ready_is_set_up_once_more() {
    let s = with_lock_folder("written-by-0.4");
    s.repository(".", Some("git@example.com:team/app.git"));
    s.write("schema", "one\n");
    s.write(
        ".runlock.toml",
        "[resources.db]\nslots = 2\nenv = { DB = 'shop_{slot}' }\ninputs = ['schema']\nsetup = 'true'\n",
    );
    s.run("doctor --use db")
        .success()
        .stdout(contains("in /app"));
    let run = || s.runlock("--use db").printed("$DB $RUNLOCK_WARM");
    assert_eq!([run(), run()], ["shop_1 0", "shop_1 1"]);
    s.run("release --holder job").success();
    assert!(s.is_free("--name db"));
}

fn fixture(name: &str) -> String {
    format!("{}/tests/it/formats/1/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// git does not keep the mode of a lease's private variables, so the copy is made private again.
fn with_lock_folder(name: &str) -> Sandbox {
    let s = Sandbox::new();
    s.shell("cp -R \"$FROM\"/folder locks && find locks -name 'env.*' -exec chmod 600 {} +")
        .env("FROM", fixture(name))
        .assert()
        .success();
    s
}

fn assert_shown_whole(name: &str) {
    let s = with_lock_folder(name);
    let written = fixture(name);
    for (subcommand, part) in [("history", "/runs"), ("status", "/locks/0/holders")] {
        let then = json(s.read(format!("{written}/{subcommand}.json")).as_bytes());
        let now = s.answer(&format!("{subcommand} --json"));
        let [then, now] =
            [&then, &now].map(|answer| answer.pointer(part).unwrap().as_array().unwrap());
        assert_eq!(then.len(), now.len());
        for (old, new) in then.iter().zip(now) {
            // These depend on who owns the file, and on where it is read.
            let mut fields = old
                .as_object()
                .unwrap()
                .iter()
                .filter(|(field, _)| !["user", "sandboxed"].contains(&field.as_str()));
            assert!(
                fields.all(|(field, value)| new.get(field) == Some(value)),
                "{old} {new}"
            );
        }
    }
    assert!(!s.is_free("--name db"));
    s.run("stats --since 36000d")
        .success()
        .stdout(contains("CAUSED"));
}

#[test]
fn the_backends_locks_keep_their_names() {
    for (s, name) in Sandbox::both().zip([
        "335fb9d27aa3f6da5423fee265028a85",
        "335fb9d27aa3f6da5423fee265028a85.d",
    ]) {
        s.run("--name café -- ls locks/locks")
            .success()
            .stdout(format!("{name}\n"));
    }
}

#[test]
fn the_servers_locks_keep_their_numbers() {
    if lacks(
        "PostgreSQL's initdb",
        postgres::Postgres::programs().is_some(),
    ) {
        return;
    }
    let s = Sandbox::new();
    let server = postgres::Postgres::new(&[], "");
    let _holder = s.holder(
        "a",
        &format!("--name café --slots 2 --server {}", server.url()),
        "",
    );
    // Role 3 is of the run's id, which is random.
    let query = "SELECT to_hex(classid::int8 << 32 | objid::int8), mode FROM pg_locks WHERE locktype = 'advisory' AND objid::int8 & 65535 <> 3 ORDER BY 1";
    assert_eq!(
        server.sql(query),
        "add9f5edfa440000|ShareLock\nadd9f5edfa441000|ExclusiveLock"
    );
}
