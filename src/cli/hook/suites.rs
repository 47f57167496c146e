//! Which commands start a test suite.

/// With one of these, a test runner runs no test.
const ONLY_LOOKING: [&str; 5] = ["--help", "-h", "--version", "--collect-only", "--co"];

/// The options of a program that take the next word as their value, as far as they may stand before what matters.
fn options_with_value(program: &str) -> &'static [&'static str] {
    match program {
        "env" => &["-u", "--unset", "-C", "--chdir"],
        "time" => &["-f", "--format", "-o", "--output"],
        "timeout" => &["-s", "--signal", "-k", "--kill-after"],
        "nice" => &["-n", "--adjustment"],
        "uv" | "uvx" => &[
            "--with",
            "--with-requirements",
            "--with-editable",
            "--from",
            "-p",
            "--python",
            "--project",
            "--directory",
            "--package",
            "--group",
            "--only-group",
            "--no-group",
            "--extra",
            "--env-file",
            "--index",
        ],
        "poetry" => &["-C", "--directory", "-P", "--project"],
        "npx" | "bunx" => &["-p", "--package"],
        "npm" | "pnpm" | "yarn" | "bun" => &[
            "--prefix",
            "-w",
            "--workspace",
            "-C",
            "--dir",
            "-F",
            "--filter",
            "--cwd",
        ],
        "cargo" => &["--config", "-Z", "-C", "--color"],
        "go" => &["-C"],
        "python" => &["-W", "-X"],
        "node" => &["-r", "--require", "--import", "--loader"],
        "make" | "gmake" => &["-C", "--directory", "-f", "--file", "-I", "-o", "-W"],
        "gradle" | "gradlew" => &["-x", "--exclude-task", "-p", "--project-dir"],
        "mvn" | "mvnw" => &["-pl", "--projects", "-P", "-f", "--file"],
        _ => &[],
    }
}

/// A program's name, without its folder or the version that follows an `@` or `python`.
fn name_of(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    let name = name.split('@').next().unwrap_or(name);
    if name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" {
        "python"
    } else {
        name
    }
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

/// What is left of `words` after the options and assignments at their start.
fn after_options<'a>(program: &str, mut words: &'a [&'a str]) -> &'a [&'a str] {
    while let [word, rest @ ..] = words
        && (word.starts_with(['-', '+']) || is_assignment(word))
    {
        words = if options_with_value(program).contains(word) {
            rest.get(1..).unwrap_or_default()
        } else {
            rest
        };
    }
    words
}

/// The word before which the prefix belongs, if `words` start a suite. That is after `time`, which only a shell
/// knows, and before any other launcher.
pub fn find(words: &[&str], own_suites: &[Vec<String>]) -> Option<usize> {
    let mut command = match words {
        [time, rest @ ..] if name_of(time) == "time" => after_options("time", rest),
        _ => words,
    };
    let start = words.len() - command.len();
    while !is_suite(command) && !own_suites.iter().any(|suite| is_own(suite, command)) {
        command = launched(command)?;
    }
    (!command.iter().any(|word| ONLY_LOOKING.contains(word))).then_some(start)
}

/// The command that a launcher would start.
fn launched<'a>(words: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let (program, arguments) = words
        .split_first()
        .map(|(first, rest)| (name_of(first), rest))?;
    let operands = after_options(program, arguments);
    match (program, operands) {
        ("env" | "time" | "nice" | "npx" | "bunx" | "uvx", command)
        | ("timeout", [_, command @ ..]) => Some(command),
        ("uv" | "poetry", ["run", rest @ ..])
        | ("pnpm" | "yarn" | "npm" | "bundle", ["exec", rest @ ..]) => {
            Some(after_options(program, rest))
        }
        ("python", _) => arguments[..arguments.len() - operands.len()]
            .ends_with(&["-m"])
            .then_some(operands),
        _ => None,
    }
}

fn is_own(suite: &[String], words: &[&str]) -> bool {
    words.len() >= suite.len()
        && name_of(&suite[0]) == name_of(words[0])
        && suite[1..] == words[1..suite.len()]
}

fn is_suite(words: &[&str]) -> bool {
    let Some((program, arguments)) = words
        .split_first()
        .map(|(first, rest)| (name_of(first), rest))
    else {
        return false;
    };
    let operands = after_options(program, arguments);
    let is_test_script = |words: &[&str]| {
        words
            .first()
            .is_some_and(|it| *it == "test" || it.starts_with("test:"))
    };
    let mut goals = std::iter::successors(Some(operands), |words| {
        Some(after_options(program, words.get(1..)?))
    })
    .filter_map(|words| words.first());
    match (program, operands) {
        ("pytest" | "py.test" | "tox" | "nox" | "vitest" | "jest" | "ctest" | "rspec", _) => true,
        ("cargo", ["test" | "t", ..] | ["nextest", "run" | "r", ..])
        | ("go" | "playwright", ["test", ..])
        | ("npm", ["t", ..]) => true,
        ("npm" | "pnpm" | "yarn" | "bun", ["run" | "run-script", rest @ ..]) => {
            is_test_script(after_options(program, rest))
        }
        ("pnpm" | "yarn", ["jest" | "vitest", ..] | ["playwright", "test", ..]) => true,
        ("npm" | "pnpm" | "yarn" | "bun", script) => is_test_script(script),
        ("node", _) => arguments[..arguments.len() - operands.len()].contains(&"--test"),
        ("make" | "gmake", _) => goals.any(|goal| ["test", "check"].contains(goal)),
        ("gradle" | "gradlew" | "mvn" | "mvnw", _) => {
            goals.any(|goal| *goal == "test" || goal.ends_with(":test"))
        }
        _ => false,
    }
}
