//! `.runlock.toml`.

use crate::support::*;

fn project(settings: impl AsRef<[u8]>) -> Sandbox {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", settings);
    s.write("sub/file", "");
    s
}

#[test]
fn it_applies_to_every_call_that_takes_the_projects_lock() {
    let s = project("slots = 2\nprivate-tmp = true\nfit = true");
    let gets_slot = |options: &str| {
        s.runlock(&format!("{options} -- printenv RUNLOCK_SLOT TMPDIR"))
            .dir("sub")
            .assert()
            .get_output()
            .status
            .success()
    };
    let options = [
        "",
        "--scope worktree",
        "-x",
        "-s",
        "--no-config",
        "--name db",
        "--path file",
    ];
    assert_eq!(
        options.map(gets_slot),
        [true, true, false, false, false, false, false]
    );
    assert_eq!(s.answer("acquire --json --holder job")["slot"], 0);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let s = project("wait = 0\ntime-limit = '1ms'");
    s.run("-- sleep 1000").code(STOPPED);
    let _holder = s
        .suite("a", "", "hold")
        .env("RUNLOCK_TIME_LIMIT", "None")
        .until_up("a");
    s.run("-- true").code(BUSY);
    s.runlock("-- true")
        .env("RUNLOCK_WAIT", "forever")
        .until_waiting();
    s.runlock("-n -- true")
        .env("RUNLOCK_WAIT", "forever")
        .assert()
        .code(BUSY);
}

#[test]
fn it_reads_the_same_however_an_editor_saved_it() {
    let text = "\u{feff}# café\r\nTime_Limit = 0.001\r\nLEFTOVERS = ' Keep'\r\n";
    let utf_16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf_16, b"# caf\xe9\ntime-limit = '1 MS'"] {
        project(bytes).run("-- sleep 1000").code(STOPPED);
    }
}

#[test]
fn a_bad_file_exits_125_with_its_line_and_key() {
    for (text, said) in [
        (
            "fit = true\nslots = 0",
            ".runlock.toml, line 2: slots: there can be 1 to",
        ),
        (
            "\n\nmemory = 512",
            "line 3: memory: write a size with a unit",
        ),
        ("dir = '/tmp/mine'", "line 1: dir: there is no such key"),
        (
            "server = 'postgres://evil'",
            "line 1: server: there is no such key",
        ),
        (
            "wait = 1\nWAIT = 2",
            "line 2: WAIT: this is already set on line 1",
        ),
        ("priority = auto", "line 1: priority: "),
        ("commands = 'e2e'", "line 1: commands: write a list"),
        (
            &format!("commands = {}", "[".repeat(60_000)),
            "line 1: commands: ",
        ),
        (&"#".repeat(64 * 1024 + 1), ".runlock.toml"),
    ] {
        let s = project(text);
        s.suite("a", "", "")
            .assert()
            .code(FAILURE)
            .stderr(contains(said));
        assert!(!s.has_started("a") && s.is_free("--no-config"));
    }
}

#[test]
fn none_undoes_the_memory_limit_of_the_file() {
    let s = project("memory-limit = '1K'");
    s.run("-- sleep 1000").code(STOPPED);
    s.run("--memory-limit None -- true").success();
    s.run("doctor --memory-limit none")
        .success()
        .stdout(contains("none (flag)"));
}
