//! The npm package: its command, and what is particular to the adapters. `promises` has the rest.

use crate::support::node::{NodeRunner, install_package, node_installations};
use crate::support::*;

const SETTINGS: &str =
    "grace = 0.2\n[resources.db]\nports = ['PORT']\nenv = { DB = 'shop_{slot}_{run}' }\n";

/// A statement that notes `kind` and the run's variables.
fn note(kind: &str) -> String {
    format!(
        "require('node:fs').appendFileSync('notes', `{kind} ${{process.env.DB}} ${{process.env.RUNLOCK_RUN}}\\n`);"
    )
}

fn notes(s: &Sandbox) -> Vec<String> {
    s.read("notes").lines().map(String::from).collect()
}

/// A project for each version of each runner.
fn projects() -> impl Iterator<Item = (Sandbox, NodeRunner)> {
    node_installations().into_iter().flat_map(|installation| {
        [NodeRunner::Vitest, NodeRunner::Jest].map(|runner| {
            let s = Sandbox::new();
            s.repository(".", None);
            s.write(".runlock.toml", SETTINGS);
            s.write(
                "a.test.js",
                format!("test('a', () => {{ {} }});", note("test")),
            );
            runner.install(&s, &installation);
            runner.configure(&s, "{ use: ['db'] }", "");
            (s, runner)
        })
    })
}

fn call<'a>(s: &'a Sandbox, runner: NodeRunner, vitest_words: &str, jest_words: &str) -> Call<'a> {
    let words = match runner {
        NodeRunner::Vitest => vitest_words,
        NodeRunner::Jest => jest_words,
    };
    s.shell(&format!("exec {} {words}", runner.program()))
}

fn run_once(s: &Sandbox, runner: NodeRunner) -> Call<'_> {
    call(s, runner, "run --reporter=dot", "--reporters=default")
}

fn watch(s: &Sandbox, runner: NodeRunner) -> Call<'_> {
    call(s, runner, "--watch", "--watchAll")
}

/// A watcher may miss an edit that comes just as it starts, so this edits until the edit is seen.
fn edit_until(s: &Sandbox, test: &str, mut is_seen: impl FnMut() -> bool) {
    let mut looks = 0;
    wait_until("the watcher starts a round", || {
        if looks % 150 == 0 {
            s.write("a.test.js", format!("{test} // {looks}"));
        }
        looks += 1;
        is_seen()
    });
}

#[test]
fn the_command_becomes_the_binary_or_says_what_is_missing() {
    if lacks_program("node") {
        return;
    }
    let s = Sandbox::new();
    install_package(&s);
    let line = format!(
        "exec node_modules/.bin/runlock -- {}",
        s.stand_in("a", "hold")
    );
    let mut run = s.shell(&line).until_up("a");
    assert_eq!(s.status()["holders"][0]["pid"], run.pid().as_raw());
    run.signal(SIGTERM);
    run.dies_by(SIGTERM);

    let passes_all_on = r#"node_modules/.bin/runlock -- sh -c 'echo "$0" >&7; exit 3' 'a  *' 7>&1"#;
    s.shell(passes_all_on).assert().code(3).stdout("a  *\n");
    s.shell("ln -s node_modules/runlock/bin/runlock.bin global && ./global -- true")
        .assert()
        .success();
    s.write(
        "node_modules/@runlock/aix-ppc64/runlock",
        "#!/bin/sh\nexit 9",
    );
    s.shell("chmod +x node_modules/@runlock/aix-ppc64/runlock; node_modules/.bin/runlock -- true")
        .assert()
        .success();

    // As where a Mac's node_modules is mounted into a container.
    std::fs::remove_dir_all(s.path("node_modules/@runlock")).unwrap();
    let other = if cfg!(target_os = "linux") {
        "darwin-arm64"
    } else {
        "linux-x64"
    };
    s.write(
        &format!("node_modules/@runlock/{other}/runlock"),
        "#!/bin/sh\nexit 9",
    );
    s.shell("chmod +x node_modules/@runlock/*/runlock; node_modules/.bin/runlock -- true")
        .assert()
        .code(FAILURE)
        .stderr(contains("install again on this machine"));
}

