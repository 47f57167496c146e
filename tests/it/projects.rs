//! Which lock: the project, a scope of it, names and paths.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn every_folder_worktree_and_clone_that_git_makes_shares_the_lock() {
    if lacks_program("git") {
        return;
    }
    let s = Sandbox::new();
    let script = "git init -q 'my app' && cd 'my app' && mkdir sub && git -c user.name=t -c user.email=t@example.com commit -qm one --allow-empty
        git worktree add -q ../tree && cd .. && git clone -q tree clone && git clone -q --bare clone bare.git
        git clone -q \"file://$PWD/bare.git\" far && ln -s 'my app' link && git init -q other";
    s.shell(script).assert().success();
    let _holder = s.suite("a", "", "hold").dir("my app").until_up("a");
    for folder in [
        "my app/sub",
        "my app/.git/refs",
        "tree",
        "clone",
        "bare.git",
        "far",
        "link",
    ] {
        let unhelped = s
            .runlock("-n -- /bin/sh")
            .env("PATH", "")
            .env("GIT_DIR", s.path("other/.git"));
        unhelped
            .dir(folder)
            .assert()
            .code(BUSY)
            .stderr(contains("my app"));
    }
    assert!(s.is_free_in("other", "") && s.is_free(""));
}

#[test]
fn an_origin_is_one_project_however_the_config_is_saved() {
    let s = Sandbox::new();
    s.repository("first", Some("git@example.com:team/app.git"));
    let _holder = s.suite("a", "", "hold").dir("first").until_up("a");
    s.repository("second", None);
    for config in [
        &b"[remote \"origin\"]\r\n\turl = https://me:pw@EXAMPLE.com:443/Team/App/\r\n"[..],
        b"\xef\xbb\xbf[Remote \"origin\"]\nURL=\"ssh://git@example.com/team/app\" ; caf\xe9\n",
        b"[remote \"up\"]\nurl = x:y\n[remote \"origin\"]\nurl = example.com:team/app\nurl = mirror:app",
    ] {
        s.write("second/.git/config", config);
        assert!(!s.is_free_in("second", ""), "{}", String::from_utf8_lossy(config));
    }
    s.repository("other", Some("git@example.com:team/app2.git"));
    assert!(s.is_free_in("other", ""));
}

#[test]
fn clones_that_name_each_other_as_origin_share_a_lock() {
    let s = Sandbox::new();
    s.repository("one", Some("../two"));
    s.repository("two", Some("../one/.git"));
    let _holder = s.suite("a", "", "hold").dir("one").until_up("a");
    assert!(!s.is_free_in("two", ""));
}

#[test]
fn a_broken_repository_is_an_error_not_a_more_private_lock() {
    let s = Sandbox::new();
    s.write("dangling/.git", "gitdir: /nowhere\n");
    s.write("garbled/.git", "hello");
    s.write("headless/.git/objects/pack", "");
    s.repository("config", None);
    s.write("config/.git/config", "[remote \"origin");
    s.write("link/file", "");
    symlink("nowhere", s.path("link/.git")).unwrap();
    for folder in ["dangling", "garbled", "headless", "config", "link"] {
        s.runlock("-- true")
            .dir(folder)
            .assert()
            .code(FAILURE)
            .stderr(contains(format!("{folder}/.git")).and(contains("--name")));
        assert!(s.is_free_in(folder, "--name db"));
    }
}

#[test]
fn a_name_is_one_lock_however_it_is_typed() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "--name 'Café/../Straße'", "");
    for name in [
        " CAFE\u{301}/../STRASSE\r\n".as_bytes(),
        b"caf\xe9/../stra\xdfe",
    ]
    .map(OsStr::from_bytes)
    {
        s.runlock("-n --name")
            .args([name])
            .args(["--", "true"])
            .assert()
            .code(BUSY);
        s.runlock("-n -- true")
            .env("RUNLOCK_NAME", name)
            .assert()
            .code(BUSY);
        s.runlock("-n --name other -- true")
            .env("RUNLOCK_NAME", name)
            .assert()
            .success();
    }
    assert!(s.is_free("--name Café") && s.is_free("--name Straße") && s.is_free(""));
}

#[test]
fn a_folder_from_a_crlf_file_is_the_same_folder() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    s.runlock("-n -- true")
        .env("RUNLOCK_DIR", format!("{} \r", s.path("locks").display()))
        .assert()
        .code(BUSY);
}

#[test]
fn outside_a_repository_the_lock_is_named_default() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    assert!(!s.is_free("--name DEFAULT") && !s.is_free("--scope worktree"));
}

#[test]
fn a_wider_scope_covers_the_narrower_ones() {
    for s in Sandbox::both() {
        s.repository("main", Some("host:app"));
        s.worktree("main", "tree");
        s.repository("clone", Some("host:app"));
        let _holder = s
            .suite("a", "--scope worktree --name db", "hold")
            .dir("main")
            .until_up("a");
        let free = |folder| {
            ["project", "clone", "worktree"]
                .map(|scope| s.is_free_in(folder, &format!("--scope {scope}")))
        };
        assert_eq!(
            ["main", "tree", "clone"].map(free),
            [
                [false, false, false],
                [false, false, true],
                [false, true, true]
            ]
        );
        assert!(!s.is_free("--name db"));
    }
}

