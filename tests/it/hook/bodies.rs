//! The hook reads the shell script or Makefile target that a line runs.

use super::asked;
use crate::support::*;

/// Writes the files into the agent's folder, and checks that the hook refuses the suites and none of the others.
fn check(files: &[(&str, &str)], suites: &[&str], others: &[&str]) {
    for line_end in ["\n", "\r\n"] {
        let s = Sandbox::new();
        for (name, text) in files {
            s.write(&format!("app/sub/{name}"), text.replace('\n', line_end));
        }
        for line in suites {
            assert_eq!(asked(&s, line), Some(format!("runlock -- {line}")));
        }
        for line in others {
            assert_eq!(asked(&s, line), None, "{line}");
        }
    }
}

#[test]
fn a_shell_script_is_a_suite_if_it_runs_one() {
    check(
        &[
            (
                "bin/verify",
                "#!/usr/bin/env bash\nexport PREFIX=''\n${PREFIX}coverage run \\\n  -m pytest \"$@\"\n",
            ),
            ("bin/all.sh", "cd \"$(dirname \"$0\")/..\"\nbin/verify\n"),
            (
                "bin/browser.sh",
                "npm run serve &\n${CYPRESS:-npx cypress} run\n",
            ),
            ("gate", "if command -v uv; then uv run pytest; fi\n"),
            (
                "bin/style.sh",
                "# pytest\necho pytest\npytest --version\ncat <<END\npytest\nEND\n",
            ),
            ("bin/tool", "#!/usr/bin/env python3\npytest\n"),
            ("bin/loop.sh", "pytest\njest --watch\n"),
        ],
        &[
            "bin/verify -x",
            "bash -e bin/verify",
            "timeout 9 ./bin/all.sh",
            "bin/browser.sh",
            "sh gate",
        ],
        &[
            "bin/style.sh",
            "bin/tool",
            "bin/loop.sh",
            "bin/verify --help",
            "bash -n bin/verify",
            "cat bin/verify",
            "bin/missing.sh",
        ],
    );
}

#[test]
fn only_the_part_of_a_script_that_its_arguments_select_counts() {
    check(
        &[
            (
                "case.sh",
                "unit() { pytest; }\ncase \"${1:-all}\" in\n  all|be) unit;;\n  style) ruff check;;\n  *) echo usage;;\nesac\n",
            ),
            (
                "call.sh",
                "be() { pytest; }\nstyle() { ruff check; }\n\"$@\"\n",
            ),
            (
                "if.sh",
                "if [ \"$1\" = style ]; then ruff check; elif [[ $1 == be ]]; then pytest; else echo usage; fi\n",
            ),
            ("and.sh", "[ \"$1\" = be ] && echo go && pytest\n"),
            (
                "flag.sh",
                "full=false\nfor a; do case $a in --full) full=true;; esac; done\nif $full; then pytest; fi\n",
            ),
            (
                "tasks.sh",
                "in_app() { docker compose exec web \"$@\"; }\nmanage() { in_app python manage.py \"$@\"; }\nall() { in_app ruff check; manage test; }\ntime \"${@:-help}\"\n",
            ),
            (
                "shift.sh",
                "job=$1; shift\ncase $job in run) \"$@\";; esac\n",
            ),
            ("skip.sh", "if [ -z \"$SKIP\" ]; then pytest; fi\n"),
        ],
        &[
            "./case.sh",
            "./case.sh be",
            "./call.sh be",
            "./if.sh be",
            "./and.sh be",
            "./flag.sh --full",
            "./skip.sh",
            "./tasks.sh all",
            "./tasks.sh manage test",
            "./shift.sh run pytest",
        ],
        &[
            "./case.sh style",
            "./case.sh what",
            "./call.sh style",
            "./if.sh style",
            "./if.sh",
            "./and.sh",
            "./flag.sh",
            "./tasks.sh manage migrate",
            "./shift.sh run ls",
        ],
    );
}

const MAKEFILE: &str = "\
.PHONY: all
RUN ?= uv run
PYTEST := $(RUN) pytest
PYTHON = $(shell which python3)
include rules.mk
define both
\t@ruff check
\t@$(PYTEST)
endef
build: ## not: gate
\t$(RM) tests/run.sh
\techo pytest \\
\t  pytest
all: build \\
  | gate
gate: export CI = 1
gate:

# A comment does not end the recipe.
\t-@CI=1 $(PYTEST) \\
\t  $(ARGS)
inline: ; ${PYTHON} -m pytest
canned:
\t$(both)
nested:
\t$(MAKE) -C api
optional:
ifeq ($(FULL),1)
\tpytest
else
\truff check
endif
";

#[test]
fn a_make_target_is_a_suite_if_its_recipes_run_one() {
    check(
        &[
            ("Makefile", MAKEFILE),
            ("rules.mk", "%.o: %.c\n\tpytest\n.included:\n\tjest\n"),
            ("other.mk", "first:\n\tcargo test\n"),
            (
                "api/GNUmakefile",
                ".DEFAULT_GOAL := second\nfirst:\n\ttrue\nsecond:\n\tgo test ./...\n",
            ),
        ],
        &[
            "make gate",
            "make -j 4 all",
            "make inline",
            "make canned",
            "make nested",
            "make .included",
            "make optional FULL=1",
            "make -f other.mk",
            "make -j 4 -C api",
        ],
        &[
            "make",
            "make build",
            "make -n gate",
            "make optional",
            "make gate PYTEST=true",
            "make -C api first",
            "make -C missing gate",
            "cd \"$x\" && make gate",
            "ninja gate",
        ],
    );
}

#[test]
fn a_script_or_target_that_calls_runlock_is_let_through() {
    check(
        &[
            (
                "test.sh",
                "[ -n \"$RUNLOCK_RUN\" ] || exec runlock -- \"$0\" \"$@\"\npytest\n",
            ),
            (
                "held.sh",
                "eval \"$(runlock hold --for $$ --shell || echo exit 125)\"\npytest\n",
            ),
            (
                "Makefile",
                "LOCK = runlock --\ntest:\n\t$(LOCK) pytest\ncheck:\n\t./test.sh\nhalf: test\n\tjest\n",
            ),
        ],
        &["make half"],
        &["./test.sh", "./held.sh", "make test", "make check"],
    );
}

#[test]
fn recursive_huge_and_binary_files_do_not_hide_the_rest_of_the_line() {
    let s = Sandbox::new();
    s.write("app/sub/self.sh", "./self.sh\n".repeat(10));
    s.write("app/sub/huge.sh", "pytest\n".repeat(500_000));
    s.write("app/sub/binary.sh", b"pytest\n\0\xff");
    s.write(
        "app/sub/Makefile",
        "include Makefile\nA = $(A) $(A)\na: b\n\t$(A)\nb: a\n\t$(MAKE) a\n",
    );
    s.write("app/sub/calls.sh", "f() { f \"$@\" \"$@\"; f; }\nf a\n");
    s.shell("mkfifo app/sub/pipe.sh").assert().success();
    for command in [
        "./self.sh",
        "./calls.sh",
        "./huge.sh",
        "./binary.sh",
        "./pipe.sh",
        "make a",
    ] {
        assert_eq!(
            asked(&s, &format!("pytest; {command}")),
            Some(format!("runlock -- pytest; {command}"))
        );
    }
}
