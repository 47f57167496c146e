//! The programs that the hook knows. To add one, add an entry here and a line to `tests/it/hook/lines.txt`.

use super::tool::Operands::{Script, Selected, Sessions, Shell, Targets, Watched};
use super::tool::{Tool, builder, launcher, lists, runner, tool};
use crate::text;

/// Options that make any test runner print information or build, instead of running tests.
pub const ONLY_LOOKING: &str = "--help -h --version --collect-only --co --list --listTests --list-tests \
    --gtest_list_tests --dry-run --no-run --showConfig --clearCache --init";
/// Options that keep any test runner going until it is stopped.
pub const WATCHING: &str =
    "--watch --watchAll --watch-all --watch-path --looponfail --continuous --ui --inspect-brk";

const UV_OPTIONS: &str = "--with -w --with-requirements --with-editable --from -p --python --package --group \
    --only-group --no-group --extra --env-file --index --resolution";
const DOCKER_OPTIONS: &str = "-f --file -p --publish --project-name --profile --env-file -e --env -u --user -v --volume \
    -w --workdir --name --network --net --platform --mount --entrypoint -l --label -m --memory --cpus --shm-size \
    --add-host --cap-add --gpus --ipc --pull --index --security-opt --tmpfs";

const PYTHON: &[Tool] = &[
    tool("python pypy py")
        .operands(Script)
        .valued("-W -X")
        .unless("-c"),
    runner("pytest py.test")
        .unless("-f, -V, --fixtures, --fixtures-per-test, --markers, --setup-plan, --cache-show"),
    runner("unittest nose2 nosetests trial twisted.trial behave robot pabot doctest green ward"),
    tool("stestr").suite("run"),
    tool("tox")
        .operands(Sessions("-e -m -f"))
        .unless("-l, -a, -av, -lv, list, config, devenv, --notest, --showconfig"),
    tool("nox")
        .operands(Sessions("-s -e -k -t --session --sessions --tags"))
        .unless("-l, --list-sessions, --install-only"),
    tool("django-admin django").suite("test"),
    tool("coverage")
        .task("run")
        .valued("--source --rcfile --include --omit --data-file --context"),
    tool("uv")
        .launch("tool run")
        .task("run")
        .valued(UV_OPTIONS)
        .folder("--project --directory"),
    launcher("uvx").valued(UV_OPTIONS),
    tool("poetry")
        .task("run")
        .folder("-C --directory -P --project"),
    tool("hatch rye pdm")
        .suite("test")
        .task("run")
        .valued("-e --env"),
    tool("pipenv pipx pixi")
        .task("run")
        .valued("-e --environment --spec")
        .folder("--manifest-path"),
    tool("conda mamba micromamba")
        .launch("run")
        .valued("-n --name -p --prefix"),
    tool("invoke inv poe spin").task("."),
];

const JAVASCRIPT: &[Tool] = &[
    tool("node tsx ts-node")
        .operands(Script)
        .suite(".")
        .only_with("--test")
        .valued("-r --require --import --loader")
        .unless("-e, -p"),
    runner("vitest")
        .valued("-t --testNamePattern --project -c --config")
        .unless("watch, dev, list, init, bench, -w, --standalone, --merge-reports"),
    runner("jest mocha _mocha ava tap tape jasmine uvu qunit cucumber-js testcafe nightwatch"),
    runner("wdio web-test-runner wtr test-storybook").unless("config"),
    tool("playwright detox").suite("test").unless("--debug"),
    tool("cypress").suite("run"),
    tool("karma").suite("start").only_with("--single-run"),
    tool("ng react-scripts craco")
        .suite("test")
        .only_with("--watch=false --no-watch --watchAll=false"),
    tool("ember").suite("test").unless("--server, -s"),
    tool("npm")
        .suite("test, t, it, cit")
        .launch("exec, x")
        .task("run, run-script")
        .valued("-w --workspace")
        .folder("--prefix -C"),
    tool("pnpm")
        .suite("t")
        .launch("exec, dlx")
        .task("run, .")
        .valued("-F --filter")
        .folder("-C --dir")
        .unless("install, i, add"),
    tool("yarn")
        .launch("exec, dlx")
        .task("workspace _ run, workspace _, workspaces foreach run, workspaces _, run, .")
        .folder("--cwd")
        .unless("install, add"),
    tool("bun")
        .suite("test")
        .launch("x")
        .task("run, .")
        .valued("-F --filter")
        .folder("--cwd")
        .unless("install, i, add"),
    tool("deno").suite("test").task("task, run"),
    launcher("npx pnpx bunx corepack").valued("-p --package"),
    launcher("c8 nyc").valued("-r --reporter -x --exclude -n --include"),
    launcher("cross-env env-cmd").valued("-f -e"),
    tool("dotenv dotenvx")
        .launch("run, .")
        .valued("-e -f -c -v"),
    builder("turbo lerna run-s run-p npm-run-all grunt gulp rush moon")
        .valued("-F --filter --scope --to"),
    tool("nx")
        .suite("test, e2e")
        .task("run")
        .operands(Selected("-t --target --targets")),
];

