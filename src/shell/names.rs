//! Guesses from the name of a task or a script whether it runs tests.

use super::tool::lists;

/// Words that mean testing in the name of a task, a script or a folder.
const TESTING: &str = "test tests runtests unittest unittests doctest doctests pytest jest vitest mocha rspec phpunit";
/// Words that mean testing in the name of a task or a script, but not of a folder.
const CHECKING: &str = "ci smoke regression coverage";
/// Words that mean testing only in the name of a task. A script with such a name could do anything.
const TESTING_TASKS: &str = "spec specs e2e cov cover unit integration";
const STAYING: &str = "watch watcher open serve";
/// Words that rule out testing wherever they appear in a name, as in `setup-test-db`.
const OTHER_VERBS: &str = "setup set prepare prep seed reset teardown clean cleanup install build compile assemble \
    lint format fmt typecheck list generate gen create make drop migrate init start stop deploy publish upload \
    download fetch update new add merge report process";
/// Words that rule out testing if they follow the word for testing: `test:db:up` starts a database, whereas `test:db`
/// tests one.
const OTHER_THINGS: &str =
    "data fixtures env deps image classes jar types ui up down html utils helpers config";
/// A script with one of these names runs the tests if it is in a test folder, as `tests/run.sh` is.
const ENTRY_POINTS: &str = "run runner all index main";

/// What a name suggests. If a command names several tasks, the greatest value decides.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Effect {
    Other,
    /// `test:server` may test a server, or start one for the tests.
    TestsOrServes,
    Tests,
    /// It watches or serves, and does not end by itself.
    Stays,
}

/// The lower-case words of a name such as `test:e2e`, `run_tests` or `testDebugUnitTest`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in name.chars() {
        if c.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
        follows_lower_case = c.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn effect(name: &str, also_testing: &str) -> Effect {
    let words = words_of(name);
    let has = |words: &[String], list| words.iter().any(|word| lists(list, word));
    if has(&words, STAYING) || words.last().is_some_and(|last| last == "debug") {
        return Effect::Stays;
    }
    // `build-and-test` does both.
    let last_part = words
        .rsplit(|word| word == "and")
        .next()
        .unwrap_or_default();
    let says_test = |word: &String| {
        [TESTING, CHECKING, also_testing]
            .iter()
            .any(|list| lists(list, word))
    };
    match last_part.iter().position(says_test) {
        Some(at) if !has(last_part, OTHER_VERBS) && !has(&last_part[at..], OTHER_THINGS) => {
            if words.last().is_some_and(|last| last == "server") {
                Effect::TestsOrServes
            } else {
                Effect::Tests
            }
        }
        _ => Effect::Other,
    }
}

/// Classifies a task, a target or a package script by its name.
pub fn of_task(name: &str) -> Effect {
    effect(name, TESTING_TASKS)
}

/// Classifies a tox or nox session. A session such as `py312` runs tests, unless its name suggests something else.
pub fn of_session(name: &str) -> Effect {
    const CHECKS: &str = "docs doc linting style flake8 ruff black isort mypy pyright pylint type typing pre fix check \
        release package pkg dev";
    let is_other = |word: &String| lists(CHECKS, word) || lists(OTHER_VERBS, word);
    if words_of(name).iter().any(is_other) {
        of_task(name)
    } else {
        Effect::Tests
    }
}

/// Classifies a script by its name (`./run-tests.sh`), its folder (`tests/run.sh`) or its first argument (`manage.py
/// test`).
pub fn of_script(path: &str, first_argument: Option<&str>) -> Effect {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    // A file such as `paths.test.js` is a test, whatever the rest of its name says.
    if stem.ends_with(".test") || stem.ends_with(".spec") {
        return Effect::Tests;
    }
    let is_in_tests = folder.split('/').any(|part| lists(TESTING, part));
    let is_told_to_test = first_argument
        .is_some_and(|argument| lists("test tests cov coverage e2e", argument))
        && (stem == "setup" || !words_of(stem).iter().any(|word| lists(OTHER_VERBS, word)));
    if is_told_to_test || (is_in_tests && lists(ENTRY_POINTS, stem)) {
        return Effect::Tests;
    }
    effect(stem, "")
}