#[test]
fn a_bad_option_is_an_error_that_names_it() {
    if lacks_program("node") {
        return;
    }
    let s = Sandbox::new();
    install_package(&s);
    for (options, problem) in [
        ("{ uses: ['db'] }", "unknown option 'uses'"),
        ("{ use: 'db' }", "use takes a list"),
        ("{ workers: 0 }", "workers takes a number"),
    ] {
        for adapter in [
            "require('runlock/vitest').runlock(",
            "require('runlock/jest').withRunlock({}, ",
        ] {
            let script = format!("{adapter}{options})");
            Call::new(&s, "node")
                .args(["-e", &script])
                .assert()
                .failure()
                .stderr(contains(problem));
        }
    }
}

#[test]
fn a_single_run_is_locked_from_before_its_set_up_until_after_its_teardown() {
    for (s, runner) in projects() {
        let probe = "require('node:child_process').execSync('env -u RUNLOCK_RUN runlock status --ids >at-teardown');";
        s.write(
            "setup.cjs",
            format!(
                "module.exports = () => {{ {} return () => {{ {probe} }} }}",
                note("setup")
            ),
        );
        s.write(
            "teardown.cjs",
            format!("module.exports = () => {{ {probe} }}"),
        );
        s.write(
            "jest-preset.json",
            r#"{"globalSetup": "./setup.cjs", "globalTeardown": "./teardown.cjs"}"#,
        );
        s.write("setup.mjs", "export { default } from './setup.cjs';");
        let settings = match runner {
            NodeRunner::Vitest => "globalSetup: './setup.mjs', env: { DB: 'the-developers-own' }",
            NodeRunner::Jest => "preset: './jest-preset.json'",
        };
        runner.configure(&s, "{ use: ['db'] }", settings);

        let _holder = s.holder("a", "--use db", "");
        call(&s, runner, "list --filesOnly", "--listTests")
            .assert()
            .success();
        run_once(&s, runner)
            .env("RUNLOCK_WAIT", "0")
            .assert()
            .code(BUSY);
        let mut run = run_once(&s, runner).until_waiting();
        assert!(notes(&s).is_empty());
        s.let_go("a");
        run.finish().success();

        let id = s.read("at-teardown").trim().to_owned();
        assert_eq!(
            notes(&s),
            ["setup", "test"].map(|kind| format!("{kind} shop_0_{id} {id}"))
        );
    }
}

#[test]
fn after_has_finished_when_the_runner_exits() {
    for (s, runner) in projects() {
        // The runner is still there for the script to see only if it waits.
        let after = "after = 'sleep 0.3; kill -0 $(cat runner) && echo after >>notes'";
        s.write(".runlock.toml", format!("[resources.db]\n{after}"));
        let at_exit =
            "process.on('exit', () => require('node:fs').appendFileSync('notes', 'exit\\n'))";
        s.write(
            "setup.cjs",
            format!("module.exports = () => {{ require('node:fs').writeFileSync('runner', `${{process.pid}}`); {at_exit}; }}"),
        );
        s.write("setup.mjs", "export { default } from './setup.cjs';");
        runner.configure(&s, "{ use: ['db'] }", "globalSetup: './setup.mjs'");
        for code in [0, 1] {
            s.write("notes", "");
            s.write(
                "a.test.js",
                format!("test('a', () => expect({code}).toBe(0));"),
            );
            run_once(&s, runner).assert().code(code);
            assert_eq!(notes(&s), ["exit", "after"], "{runner:?}");
        }
    }
}

#[test]
fn a_watcher_has_the_lock_only_for_a_round_and_each_round_has_its_own_variables() {
    for (s, runner) in projects() {
        let mut watcher = watch(&s, runner).start();
        wait_until("the first round runs", || !notes(&s).is_empty());
        let _holder = s.holder("a", "", "");
        let test = format!("test('a', () => {{ {} }});", note("again"));
        edit_until(&s, &test, || watcher.stderr().contains("waiting for"));
        assert_eq!(notes(&s).len(), 1);
        s.let_go("a");
        wait_until("the second round runs", || notes(&s).len() > 1);
        s.run("-- true").success();

        let second = &notes(&s)[1];
        let id = second.rsplit(' ').next().unwrap();
        assert_eq!(*second, format!("again shop_0_{id} {id}"));
        assert!(!notes(&s)[0].contains(id) && !watcher.has_ended());
    }
}