#[test]
fn every_spelling_of_a_path_is_one_lock_in_every_worktree() {
    for s in Sandbox::both() {
        s.repository("main", None);
        s.worktree("main", "tree");
        s.worktree("main", "main/inner");
        s.write("tree/src/file", "");
        symlink("src", s.path("tree/link")).unwrap();
        symlink("/", s.path("tree/out")).unwrap();
        let _holder = s
            .suite("a", "--path src/é", "hold")
            .dir("main")
            .until_up("a");
        let absolute = s.path("main/inner/src/é").display().to_string();
        for path in [
            "./src/é/",
            "src/e\u{301}/deep/er",
            "x/../src/é",
            "link/é",
            "link/../src",
            "' src/é\r'",
            ".",
            &absolute,
        ] {
            assert!(!s.is_free_in("tree", &format!("--path {path}")), "{path}");
        }
        assert!(
            ["--path src/é2", "--path src/file", "--path out", ""]
                .iter()
                .all(|options| s.is_free_in("tree", options))
        );
        for outside in ["..", "/etc", "out/etc"] {
            s.runlock(&format!("--path {outside} -- true"))
                .dir("tree")
                .assert()
                .code(FAILURE)
                .stderr(contains("outside"));
        }
    }
}

#[test]
fn a_thousand_names_need_few_descriptors() {
    for s in Sandbox::both() {
        let names: String = (0..1000).map(|n| format!("--name {n} ")).collect();
        let _holder = s
            .shell(&format!(
                "ulimit -n 64; exec runlock {names} -- {}",
                s.stand_in("a", "hold")
            ))
            .until_up("a");
        assert!(
            (0..1000)
                .step_by(111)
                .all(|name| !s.is_free(&format!("--name {name}")))
        );
    }
}

#[test]
fn an_empty_git_folder_is_passed_over() {
    let s = Sandbox::new();
    s.repository("app", None);
    std::fs::create_dir_all(s.path("app/sub/.git")).unwrap();
    let _holder = s.suite("a", "", "hold").dir("app").until_up("a");
    assert!(!s.is_free_in("app/sub", "") && s.is_free(""));
}

#[test]
fn a_local_origin_is_followed_however_git_would_find_it() {
    let s = Sandbox::new();
    s.repository("home/my app.git", None);
    let _holder = s
        .suite("a", "", "hold")
        .dir("home/my app.git")
        .until_up("a");
    let url = format!("file://{}/my%20app.git", s.path("home").display());
    for origin in [
        "../home/my app",
        "~/my app.git/",
        "../home/my app.git/.git",
        &url,
    ] {
        s.repository("clone", Some(origin));
        assert!(!s.is_free_in("clone", ""), "{origin}");
    }
}

#[test]
fn a_git_config_past_the_limit_is_refused() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".git/config", "#".repeat((16 << 20) + 1));
    s.run("-- true")
        .code(FAILURE)
        .stderr(contains(".git/config").and(contains("--name")));
}

#[test]
fn a_tilde_that_no_shell_has_expanded_is_the_home_folder() {
    let s = Sandbox::new();
    s.write("home/file", "");
    let _holder = s.holder("a", "--dir home/locks", "");
    let _other = s.holder("b", "--lock-file home/file", "alone=b");
    assert!(!s.is_free("--dir=~/locks") && !s.is_free("--lock-file=~/file"));
    s.runlock("-n --report=~/report -- true")
        .env("RUNLOCK_DIR", "~/locks")
        .assert()
        .code(BUSY);
    assert!(s.path("home/report").exists() && !s.path("~").exists());
}

#[test]
fn a_relative_folder_in_the_variable_works_with_a_warning() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    s.runlock("-n -- true")
        .env("RUNLOCK_DIR", "locks")
        .assert()
        .code(BUSY)
        .stderr(contains("other folders will not see"));
}

#[test]
fn project_takes_the_lock_and_the_settings_of_another_folder_and_the_command_stays_here() {
    let s = Sandbox::new();
    s.repository("app", None);
    s.write("app/.runlock.toml", "slots = 2");
    s.write("app/sub/file", "");
    let _holder = s.suite("a", "", "hold").dir("app").until_up("a");
    assert!(s.is_free("") && !s.is_free("-x --project app"));
    let here = s.path(".").display().to_string();
    s.run("--project app/sub -- sh -c 'echo $RUNLOCK_SLOT; pwd -P'")
        .success()
        .stdout(format!("1\n{here}\n"));
    assert_eq!(
        s.answer("status --json --project app")["locks"][0]["name"],
        "app"
    );
    s.run("--project missing -- true")
        .code(FAILURE)
        .stderr(contains("no such folder"));
    s.run("--project app/sub/file -- true")
        .code(FAILURE)
        .stderr(contains("not a folder"));
}
