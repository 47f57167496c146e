//! runlock beside its peers, as ratios from one run. Linux only. docs/benchmarks.md explains each measure.
//!
//! ```sh
//! cargo run --release --example bench                # everything
//! cargo run --release --example bench -- handoff     # one measure
//! ```

mod cluster;
mod databases;
mod excuses;
mod growth;
mod mixed;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/support/postgres.rs"]
mod postgres;
mod pytest;
mod ready;
mod resident;
mod rig;
mod server;
mod side_by_side;
mod start;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use self::rig::Rig;

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: all]
    measures: Vec<Measure>,
    /// The binary to measure [default: build the wheel's]
    #[arg(long)]
    runlock: Option<PathBuf>,
    /// Another build to show beside it, such as the last release; repeatable
    #[arg(long)]
    beside: Vec<PathBuf>,
    /// A Python that has pytest, pytest-xdist, pytest-django and psycopg, for the measures that run pytest
    #[arg(long)]
    python: Option<PathBuf>,
    /// A `node_modules` that has the npm package, vitest and jest, for the `node` measure
    #[arg(long)]
    node_modules: Option<PathBuf>,
    /// Leave out every peer but flock(1)
    #[arg(long)]
    no_peers: bool,
    /// Be a suite that takes a port and a database for so many milliseconds
    #[arg(long, hide = true)]
    take: Option<u64>,
    /// Be a program that keeps a core busy for so many milliseconds
    #[arg(long, hide = true)]
    spin: Option<u64>,
    /// Divide every count by this, to check that the benchmark works
    #[arg(long, default_value_t = 1)]
    shrink: usize,
    /// Be a suite that holds so many MiB for so many milliseconds
    #[arg(long, hide = true, num_args = 2)]
    work: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    Uncontended,
    Handoff,
    Options,
    RepositoryLock,
    Hook,
    Plugin,
    Resident,
    Drain,
    Names,
    Paths,
    Leases,
    GitConfig,
    Crowd,
    Mixed,
    Excuses,
    Team,
    Worktrees,
    Inputs,
    Ports,
    Waiters,
    Burst,
    Node,
    Pueue,
    Server,
    DatabaseSmall,
    DatabaseLarge,
    DatabaseBackToBack,
    DatabaseWorktrees,
    DatabaseCold,
    DatabaseSpace,
    NoPostgres,
    WorkerCopies,
    WorkerSuite,
    Django,
}

fn wheels_binary() -> PathBuf {
    // This is TARGET/PROFILE/examples/bench.
    let target = std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(3)
        .unwrap()
        .to_owned();
    let cargo = duct::cmd!(env!("CARGO"), "--quiet", "static");
    cargo
        .dir(env!("CARGO_MANIFEST_DIR"))
        .env("CARGO_TARGET_DIR", &target)
        .run()
        .unwrap();
    target.join("release/runlock")
}

fn main() {
    let arguments = Arguments::parse();
    if let [mib, milliseconds] = arguments.work[..] {
        return mixed::work(mib, milliseconds);
    }
    if let Some(milliseconds) = arguments.take {
        return side_by_side::take_resources(milliseconds);
    }
    if let Some(milliseconds) = arguments.spin {
        return excuses::spin(milliseconds);
    }
    let is_wanted =
        |measure: &&Measure| arguments.measures.is_empty() || arguments.measures.contains(measure);
    let rig = Rig::new(
        &arguments.runlock.clone().unwrap_or_else(wheels_binary),
        &arguments.beside,
        arguments.shrink,
        !arguments.no_peers,
    );
    for measure in Measure::value_variants().iter().filter(is_wanted) {
        let name = measure.to_possible_value().unwrap();
        println!("\n== {} ==", name.get_name());
        let began = Instant::now();
        match (measure, &arguments.python) {
            (Measure::Uncontended, _) => start::uncontended(&rig),
            (Measure::Handoff, _) => start::handoff(&rig),
            (Measure::Options, _) => start::options(&rig),
            (Measure::RepositoryLock, _) => start::repository_lock(&rig),
            (Measure::Hook, _) => start::hook(&rig),
            (Measure::Plugin, Some(python)) => pytest::plugin(&rig, python),
            (Measure::Resident, _) => resident::resident(&rig),
            (Measure::Drain, _) => growth::drain(&rig),
            (Measure::Names, _) => growth::names(&rig),
            (Measure::Paths, _) => growth::paths(&rig),
            (Measure::Leases, _) => growth::leases(&rig),
            (Measure::GitConfig, _) => growth::git_config(&rig),
            (Measure::Crowd, _) => growth::crowd(&rig),
            (Measure::Mixed, _) => mixed::mixed(&rig),
            (Measure::Excuses, _) => excuses::excuses(&rig),
            (Measure::Team, _) => side_by_side::team(&rig),
            (Measure::Worktrees, _) => ready::worktrees(&rig),
            (Measure::Inputs, _) => ready::inputs(&rig),
            (Measure::Ports, _) => side_by_side::ports(&rig),
            (Measure::Waiters, _) => side_by_side::waiters(&rig),
            (Measure::Burst, _) => side_by_side::burst(&rig),
            (Measure::Node, _) => match &arguments.node_modules {
                Some(modules) => side_by_side::node(&rig, modules),
                None => println!("\nnot measured; give --node-modules"),
            },
            (Measure::Pueue, _) => start::pueue(&rig),
            (Measure::Server, _) => server::server(&rig),
            (Measure::DatabaseSmall, _) => databases::small(&rig),
            (Measure::DatabaseLarge, _) => databases::large(&rig),
            (Measure::DatabaseBackToBack, _) => databases::back_to_back(&rig),
            (Measure::DatabaseWorktrees, _) => databases::worktrees(&rig),
            (Measure::DatabaseCold, _) => databases::cold(&rig),
            (Measure::DatabaseSpace, _) => databases::space(&rig),
            (Measure::NoPostgres, _) => databases::unused(&rig),
            (Measure::WorkerCopies, Some(python)) => pytest::worker_copies(&rig, python),
            (Measure::WorkerSuite, Some(python)) => pytest::worker_suite(&rig, python),
            (Measure::Django, Some(python)) => pytest::django(&rig, python),
            (
                Measure::Plugin | Measure::WorkerCopies | Measure::WorkerSuite | Measure::Django,
                None,
            ) => println!("\nnot measured; give --python"),
        }
        println!("\n(took {:.0?})", began.elapsed());
    }
}