#[test]
fn a_vitest_watcher_keeps_its_port_and_its_slot_and_its_teardown_is_a_round() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Vitest) {
        s.write(".runlock.toml", "use = ['db']\n[resources.db]\nslots = 2\nports = ['PORT']\nenv = { DB = '{slot}:{PORT}' }");
        s.write(
            "setup.cjs",
            format!("module.exports = () => () => {{ {} }}", note("teardown")),
        );
        s.write("setup.mjs", "export { default } from './setup.cjs';");
        s.write(
            "watch.mjs",
            "import { startVitest } from 'vitest/node';
             const vitest = await startVitest('test', [], { watch: true });
             process.on('SIGUSR2', () => vitest.close().then(() => process.exit()));",
        );
        runner.configure(&s, "{}", "globalSetup: './setup.mjs'");
        let mut watcher = s.shell("exec node watch.mjs").start();
        wait_until("the first round runs", || !notes(&s).is_empty());
        s.run("--scope project -- true").success();
        let database = |index: usize| notes(&s)[index].split(' ').nth(1).unwrap().to_owned();
        let (slot, port) = database(0)
            .split_once(':')
            .map(|(slot, port)| (slot.to_owned(), port.to_owned()))
            .unwrap();
        assert_ne!(s.runlock("").printed("$PORT"), port);

        let _holder = s.holder("a", "", "");
        assert_eq!(s.slot("a"), slot);
        let test = format!("test('a', () => {{ {} }});", note("again"));
        edit_until(&s, &test, || watcher.stderr().contains("waiting for"));
        s.let_go("a");
        wait_until("the second round runs", || notes(&s).len() > 1);
        s.run("--scope project -- true").success();
        watcher.signal(SIGUSR2);
        watcher.finish();
        assert!(notes(&s).last().unwrap().starts_with("teardown"));
        assert!(
            (0..notes(&s).len()).all(|index| database(index) == database(0)),
            "{:?}",
            notes(&s)
        );
    }
}

#[test]
fn settings_that_read_a_resources_variable_are_refused_unless_the_prefix_gave_it() {
    for (s, runner) in projects() {
        let field = if runner == NodeRunner::Vitest {
            "provide"
        } else {
            "globals"
        };
        runner.configure(
            &s,
            "{}",
            &format!("{field}: {{ port: process.env.PORT ?? 3000 }}"),
        );
        run_once(&s, runner)
            .assert()
            .code(FAILURE)
            .stderr(contains("PORT").and(contains("runlock --")));
        assert!(notes(&s).is_empty());
        let words = if runner == NodeRunner::Vitest {
            "run"
        } else {
            ""
        };
        s.run(&format!("-- {} {words}", runner.program())).success();

        let lists_first = "port: Object.keys(process.env).length && process.env.DB";
        runner.configure(&s, "{}", &format!("{field}: {{ {lists_first} }}"));
        let listing = run_once(&s, runner).assert();
        listing.code(FAILURE).stderr(contains("read DB before"));

        let only_sets =
            "set: (process.env.PORT ??= '1'), all: Object.keys({ ...process.env }).length";
        runner.configure(&s, "{}", &format!("{field}: {{ {only_sets} }}"));
        run_once(&s, runner).assert().success();
    }
}

#[test]
fn a_config_may_replace_the_environment_and_its_reads_are_still_noticed() {
    for (s, runner) in projects() {
        let field = match runner {
            NodeRunner::Vitest => "provide",
            NodeRunner::Jest => "globals",
        };
        let replaces = "size: Object.keys(process.env = { ...process.env, KEY: 'set' }).length";
        s.write(
            "a.test.js",
            "test('a', () => expect(`${process.env.KEY} ${process.env.DB}`).toMatch(/^set shop_0/));",
        );
        runner.configure(&s, "{}", &format!("{field}: {{ {replaces} }}"));
        run_once(&s, runner).assert().success();

        let settings = format!("{field}: {{ {replaces}, db: process.env.DB }}");
        runner.configure(&s, "{}", &settings);
        run_once(&s, runner)
            .assert()
            .code(FAILURE)
            .stderr(contains("read DB before"));
    }
}

#[test]
fn an_env_file_overrides_every_variable_but_a_resources() {
    for (s, runner) in projects() {
        s.write(".env", "DB=own\nOTHER=file\n");
        let load = "require('dotenv').config({ override: true, quiet: true });";
        let global = format!("module.exports = () => {{ {load} {} }};", note("global"));
        s.write("global.cjs", global);
        s.write("each.cjs", load);
        let copy = match runner {
            NodeRunner::Vitest => "structuredClone",
            NodeRunner::Jest => "Object",
        };
        let test = format!(
            "test('a', () => {{
                {load} {}
                expect({copy}(process.env).OTHER).toBe('file');
                process.env.DB = 'changed';
                expect(process.env.DB).toBe('changed');
            }});",
            note("test")
        );
        s.write("a.test.js", test);
        let settings = "globalSetup: './global.cjs', setupFiles: ['./each.cjs']";
        runner.configure(&s, "{}", settings);
        let call = run_once(&s, runner).env("OTHER", "shell");
        call.assert().success();
        let notes = notes(&s);
        assert!(
            notes.len() == 2 && notes.iter().all(|note| note.contains(" shop_0_")),
            "{notes:?}"
        );
    }
}

