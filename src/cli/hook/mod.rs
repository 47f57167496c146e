//! `runlock hook`: a coding agent's pre-tool hook. It approves and rewrites nothing, and only ever asks the agent
//! to run a command line again with the prefix. Whatever it does not understand, it lets through.

mod shell;
mod suites;

use std::io::{self, Read, stdin};
use std::path::PathBuf;

use serde::Deserialize;

use super::output;
use super::settings::file::SettingsFile;
use crate::lock::Workplace;
use crate::run::Exit;

const MAX_EVENT_BYTES: u64 = 1 << 20;
const PREFIX: &str = "runlock -- ";
/// Every agent takes this status for a refusal, and shows stderr to its model.
const REFUSED: Exit = Exit::Code(2);

#[derive(Deserialize)]
struct HookEvent {
    tool_input: ToolInput,
    cwd: Option<PathBuf>,
}

#[derive(Deserialize)]
struct ToolInput {
    command: String,
}

pub fn answer() -> Exit {
    let mut bytes = Vec::new();
    // The rest is read too, so that the agent's write does not fail.
    let _ = stdin()
        .take(MAX_EVENT_BYTES)
        .read_to_end(&mut bytes)
        .and_then(|_| io::copy(&mut stdin(), &mut io::sink()));
    let Ok(HookEvent { tool_input, cwd }) = serde_json::from_slice(&bytes) else {
        return Exit::SUCCESS;
    };
    let workplace = cwd
        .filter(|cwd| cwd.is_absolute())
        .as_deref()
        .map(Workplace::at)
        .unwrap_or_default();
    let own_suites = SettingsFile::of(&workplace).unwrap_or_default().commands;
    let Some(line) = with_prefix(&tool_input.command, &own_suites) else {
        return Exit::SUCCESS;
    };
    // The command line is the agent's own, and must come back exactly as it was.
    output::write_stderr(&format!(
        "runlock: test suites on this machine take turns. Run this instead:\n{line}\n"
    ));
    REFUSED
}

/// The command line with the prefix before each suite, or `None` if it starts no suite outside runlock.
fn with_prefix(line: &str, own_suites: &[Vec<String>]) -> Option<String> {
    let start_of_suite = |command: &shell::SimpleCommand| {
        let words: Vec<&str> = command.iter().map(|word| word.text.as_str()).collect();
        suites::find(&words, own_suites).map(|index| command[index].offset)
    };
    let mut offsets: Vec<usize> = shell::simple_commands(line)?
        .iter()
        .filter_map(start_of_suite)
        .collect();
    offsets.sort_unstable();
    let ends = offsets.iter().copied().chain([line.len()]);
    let pieces: Vec<&str> = [0]
        .iter()
        .chain(&offsets)
        .zip(ends)
        .map(|(&start, end)| &line[start..end])
        .collect();
    (!offsets.is_empty()).then(|| pieces.join(PREFIX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    /// `@` stands where the prefix belongs.
    const LINES: &[&str] = &[
        "@pytest",
        "A=1 B='x y' @/opt/venv/bin/python3.12 -W error -m pytest -k 'é or b' > log 2>&1 | tail",
        "cd a && @tox -e py || @nox; (@ctest -j2) & @bundle exec rspec",
        "time -p A=1 @env -u X B=2 timeout -s INT 5m nice -n 5 uv run --with x pytest",
        "@cargo +nightly --offline test; @cargo nextest run; cargo nextest list; cargo build --tests",
        "@go test ./...; go vet ./test",
        "@npm test; @npm --prefix web run test:unit; @pnpm -r test; @yarn test:e2e; @bun test; @bun run test",
        "npm run testing; npm install test; yarn add jest; npm run build",
        "@node --test; node build.js --test; @npx -y jest@29; @poetry run pytest; @npx playwright test; npx playwright install",
        "@make -C sub -j4 V=1 all check; make -C test; make install",
        "@./gradlew clean :app:test; @./mvnw -q test; gradle build -x test; mvn -pl test compile",
        "if true; then @pytest; fi; for a in b; do @vitest run; done; { @jest; }",
        "@./scripts/e2e.sh fast --x; scripts/e2e.sh slow",
        "runlock -w 9 -- pytest; timeout 9 /usr/bin/runlock -- make test",
        "pytest --help; pytest --version; pytest -q --collect-only; which pytest; python test.py -m pytest",
        "echo 'a; pytest' \"b; $(pytest)\" # ; pytest",
        "cat <<END\npytest\nEND\n@pytest",
        "echo 'pytest",
    ];

    fn own_suites() -> Vec<Vec<String>> {
        vec![vec!["./scripts/e2e.sh".into(), "fast".into()]]
    }

    #[test]
    fn the_prefix_goes_before_each_suite_and_nowhere_else() {
        let is_mark = |line: &str, at: usize| !line[..at].ends_with("jest");
        for marked in LINES {
            let with = |prefix| {
                marked
                    .char_indices()
                    .map(|(at, c)| {
                        if c == '@' && is_mark(marked, at) {
                            String::from(prefix)
                        } else {
                            c.into()
                        }
                    })
                    .collect::<String>()
            };
            assert_eq!(
                with_prefix(&with(""), &own_suites()).unwrap_or(with("")),
                with(PREFIX)
            );
        }
    }

    #[test]
    fn a_fuzzed_line_comes_back_whole_and_is_then_let_through() {
        for mut random in cases() {
            let seed = random
                .choice(LINES)
                .unwrap()
                .replace('@', "")
                .replace("runlock", "lock");
            let line = String::from_utf8_lossy(&mutated(&mut random, seed.as_bytes())).into_owned();
            if let Some(asked) = with_prefix(&line, &own_suites()) {
                assert_eq!(asked.replace(PREFIX, ""), line);
                assert_eq!(with_prefix(&asked, &own_suites()), None, "{asked:?}");
            }
        }
    }
}
