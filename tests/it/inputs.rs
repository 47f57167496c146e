//! Which files count as a resource's `inputs`. These tests use real git repositories.

use std::os::unix::fs::symlink;

use crate::support::*;

/// A repository in the folder `app`, with one resource whose `setup` does nothing.
struct Project {
    s: Sandbox,
}

impl Project {
    fn new(inputs: &str) -> Self {
        let project = Self { s: Sandbox::new() };
        project.s.write(
            "home/.gitconfig",
            "[user]\nname = t\nemail = t@example.invalid\n[protocol 'file']\nallow = always\n"
                .replace('\'', "\""),
        );
        project.set_inputs(inputs);
        project.sh("git init -q");
        project
    }

    fn set_inputs(&self, inputs: &str) {
        self.s.write(
            "app/.runlock.toml",
            format!("use = ['db']\n[resources.db]\nsetup = 'true'\ninputs = [{inputs}]\n"),
        );
    }

    /// In the script, `new` creates files along with their folders, and `commit` commits everything.
    #[track_caller]
    fn sh(&self, script: &str) {
        let script = format!(
            r#"set -e; unset GIT_CONFIG_GLOBAL
               new() {{ for file; do mkdir -p "$(dirname "./$file")"; echo new >"./$file"; done; }}
               commit() {{ git add -A; git commit -qm change; }}
               {script}"#
        );
        self.s.shell(&script).dir("app").assert().success();
    }

    fn call(&self) -> Call<'_> {
        self.s.runlock("-q").dir("app")
    }

    #[track_caller]
    fn needs_setup(&self) -> bool {
        self.call().printed("$RUNLOCK_WARM") == "0"
    }

    /// Edits each file in turn, and checks that `setup` runs again only for those that are inputs.
    #[track_caller]
    fn assert_inputs(&self, inputs: &[&str], others: &[&str]) {
        self.needs_setup();
        for file in others.iter().chain(inputs) {
            let path = format!("app/{file}");
            self.s.write(&path, self.s.read(&path) + "edited\n");
            assert_eq!(self.needs_setup(), inputs.contains(file), "{file}");
        }
    }

    /// Puts a `git` on the `PATH` that logs its arguments, and returns how often a run of `doctor` starts it.
    fn git_starts(&self) -> usize {
        self.sh(r#"mkdir -p ../tools; rm -f ../tools/git; : >../git.log
            printf '#!/bin/sh\necho "$*" >>"$HOME/../git.log"\nexec %s "$@"\n' "$(command -v git)" >../git
            chmod +x ../git; mv ../git ../tools"#);
        self.s.runlock("doctor").dir("app").assert().success();
        self.s.read("git.log").lines().count()
    }
}

#[test]
fn a_tracked_file_always_counts_and_an_untracked_file_unless_it_is_ignored() {
    for entry in ["'db'", "'db/*'", "'**/db'", "'./db/**'", "'.'"] {
        let project = Project::new(entry);
        project.s.write("home/.config/git/ignore", "*.sql\n");
        project.sh(
            "echo __pycache__ >.gitignore; echo '*.log' >.git/info/exclude
             new db/1.sql db/old/2.sql; git add -f db; commit",
        );
        project.assert_inputs(
            &["db/1.sql", "db/old/2.sql", "db/3.py", "db/.hidden é\n"],
            &["db/dump.sql", "db/__pycache__/3.pyc", "db/old/a.log"],
        );
    }
}

#[test]
fn an_entry_may_name_an_ignored_folder_or_file() {
    let project = Project::new(
        "'plugins/*/migrations', 'node_modules/auth/migrations', 'vendor/*/*.sql', '.env', ':generated'",
    );
    project.sh(
        r"printf '%s\n' '/plugins/*' '!/plugins/bundled' node_modules vendor .env :generated '*.log' >.gitignore
          new plugins/bundled/migrations/1 node_modules/auth/migrations/1 vendor/a/1.sql .env :generated/1
          git add -f ./:generated; commit
          git init -q plugins/clone; echo '*.tmp' >plugins/clone/.gitignore",
    );
    project.assert_inputs(
        &[
            "plugins/bundled/migrations/1",
            "plugins/copied/migrations/deep/1",
            "plugins/clone/migrations/1",
            "node_modules/auth/migrations/2",
            "vendor/b/1.sql",
            ".env",
            ":generated/untracked",
        ],
        &[
            "plugins/bundled/migrations/a.log",
            "plugins/clone/migrations/a.tmp",
            "plugins/copied/code.py",
            "node_modules/auth/index.js",
            "vendor/a/notes.txt",
        ],
    );
}

