//! runlock beside flock(1), as ratios from one run. Linux only. docs/benchmarks.md explains each measure.
//!
//! ```sh
//! cargo run --release --example bench                # everything but the server
//! cargo run --release --example bench -- handoff     # one measure
//! ```

mod measures;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/support/postgres.rs"]
mod postgres;
mod rig;

use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};

use self::rig::Rig;

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: all]
    measures: Vec<Measure>,
    /// The binary to measure [default: build the default and the static one]
    #[arg(long)]
    runlock: Option<PathBuf>,
    /// A build with the `postgres` feature, for the `server` measure
    #[arg(long)]
    with_postgres: Option<PathBuf>,
    /// Divide every count by this, to check that the benchmark works
    #[arg(long, default_value_t = 1)]
    shrink: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    Uncontended,
    Handoff,
    Drain,
    Names,
    Paths,
    Idle,
    Crowd,
    Server,
}

fn built(cargo_words: &[&str], target: &Path) -> std::io::Result<PathBuf> {
    let cargo = duct::cmd(env!("CARGO"), ["--quiet"].iter().chain(cargo_words));
    cargo.dir(env!("CARGO_MANIFEST_DIR")).env("CARGO_TARGET_DIR", target).run()?;
    Ok(target.join("release/runlock"))
}

fn rig(arguments: &Arguments) -> Rig {
    if let Some(runlock) = &arguments.runlock {
        return Rig::new(runlock, None, arguments.shrink);
    }
    // This is TARGET/PROFILE/examples/bench.
    let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    let default = built(&["build", "--release"], &target).unwrap();
    let linked_statically =
        built(&["static"], &target.join("static")).inspect_err(|_| println!("no static build"));
    Rig::new(&default, linked_statically.ok().as_deref(), arguments.shrink)
}

fn main() {
    let arguments = Arguments::parse();
    let is_wanted =
        |measure: &&Measure| arguments.measures.is_empty() || arguments.measures.contains(measure);
    let rig = rig(&arguments);
    for measure in Measure::value_variants().iter().filter(is_wanted) {
        match (measure, &arguments.with_postgres) {
            (Measure::Uncontended, _) => measures::uncontended(&rig),
            (Measure::Handoff, _) => measures::handoff(&rig),
            (Measure::Drain, _) => measures::drain(&rig),
            (Measure::Names, _) => measures::names(&rig),
            (Measure::Paths, _) => measures::paths(&rig),
            (Measure::Idle, _) => measures::idle(&rig),
            (Measure::Crowd, _) => measures::crowd(&rig),
            (Measure::Server, Some(build)) => measures::server(&rig, build),
            (Measure::Server, None) => println!("\nserver: not measured; give --with-postgres"),
        }
    }
}
