//! A shell runs a generated line and the line that the hook asks for, and stand-in programs must see no difference.

use fastrand::Rng;

use super::asked_for;
use crate::support::*;

/// It notes all that it can see, and fails if it is told to.
const PROGRAM: &str = r#"#!/bin/sh
printf '%s|' "${0##*/}" "$@" "$PWD" "$A" "$B" >>"$SEEN"
echo "${RUNLOCK_RUN:+locked} ${0##*/}" >>"$SEEN.locks"
echo "output of $*"
[ "$1" != fail ]
"#;
const SUITES: &[&str] = &[
    "pytest \"$B\"",
    "pytest fail",
    "A=1 pytest \"$B\" 'it'\\''s'",
    "pytest $B * | cat",
    "! pytest fail",
    "npm test 2>&1 >>../out",
    "(cd .. && pytest)",
    "echo \"$(pytest é)\"",
    "bash -c 'pytest \"$A\"'",
    "env A=2 timeout 60 pytest",
    "for B in x y; do pytest $B; done",
    "if ./reset.sh fail; then pytest; else npm test; fi",
    "exec pytest",
    "pytest **/reset.sh",
];
const SCRIPTS: &[&str] = &[
    "./reset.sh",
    "./reset.sh fail",
    "./reset.sh \"$B\" | cat",
    "npm run seed",
];
/// These change or show the state of the shell.
const OTHERS: &[&str] = &[
    "B='b c'",
    "B=d",
    "export A=3",
    "cd ../twin",
    "set -e",
    "echo $?",
    "echo $A $B; pwd",
    "false",
    "true",
    "exit 4",
    "npm() { echo function; }",
    "cat <<END\n$B\nEND\ntrue",
];
/// How many lines the quick tier compares.
const QUICK_CASES: u64 = 40;
const JOINTS: &[&str] = &[" && ", " && ", " || ", "; ", "\n", " # note\n"];

/// Most lines have a script and then a suite, with something before, between and after them.
fn generated_line(random: &mut Rng) -> String {
    let mut line = String::new();
    for kind in [
        SUITES, OTHERS, OTHERS, SCRIPTS, SCRIPTS, OTHERS, SUITES, SUITES, OTHERS,
    ] {
        if random.bool() {
            if !line.is_empty() {
                line += random.choice(JOINTS).unwrap();
            }
            line += random.choice(kind).unwrap();
        }
    }
    line
}

/// The status, the output, and what the programs saw.
fn observed(shell: &str, s: &Sandbox, line: &str) -> (Option<i32>, Vec<u8>, String, String) {
    for file in ["seen", "seen.locks", "app/out"] {
        s.write(file, "");
    }
    let script = &format!(r#"PATH=$TOP/bin:$PATH exec {shell} -c "$LINE""#);
    let call = s
        .shell(script)
        .dir("app/sub")
        .env("TOP", s.path("."))
        .env("SEEN", s.path("seen"));
    let output = call.env("LINE", line).assert().get_output().clone();
    (
        output.status.code(),
        output.stdout,
        s.read("seen"),
        s.read("app/out"),
    )
}

#[test]
fn the_line_that_is_asked_for_does_what_the_original_does_in_bash() {
    compare_generated_lines("bash", 0..QUICK_CASES);
}

#[test]
#[ignore = "slow: runs hundreds of generated lines"]
fn and_for_many_more_lines() {
    compare_generated_lines("bash", QUICK_CASES..all_cases());
}

#[test]
#[ignore = "slow: runs hundreds of generated lines"]
fn and_in_zsh() {
    if !lacks_program("zsh") {
        compare_generated_lines("zsh", 0..all_cases());
    }
}

fn all_cases() -> u64 {
    setting("TEST_HOOK_CASES", 250)
}

fn compare_generated_lines(shell: &str, seeds: std::ops::Range<u64>) {
    let s = Sandbox::new();
    s.repository("app", None);
    for program in [
        "bin/pytest",
        "bin/npm",
        "app/sub/reset.sh",
        "app/twin/reset.sh",
    ] {
        s.write(program, PROGRAM);
        s.shell(&format!("chmod +x {program}")).assert().success();
    }
    let mut refused = 0;
    for seed in seeds.clone() {
        let line = generated_line(&mut Rng::with_seed(seed));
        let Some(locked) = asked_for(shell, &s, &line) else {
            continue;
        };
        refused += 1;
        assert_eq!(
            observed(shell, &s, &line),
            observed(shell, &s, &locked),
            "{line}\n{locked}"
        );
        assert!(
            !s.read("seen.locks").lines().any(|seen| seen == " pytest"),
            "{locked}"
        );
        assert_eq!(asked_for(shell, &s, &locked), None, "{locked}");
    }
    assert!(refused > seeds.count() / 2);
}