#[test]
fn a_double_star_enters_submodules_but_not_ignored_folders_worktrees_or_clones() {
    let project = Project::new("'**/migrations', 'vendor'");
    project.sh(
        "git init -q ../library; (cd ../library; new migrations/1 code; echo '*.log' >.gitignore; commit)
         printf 'build\\nvendor\\n' >.gitignore; new migrations/1
         git submodule -q add ../library library; git submodule -q add -f ../library vendor/library
         git submodule -q add ../library absent; commit; git submodule -q deinit absent; new vendor/untracked",
    );
    assert!(project.needs_setup());
    project.sh("git worktree add -q .agent/one; git clone -q . clone");
    assert!(!project.needs_setup());
    project.assert_inputs(
        &[
            "migrations/1",
            "shop/migrations/1",
            "library/migrations/1",
            "library/migrations/2",
            "vendor/library/code",
        ],
        &[
            "library/code",
            "library/migrations/a.log",
            "build/migrations/1",
            ".agent/one/migrations/1",
            "clone/migrations/1",
        ],
    );
}

#[test]
fn an_ignore_file_that_git_accepts_causes_no_error() {
    let project = Project::new("'db'");
    project.sh("new db/1.sql");
    assert!(project.needs_setup());
    for lines in [
        &b"bin\\\n"[..],
        b"${env:TEMP\n",
        b"[z-a]\n",
        b"# r\xe9sum\xe9\r\n*.pyc\r\n",
        b"\xff\xfe*\0.\0p\0y\0c\0\r\0\n\0",
    ] {
        project.s.write("app/.gitignore", lines);
        project.s.write(".gitignore", lines);
        assert!(!project.needs_setup());
    }
}

#[test]
fn a_tracked_file_that_is_not_on_disk_does_not_count() {
    let project = Project::new("'db'");
    project.sh("new db/a/1.sql db/b/2.sql; commit");
    for (script, needs_setup) in [
        ("true", true),
        ("rm -r db/b", true),
        ("git checkout -q db", true),
        ("git sparse-checkout set --sparse-index db/a", true),
        ("git sparse-checkout disable; git rm -qr db/b", false),
    ] {
        project.sh(script);
        assert_eq!(project.needs_setup(), needs_setup, "{script}");
    }
}

#[test]
fn globs_links_and_paths_outside_the_repository_are_followed() {
    let project = Project::new(
        "'db/', '**/*.prisma', '[id].sql', '../common', '{a/b,c{1,2}}/[xy]*.sql', 'linked/*.sql'",
    );
    project.sh(
        "new db/1 deep/er/a.prisma '[id].sql' ../common/1 ../outside/1 a/b/x.sql real/1.sql target
         echo '*.log' >.gitignore; ln -s real linked; mkfifo db/fifo",
    );
    for (target, link) in [
        (".", "loop"),
        ("self", "self"),
        ("nowhere", ".#lock"),
        ("../../outside", "outside"),
        ("../target", "file"),
    ] {
        symlink(target, project.s.path("app/db").join(link)).unwrap();
    }
    project.assert_inputs(
        &[
            "deep/er/a.prisma",
            "[id].sql",
            "../common/new/a.log",
            "../outside/1",
            "target",
            "a/b/x.sql",
            "c2/y1.sql",
            "real/2.sql",
        ],
        &["i.sql", "c3/x.sql", "a/b/z.sql", "real/deep/1.sql"],
    );
}

#[test]
fn outside_a_repository_every_file_counts_except_those_of_clones() {
    let project = Project::new("'**/*.sql'");
    project.sh("rm -rf .git; echo '*.sql' >.gitignore; new 1.sql; git init -q clone");
    project.assert_inputs(&["1.sql", "deep/2.sql"], &["notes", "clone/1.sql"]);
}

