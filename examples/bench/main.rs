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

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use self::rig::Rig;

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: all]
    measures: Vec<Measure>,
    /// The binary to measure [default: build the release one]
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

fn built_release() -> PathBuf {
    duct::cmd!(env!("CARGO"), "build", "--release", "--quiet").dir(env!("CARGO_MANIFEST_DIR")).run().unwrap();
    let examples = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    examples.join("../../release/runlock")
}

fn main() {
    let arguments = Arguments::parse();
    let runlock = arguments.runlock.unwrap_or_else(built_release);
    let is_wanted =
        |measure: &&Measure| arguments.measures.is_empty() || arguments.measures.contains(measure);
    let rig = Rig::new(&runlock, arguments.shrink);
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
