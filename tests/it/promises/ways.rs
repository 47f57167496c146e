//! Each way in, as a user would set it up, around one line of shell that stands for the suite.

use crate::support::node::{NodeRunner, node_installations};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Prefix,
    /// A script that talks to `runlock hold` through FIFOs, and ends without sending a line.
    Hold,
    HoldFor,
    Pytest,
    Node(NodeRunner),
}

const NODE_SUITE: &str = "test('it', async () => {
  const suite = require('node:child_process').spawn('sh', ['-c', process.env.SUITE], { stdio: 'ignore' });
  expect(await new Promise((resolve) => suite.on('exit', resolve))).toBe(0);
}, 600000);
";

const PYTEST_SUITE: &str = "import os, subprocess
def test_it():
    assert subprocess.Popen(['sh', '-c', os.environ['SUITE']]).wait() == 0
";

impl Way {
    pub const VITEST: Self = Self::Node(NodeRunner::Vitest);
    pub const JEST: Self = Self::Node(NodeRunner::Jest);
    /// A project on each backend, or none if this way needs a program that is missing.
    pub fn projects(self, settings: &str) -> Vec<Sandbox> {
        let lacks_runner = match self {
            Self::Pytest => lacks_program("pytest"),
            Self::Node(_) => node_installations().is_empty(),
            _ => false,
        };
        if lacks_runner {
            return Vec::new();
        }
        let projects: Vec<Sandbox> = Sandbox::both().collect();
        for s in &projects {
            s.repository(".", None);
            s.write(".runlock.toml", settings);
            self.install(s);
        }
        projects
    }

    fn install(self, s: &Sandbox) {
        if let Self::Node(runner) = self {
            runner.install(s, &node_installations()[0]);
            runner.configure(s, "{}", "");
            s.write("it.test.js", NODE_SUITE);
        }
        if self == Self::Pytest {
            s.install_plugin();
            s.write(
                "pytest.ini",
                "[pytest]\nrunlock = true\naddopts = -s -p runlock.plugin\n",
            );
            s.write("test_it.py", PYTEST_SUITE);
        }
    }

    /// The line of shell that makes its process the runner, which runs `$SUITE`.
    fn line(self) -> &'static str {
        match self {
            Self::Prefix => r#"exec runlock -- sh -c 'sh -c "$SUITE"; exit'"#,
            Self::Hold => {
                r#"mkfifo in$$ out$$; runlock hold <in$$ >out$$ & hold=$!
                   exec 3>in$$; read -r grant <out$$ || { wait $hold; exit; }
                   id=${grant#*'"id":"'}; export RUNLOCK_RUN=${id%%'"'*}
                   case $grant in *'"DB":"'*) DB=${grant#*'"DB":"'}; DB=${DB%%'"'*}; esac
                   sh -c "$SUITE" 3>&-; exit"#
            }
            Self::HoldFor => r#"eval "$(runlock hold --for $$ --shell)"; sh -c "$SUITE"; exit"#,
            Self::Pytest => "exec pytest -q test_it.py",
            Self::Node(NodeRunner::Vitest) => "exec node_modules/.bin/vitest run",
            Self::Node(NodeRunner::Jest) => "exec node_modules/.bin/jest",
        }
    }

    pub fn run<'a>(self, s: &'a Sandbox, suite: &str) -> Call<'a> {
        self.run_after(s, ":", suite)
    }

    /// The same, from a shell that has run `before`.
    pub fn run_after<'a>(self, s: &'a Sandbox, before: &str, suite: &str) -> Call<'a> {
        s.shell(&format!("{before}\n{}", self.line()))
            .with_python()
            .env("PYTHONPATH", s.path("site"))
            .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("SUITE", suite)
    }

    /// Whether the history can know the status of a runner that ends by itself.
    pub fn knows_status(self) -> bool {
        !matches!(self, Self::Hold | Self::HoldFor) || tells_status_of_others()
    }
}

/// Linux does from 6.15 on.
fn tells_status_of_others() -> bool {
    let release = duct::cmd!("uname", "-r").read().unwrap();
    let version: Vec<u32> = release
        .split(['.', '-'])
        .map_while(|part| part.parse().ok())
        .collect();
    IS_LINUX && version >= vec![6, 15]
}