#[test]
fn without_git_every_file_counts() {
    let project = Project::new("'db'");
    project.sh("echo '*.sql' >.gitignore; new db/1.sql; mkdir ../bin; ln -s /bin/sh ../bin/sh");
    let warm = || {
        let call = project.call().env("PATH", project.s.path("bin"));
        call.printed("$RUNLOCK_WARM")
    };
    assert_eq!([warm(), warm()], ["0", "1"]);
    project.s.write("app/db/2.sql", "");
    assert_eq!(warm(), "0");
}

#[test]
fn a_jujutsu_workspace_follows_its_ignore_files() {
    let project = Project::new("'db'");
    project.sh("rm -rf .git; git init -q --bare .jj/repo/store/git
         printf git >.jj/repo/store/git_target; echo '*.log' >.gitignore; new db/1.sql");
    project.assert_inputs(&["db/1.sql", "db/2.sql"], &["db/a.log"]);
}

#[test]
fn the_callers_git_variables_and_signal_settings_change_nothing() {
    let project = Project::new("'db'");
    project.sh(
        "echo '*.sql' >.gitignore; new db/1.sql db/README; git add -f db; git init -q ../other",
    );
    assert!(project.needs_setup());
    let in_hook = project
        .call()
        .env("GIT_DIR", project.s.path("other/.git"))
        .env("GIT_INDEX_FILE", project.s.path("other/index"))
        .env("GIT_GLOB_PATHSPECS", "1");
    assert_eq!(in_hook.printed("$RUNLOCK_WARM"), "1");
    let doctor = project.s.runlock("doctor").dir("app");
    doctor.ignoring(Signal::SIGCHLD).assert().success();
}

#[test]
fn the_repositorys_file_system_monitor_is_not_started() {
    let project = Project::new("'db'");
    project.sh("new db/1.sql; commit; git config core.fsmonitor 'touch ../monitored; false'");
    assert!(project.needs_setup());
    assert!(!project.s.path("monitored").exists());
}

#[test]
fn root_gets_the_same_answer_in_a_users_clone() {
    if lacks_root() {
        return;
    }
    let project = Project::new("'db'");
    project.sh("echo '*.sql' >.gitignore; new db/1.sql; git add -f db; commit; chown -R 12345 .");
    project.assert_inputs(&["db/1.sql"], &["db/dump.sql"]);
}

#[test]
fn git_starts_once_for_a_listing_of_many_entries_and_not_at_all_for_plain_files() {
    let project = Project::new("'uv.lock'");
    project.sh("echo __pycache__ >.gitignore
         new uv.lock a/migrations/1.py a/migrations/__pycache__/1.pyc b/migrations/1.py db/1.sql; commit");
    assert_eq!(project.git_starts(), 0);
    project.set_inputs("'*/migrations', 'db/*.sql', '*.lock'");
    // The inputs are listed before the run and after it.
    assert_eq!(project.git_starts(), 2);
}

#[test]
fn inputs_that_cannot_be_listed_are_refused_with_the_line_and_the_cause() {
    let project = Project::new("");
    project.sh("echo '*.log' >.gitignore; new db/a.log src/1");
    let dump = std::fs::File::create(project.s.path("app/dump")).unwrap();
    dump.set_len(2 << 30).unwrap();
    let assert_refused = |inputs: &str, cause: &str| {
        project.set_inputs(inputs);
        let call = project.call().args(["--", "true"]).assert().code(FAILURE);
        call.stderr(contains(".runlock.toml, line 4: inputs: ").and(contains(cause)));
    };
    assert_refused("'src', 'sqll'", "'sqll' matches no file");
    assert_refused("'db'", "'db' matches no file");
    assert_refused("'dump/*'", "'dump/*' matches no file");
    assert_refused("'dump'", "more than 100,000 files or 1 GiB");
    assert_refused("'{a'", "error parsing glob");
    assert_refused(&format!("'{}'", "{a,b}".repeat(40)), "1,000 patterns");
    project.s.write("app/.git/index", "not an index");
    assert_refused("'src'", "cannot ask git about the files");
}
