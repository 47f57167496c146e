//! A record that cannot be read is never taken for a free lock, and a crash's litter does not pile up.

use std::fs::{self, File};
use std::time::SystemTime;

use crate::support::*;

const ID: &str = "0123456789";

/// A real record of a finished run on `db`, as if it had the id `ID`.
fn record(s: &Sandbox) -> String {
    let printed = s
        .run("--name db -- sh -c 'cat locks/held/$RUNLOCK_RUN'")
        .success()
        .get_output()
        .stdout
        .clone();
    let text = String::from_utf8(printed).unwrap();
    text.replace(
        json(text.lines().next().unwrap().as_bytes())["id"]
            .as_str()
            .unwrap(),
        ID,
    )
}

fn plant(s: &Sandbox, text: impl AsRef<[u8]>) -> File {
    s.write(&format!("locks/held/{ID}"), text);
    File::open(s.path(format!("locks/held/{ID}"))).unwrap()
}

#[test]
fn a_damaged_or_newer_record_is_unknown_until_it_is_broken() {
    for s in Sandbox::both() {
        let record = record(&s);
        for (text, reason, blocks_others) in [
            (String::new(), "empty", true),
            (record[..100].into(), "cut short", true),
            ("\0\x1b[2J\n".into(), "garbled", true),
            ("x".repeat(2 << 20), "larger than", true),
            (
                record.replace(r#""slot":null"#, r#""slot":null,"slot":null"#),
                "duplicate field",
                false,
            ),
            (
                record.replace(r#""format":1"#, r#""format":2"#),
                "newer runlock",
                false,
            ),
        ] {
            plant(&s, text);
            s.run("-n --name db -- true")
                .code(BUSY)
                .stderr(contains(reason).and(contains(format!("runlock break {ID}"))));
            assert_eq!(
                (
                    s.is_free("--name other"),
                    &s.status()["holders"][0]["state"]
                ),
                (!blocks_others, &"unknown".into())
            );
            s.run(&format!("stop {ID}")).code(FAILURE);
            s.run(&format!("break {ID}")).success();
            assert!(s.is_free("--name db"));
        }
    }
}

#[test]
fn a_link_or_a_fifo_in_a_records_place_is_not_followed() {
    let s = Sandbox::new();
    s.write("target", record(&s));
    for make in ["ln -s ../../target", "mkfifo", "mkdir"] {
        s.shell(&format!("{make} locks/held/{ID}"))
            .assert()
            .success();
        assert!(!s.is_free("--name db"));
        s.run(&format!("break {ID}")).success();
    }
    assert!(s.is_free("--name db") && s.path("target").exists());
}

#[test]
fn what_an_earlier_boot_left_recovers_unaided() {
    for s in Sandbox::both() {
        let record = record(&s).replace(r#""boot":""#, r#""boot":"another-"#);
        // Where the record says that its file system is local, the kernel's flock speaks for it.
        plant(&s, &record);
        assert_eq!(s.is_free("--name db"), s.backend == "flock");
        let record = record.replace(r#""local":true"#, r#""local":false"#);
        plant(&s, &record);
        s.run("-n --name db -- true")
            .code(BUSY)
            .stderr(contains("another boot"));
        // A power cut may leave the name with nothing in it, or with zeros.
        for text in [record.as_str(), "", "\0\0\0\0"] {
            plant(&s, text)
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
            assert!(s.is_free("--name db") && s.remains().is_empty());
        }
    }
}

#[test]
fn a_reused_pid_is_neither_waited_for_nor_signalled() {
    let s = Sandbox::new();
    let bystander = s
        .shell(&format!("exec {}", s.stand_in("bystander", "hold catch")))
        .until_up("bystander");
    let reused = serde_json::json!({"pid": bystander.pid().as_raw(), "start": 1});
    let mut header = json(record(&s).lines().next().unwrap().as_bytes());
    header["process"] = reused.clone();
    plant(&s, format!("{header}\n"));
    assert!(s.is_free("--name db"));

    // With a command that lives, `stop` goes on to signal the wrapper and the keeper on record.
    let mut command = s.holder("a", "--name other", "alone=other");
    let mut grant = json(
        s.read(format!("locks/held/{}", s.run_id("a")))
            .lines()
            .last()
            .unwrap()
            .as_bytes(),
    );
    grant["granted"]["run"]["keeper"] = reused;
    plant(&s, format!("{header}\n{grant}\n"));
    s.run(&format!("stop {ID}")).success();
    command.dies_by(SIGINT);
    // Pending signals are logged by number, so any that `stop` sent are logged before the second of these.
    for signal in [SIGUSR1, SIGUSR2] {
        bystander.signal(signal);
        s.await_log(&format!("{signal} bystander"));
    }
    assert_eq!(
        s.log(),
        [
            "start bystander",
            "start a",
            "SIGUSR1 bystander",
            "SIGUSR2 bystander"
        ]
    );
}

/// The run of the suite `a`. Returns once it counts as gone.
fn kill_whole_run(s: &Sandbox, holder: &mut Running) {
    holder.kill_with_keeper(parent_of(s.pid("a")));
    wait_until("it is gone", || s.status().is_null());
}

#[test]
fn the_names_of_a_killed_run_are_free_together_and_apart() {
    for s in Sandbox::both() {
        kill_whole_run(
            &s,
            &mut s.holder("a", "--name 1 --name 2 --name 3 --name 4", "alone=a"),
        );
        assert!(s.is_free("--name 1 --name 2"));
        let _holder = s.holder("b", "--name 3", "");
        assert!(s.is_free("--name 4"));
    }
}

#[test]
fn the_locks_of_killed_runs_and_old_tickets_are_cleared_in_time() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "--name once", "");
        s.run("--name once --ticket t -w 10ms -- true").code(BUSY);
        kill_whole_run(&s, &mut holder);
        s.write(&format!("locks/held/.draft.{ID}"), "");
        s.shell("touch -t 200001010000 locks/locks/* locks/marks/* locks/held/.draft.*")
            .assert()
            .success();
        s.run("-- true").success();
        let mut marks = s.names_in("locks/marks");
        marks.retain(|name| name != "spent");
        assert_eq!((s.remains(), marks), (vec![], vec!["tidied".into()]));
    }
}

#[test]
fn a_mkdir_lock_is_set_aside_empty_and_removed_during_the_next_run() {
    let s = Sandbox::on("mkdir");
    s.run("-- true").success();
    assert_eq!(
        fs::read_dir(s.path("locks/marks/spent")).unwrap().count(),
        0
    );
    let _holder = s.holder("a", "", "");
    wait_until("it is removed", || !s.path("locks/marks/spent").exists());
}

#[test]
fn an_odd_umask_spoils_no_folder() {
    for s in Sandbox::both() {
        s.shell("umask 777; runlock --private-tmp -- sh -c 'ls -ld $TMPDIR'")
            .assert()
            .success()
            .stdout(contains("drwx------"));
        s.shell("find locks -type d ! -perm -700 -o -type f ! -perm -600")
            .assert()
            .success()
            .stdout("");
    }
}

#[test]
fn a_waiter_gets_in_after_the_whole_folder_was_removed() {
    for s in Sandbox::both() {
        s.run("acquire --holder one").success();
        let mut waiter = s.waiter("a", "", "hold");
        fs::rename(s.path("locks"), s.path("removed")).unwrap();
        fs::remove_file(s.path("removed/held").join(&s.names_in("removed/held")[0])).unwrap();
        s.await_start("a");
        assert!(!s.is_free(""), "it holds the lock where a newcomer looks");
        s.let_go("a");
        waiter.finish().success();
    }
}

#[test]
fn files_that_runlock_did_not_write_are_never_removed() {
    let digest = "0123456789abcdef0123456789abcdef";
    let names = [
        "locks/linux-64.lock".into(),
        "locks/conf.d/pid".into(),
        format!("locks/{digest}"),
        "held/notes".into(),
        format!("queue/1.{ID}.a"),
        "marks/ticket.txt".into(),
        "marks/spent/receipt".into(),
    ];
    for s in Sandbox::both() {
        for name in &names {
            s.write(&format!("locks/{name}"), "precious");
        }
        s.shell("find locks -exec touch -t 200001010000 {} +")
            .assert()
            .success();
        s.run("-- true").success();
        // A file with the name of a record blocks the folder, however old it is, and is kept too.
        plant(&s, "precious")
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        assert!(!s.is_free(""));
        for name in names.iter().chain([&format!("held/{ID}")]) {
            assert_eq!(s.read(format!("locks/{name}")), "precious", "{name}");
        }
    }
}
