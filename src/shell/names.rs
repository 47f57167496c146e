//! What the name of a task or of a script says.

use super::tool::lists;

const TESTING: &str = "test tests runtests unittest unittests doctest doctests pytest jest vitest mocha rspec phpunit";
/// These say it of a task and of a script, but not of a folder.
const CHECKING: &str = "ci smoke regression coverage";
/// These say it of a task. A script of such a name could be anything.
const TESTING_TASKS: &str = "spec specs e2e cov cover unit integration";
const STAYING: &str = "watch watcher open serve";
/// These say that something else is done, wherever they stand.
const OTHER_VERBS: &str = "setup set prepare prep seed reset teardown clean cleanup install build compile assemble \
    lint format fmt typecheck list generate gen create make drop migrate init start stop deploy publish upload \
    download fetch update new add merge report process";
/// These say it after the word for testing: `test:db:up` starts a database, and `test:db` tests one.
const OTHER_THINGS: &str =
    "data fixtures env deps image classes jar types ui up down html utils helpers config";
/// With one of these names, a script in a folder of tests runs them.
const ENTRY_POINTS: &str = "run runner all index main";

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

pub fn of_task(name: &str) -> Effect {
    effect(name, TESTING_TASKS)
}

/// A session of tox or nox runs tests unless it says otherwise, as `py312` does not.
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

/// `./run-tests.sh` says it by its name, `tests/run.sh` by its folder, and `manage.py test` by its argument.
pub fn of_script(path: &str, first_argument: Option<&str>) -> Effect {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    // Whatever `paths.test.js` is about, it is a test.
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