#[test]
fn a_test_below_an_unread_file_does_not_run() {
    for (s, runner) in projects() {
        s.write("api/tests/b.test.js", s.read("a.test.js"));
        run_once(&s, runner).assert().success();

        s.write("notes", "");
        let settings = "use = ['cache']\n[resources.cache]\nenv = { CACHE = '{slot}' }";
        s.write("api/.runlock.toml", settings);
        runner.configure(&s, "{}", "");
        run_once(&s, runner)
            .assert()
            .code(FAILURE)
            .stderr(contains("api/.runlock.toml").and(contains("without CACHE")));
        assert!(notes(&s).is_empty());
    }
}

#[test]
fn vitests_benchmarks_get_the_lock_and_the_variables() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Vitest) {
        // vitest 5 runs its benchmarks as tests.
        let file = format!(
            "import * as vitest from 'vitest'; {} (vitest.bench ?? vitest.test)('a', () => {{}}, ...(vitest.bench ? [{{ time: 1 }}] : []));",
            note("bench")
        );
        s.write("a.bench.js", file);
        call(&s, runner, "bench --run", "").assert().success();
        assert!(s.read("notes").starts_with("bench shop_0_"));
    }
}

#[test]
fn jest_refuses_a_module_that_came_before_the_adapter_unless_the_prefix_gave_the_variables() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Jest) {
        let exported =
            "withRunlock({ watchman: false, cacheDirectory: '<rootDir>/node_modules/.cache' })";
        let requiring = |name: &str| {
            format!(
                "require('./{name}');
                 const {{ withRunlock }} = require('runlock/jest');
                 module.exports = {exported};"
            )
        };
        let assert_refused = || {
            s.write("notes", "");
            run_once(&s, runner)
                .assert()
                .code(FAILURE)
                .stderr(contains("settings.").and(contains("runlock --")));
            assert!(notes(&s).is_empty());
            s.run(&format!("-- {}", runner.program())).success();
        };
        s.write("jest.config.js", requiring("package.json"));
        run_once(&s, runner).assert().success();

        s.write(
            "settings.js",
            "const { DB } = process.env; exports.url = DB;",
        );
        s.write("jest.config.js", requiring("settings.js"));
        assert_refused();

        std::fs::remove_file(s.path("jest.config.js")).unwrap();
        s.write("settings.mjs", "export const url = process.env.DB;");
        s.write(
            "jest.config.mjs",
            format!(
                "import {{ url }} from './settings.mjs';
                 import {{ withRunlock }} from 'runlock/jest';
                 export default {exported};"
            ),
        );
        assert_refused();
    }
}

#[test]
fn vitests_list_imports_the_tests_with_the_resources_variables() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Vitest) {
        s.write(
            "a.test.js",
            format!("{} test('a', () => {{}});", note("import")),
        );
        call(&s, runner, "list", "")
            .env("DB", "own")
            .assert()
            .success();
        // vitest 5 only parses the files.
        let is_parsed = s.path("tools/node").exists();
        assert_eq!(
            notes(&s)
                .iter()
                .filter(|line| line.starts_with("import shop_0"))
                .count(),
            usize::from(!is_parsed)
        );
    }
}

#[test]
fn jest_refuses_an_adapter_that_only_its_projects_have() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Jest) {
        s.write(
            "setup.cjs",
            format!("module.exports = () => {{ {} }}", note("setup")),
        );
        s.write("api/a.test.js", s.read("a.test.js"));
        s.write("api/jest.config.js", "module.exports = require('runlock/jest').withRunlock({ globalSetup: '../setup.cjs' });");
        s.write(
            "order.js",
            "module.exports = class { sort(tests) { return tests; } cacheResults() {} };",
        );
        let root =
            |more: &str| format!("module.exports = {{ projects: ['<rootDir>/api'], {more} }};");
        s.write("jest.config.js", root(""));
        run_once(&s, runner)
            .assert()
            .code(FAILURE)
            .stderr(contains("root configuration"));
        assert!(notes(&s).is_empty());
        s.write("jest.config.js", root("testSequencer: './order.js'"));
        run_once(&s, runner)
            .assert()
            .failure()
            .stderr(contains("root configuration"));
        assert!(notes(&s).iter().all(|line| !line.starts_with("test")));
    }
}