const COMPILED: &[Tool] = &[
    tool("cargo cross")
        .suite("test, t, nextest run, nextest r, tarpaulin, llvm-cov, _ test, _ nextest run")
        .task("xtask, make")
        .valued("--config -Z --color -p --package --example --bin --features")
        .folder("-C --manifest-path")
        .unless("watch, llvm-cov report, llvm-cov clean, clean, new, init, help, build, check, add, install, run"),
    tool("rustup").launch("run _"),
    tool("go")
        .suite("test")
        .launch("tool")
        .folder("-C")
        .unless("-c, -list, -n"),
    runner("gotestsum ginkgo").unless("watch, build, bootstrap, generate, tool"),
    builder("gradle gradlew")
        .test_tasks("check build connectedCheck")
        .valued("-x --exclude-task --tests")
        .folder("-p --project-dir")
        .unless("-x test, -x check, -m, -t, help"),
    builder("mvn mvnw mvnd")
        .test_tasks("verify package install")
        .valued("-pl --projects -P -T -s")
        .folder("-f --file")
        .unless("-DskipTests, -Dmaven.test.skip"),
    builder("ant sbt mill lein"),
    tool("dotnet").suite("test, vstest").unless("-t"),
    tool("bazel bazelisk buck2 pants").suite("test, coverage"),
    tool("swift wasm-pack stack cabal zig")
        .suite("test, build test")
        .folder("--package-path"),
    tool("xcodebuild")
        .suite(".")
        .only_with("test test-without-building"),
    tool("dart flutter").suite("test, drive, run test, pub run test"),
    launcher("fvm xcrun"),
    runner("ctest")
        .folder("--test-dir")
        .unless("-N, --show-only, --print-labels, --list-presets"),
    tool("cmake")
        .operands(Selected("-t --target"))
        .test_tasks("check")
        .folder("--build"),
    tool("meson").suite("test").folder("-C"),
];

const SCRIPTED: &[Tool] = &[
    tool("ruby php perl lua")
        .operands(Script)
        .valued("-I -r -d")
        .unless("-e, -l, -c"),
    tool("bundle").launch("exec"),
    launcher("spring"),
    runner("rspec parallel_rspec parallel_test cucumber minitest"),
    builder("rake")
        .test_tasks(".")
        .unless("-T, --tasks")
        .folder("-C"),
    tool("rails fastlane melos")
        .test_tasks("t")
        .task("run, ios, android, ."),
    runner("phpunit simple-phpunit pest paratest behat phpspec")
        .unless("--list-suites, --list-groups, --generate-configuration"),
    tool("codecept").suite("run"),
    tool("artisan").suite("dusk").task("."),
    tool("sail").task("."),
    tool("composer")
        .launch("exec")
        .task("run-script, run, .")
        .folder("-d --working-dir")
        .unless("install, require, update"),
    tool("mix rebar3")
        .task(".")
        .test_tasks("coveralls coveralls.html coveralls.json eunit ct"),
    runner("bats prove busted"),
];

const TASK_RUNNERS: &[Tool] = &[
    builder("make gmake ninja")
        .test_tasks("check distcheck")
        .valued("-f --file --makefile -I -o -W")
        .folder("-C --directory")
        .unless("-n, -q, --just-print"),
    tool("just")
        .task(".")
        .test_tasks("check")
        .valued("-f --justfile")
        .folder("-d --working-directory")
        .unless("-l, -n, -s, --show"),
    tool("task mage")
        .operands(Targets)
        .valued("-t --taskfile")
        .folder("-d --dir")
        .unless("-l, -w, --dry, --summary"),
    tool("mise")
        .launch("exec, x")
        .task("run, r, .")
        .test_tasks("t")
        .folder("-C --cd"),
];

const LAUNCHERS: &[Tool] = &[
    tool("bash sh dash zsh")
        .operands(Shell)
        .valued("-o -O -eo -euo -euxo")
        .unless("-n"),
    launcher("env").valued("-u --unset").folder("-C --chdir"),
    launcher("time").valued("-f --format -o --output"),
    launcher("nice ionice nohup stdbuf caffeinate valgrind").valued("-n --adjustment -c"),
    launcher("sudo").valued("-u -g"),
    launcher("xargs").valued("-I -n -P -L -d"),
    launcher("xvfb-run dbus-run-session").valued("-s --server-args -n -e"),
    tool("timeout gtimeout taskset")
        .launch("_")
        .valued("-s --signal -k --kill-after"),
    tool("nix").suite("flake check").launch("develop, shell"),
    tool("direnv").launch("exec _"),
    tool("asdf pyenv rbenv nvm ddev devbox op doppler").launch("exec, run"),
    tool("docker podman")
        .launch("compose exec _, compose run _, exec _, run _")
        .valued(DOCKER_OPTIONS)
        .unless("-d, --detach"),
    tool("docker-compose podman-compose")
        .launch("exec _, run _")
        .valued(DOCKER_OPTIONS)
        .unless("-d, --detach"),
    tool("watch watchexec entr nodemon ptw pytest-watch bacon guard").operands(Watched),
];

/// Returns the catalogue's entry for a program, which may be given as a path.
pub fn find(program: &str) -> Option<&'static Tool> {
    let name = name_of(program);
    [
        PYTHON,
        JAVASCRIPT,
        COMPILED,
        SCRIPTED,
        TASK_RUNNERS,
        LAUNCHERS,
    ]
    .into_iter()
    .flatten()
    .find(|tool| lists(tool.names, name))
}

/// A program's name without its folder, its version, or the file extension that it has in `node_modules`.
pub fn name_of(program: &str) -> &str {
    let name = text::last_part(program);
    let name = name.split('@').next().unwrap_or(name);
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if lists("python pypy php", unversioned) {
        return unversioned;
    }
    if name.starts_with('$') && name.contains("PYTHON") {
        return "python";
    }
    if program.contains("node_modules/tsx/") {
        return "tsx";
    }
    let stem = name.split('.').next().unwrap_or(name);
    let is_packaged = program.contains("node_modules/") || name.ends_with(".phar");
    if is_packaged { stem } else { name }
}