#[test]
fn a_program_that_calls_jest_gives_the_lock_back_and_lives_on() {
    for (s, _) in projects().filter(|(_, runner)| *runner == NodeRunner::Jest) {
        let line = "require('jest').runCLI({ runInBand: true }, ['.']).then(() => { console.error('returned'); setInterval(() => {}, 1000) })";
        let mut program = Call::new(&s, "node").args(["-e", line]).start();
        program.await_stderr("returned");
        assert!(s.is_free("") && notes(&s).len() == 1);
    }
}

#[test]
fn a_stop_in_a_later_round_leaves_no_worker_behind() {
    for (s, runner) in projects() {
        runner.configure(
            &s,
            "{}",
            if runner == NodeRunner::Vitest {
                "isolate: false"
            } else {
                ""
            },
        );
        let _watcher = watch(&s, runner).start();
        wait_until("the first round runs", || !notes(&s).is_empty());
        s.run("-- true").success();
        let spin = "test('a', () => { require('node:fs').writeFileSync('worker', `${process.pid}`); for (;;); });";
        edit_until(&s, spin, || !s.read("worker").is_empty());
        s.run(&format!("stop {}", s.holder_id())).success();
        assert!(!is_alive(Pid::from_raw(s.read("worker").parse().unwrap())));
    }
}

#[test]
#[ignore = "slow: starts vitest and jest many times"]
fn workers_lowers_the_runners_count_and_never_raises_it() {
    let test = "test('a', () => require('node:fs').appendFileSync('notes', \
                `${process.env.VITEST_POOL_ID ?? process.env.JEST_WORKER_ID}\\n`));";
    for (s, runner) in projects() {
        for name in ["a", "b", "c"] {
            s.write(&format!("{name}.test.js"), test);
        }
        for (own, setting, is_serial) in [(3, 9, false), (3, 1, true), (1, 3, true)] {
            s.write(".runlock.toml", format!("workers = {setting}"));
            s.write("notes", "");
            runner.configure(&s, "{}", &format!("maxWorkers: {own}, cache: false"));
            run_once(&s, runner).assert().success();
            assert_eq!(
                notes(&s) == ["1", "1", "1"],
                is_serial,
                "{runner:?} {own} {setting}: {:?}",
                notes(&s)
            );
        }
    }
}

#[test]
fn jest_keeps_the_projects_own_sequencer_and_processor() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Jest) {
        let sort =
            "sort(tests) { require('node:fs').appendFileSync('notes', 'sort\\n'); return tests; }";
        s.write(
            "order.js",
            format!("module.exports = class {{ {sort} cacheResults() {{}} }};"),
        );
        s.write(
            "after.js",
            format!(
                "module.exports = (results) => {{ {} return results; }};",
                note("after")
            ),
        );
        runner.configure(
            &s,
            "{}",
            "testSequencer: '<rootDir>/order.js', testResultsProcessor: './after.js'",
        );
        run_once(&s, runner).assert().success();
        let notes = notes(&s);
        let kinds: Vec<&str> = notes
            .iter()
            .filter_map(|line| line.split(' ').next())
            .collect();
        assert_eq!(kinds, ["sort", "test", "after"]);
    }
}

#[test]
fn vitest_projects_share_one_lock_and_a_plugin_that_none_has_is_an_error() {
    for (s, runner) in projects().filter(|(_, runner)| *runner == NodeRunner::Vitest) {
        let project = |name: &str| format!("{{ extends: true, test: {{ name: '{name}' }} }}");
        runner.configure(
            &s,
            "{ use: ['db'] }",
            &format!("projects: [{}, {}]", project("x"), project("y")),
        );
        run_once(&s, runner).assert().success();
        let [first, second] = &notes(&s)[..] else {
            panic!("{:?}", notes(&s))
        };
        assert!(first == second && first.contains("shop_0"));

        runner.configure(
            &s,
            "{}",
            "projects: [{ extends: false, test: { name: 'x', globals: true } }]",
        );
        run_once(&s, runner)
            .assert()
            .failure()
            .stderr(contains("no project has the plugin"));
    }
}
