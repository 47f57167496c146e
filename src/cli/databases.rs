//! The messages about a run's database, and the subcommands that work on databases.

use super::args::WorkerArgs;
use super::output;
use crate::environment::Variables;
use crate::error::{Error, Result};
use crate::lock::store::records::Store;
use crate::pg::address::DEFAULT_PORT;
use crate::resources::postgres::developer::DeveloperDatabase;
use crate::resources::postgres::{admin, workers};
use crate::resources::slots::event::DatabaseEvent;
use crate::resources::watchers;
use crate::settings::file::{FILE_NAME, SettingsFile};
use crate::settings::{Settings, Verbosity};
use crate::shell::words::quoted;
use crate::text;

pub fn report(developer: &DeveloperDatabase, event: DatabaseEvent, verbosity: Verbosity) {
    let resource = &developer.resource;
    let line = match event {
        DatabaseEvent::Unreachable(why) => {
            format!(
                "{why}; running without a database for {resource}, so tests that need it will fail"
            )
        }
        DatabaseEvent::Building => {
            format!("running the setup of {resource} to build its template database")
        }
        DatabaseEvent::AwaitingBuild => {
            format!("waiting for another run, which is building the template of {resource}")
        }
        DatabaseEvent::AwaitingOtherBuild => {
            format!(
                "waiting for the build of another template to end before building the template of {resource}"
            )
        }
        DatabaseEvent::RetryingAlone => format!(
            "the setup of {resource} failed while another template was being built on the same server, so it will be \
             tried once more"
        ),
        DatabaseEvent::InputWritten(input) => {
            format!(
                "{input} was written while the setup of {resource} was running, so the setup will run again"
            )
        }
        DatabaseEvent::Kept { name, others } => {
            let which = match others {
                0 => "the failed run's database is kept; open it with".into(),
                _ => format!(
                    "the failed run's {} databases are kept; start with",
                    others + 1
                ),
            };
            format!("{which}: {}", psql_command(developer, name))
        }
        DatabaseEvent::Strayed { name, variable } => {
            return output::error(&format_args!(
                "the command never connected to its own database, but your database {name} was written to while it \
                 ran; if the tests did that, make them read {variable} from the environment"
            ));
        }
    };
    verbosity.say(line);
}

/// A command that opens a database on the developer's server. It leaves out the password.
pub fn psql_command(developer: &DeveloperDatabase, database: &str) -> String {
    let url = &developer.url;
    let port =
        Some(url.port()).filter(|&port| port != DEFAULT_PORT || url.written("port").is_some());
    let options = [
        ("-h", url.host()),
        ("-p", port.map(|port| port.to_string())),
        ("-U", url.user()),
    ];
    let mut words = vec!["psql".to_owned()];
    for (flag, value) in options {
        words.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value]));
    }
    words.push(database.into());
    quoted(&words)
}

/// `runlock clean`.
pub fn clean(settings: &Settings) -> Result<()> {
    let (lock, workplace) = (&settings.call.lock, &settings.call.workplace);
    let mut developers = Vec::new();
    for table in &SettingsFile::of(workplace)?.resources {
        developers.extend(table.developer_database(workplace)?);
    }
    if developers.is_empty() {
        return Err(Error::invalid(format!(
            "there is nothing to clean, because no {FILE_NAME} here has a resource with the key `postgres`"
        )));
    }
    let store = Store::open(&lock.location, &lock.judge()?)?;
    let unseen_of = |runs| match &store {
        Some(store) => Ok(watchers::not_running(store, runs)?),
        None => Ok(runs),
    };
    let mut count = 0;
    for developer in &developers {
        admin::clean(developer, unseen_of, |name| {
            count += 1;
            output::answer(&format!("{}\n", output::plain(name)))
        })?;
    }
    if count == 0 {
        settings
            .verbosity
            .say("nothing was dropped, because this project has no unused databases");
    }
    Ok(())
}

/// `runlock worker`, which the adapters call. It prints the variables to set, as JSON.
pub fn worker(args: &WorkerArgs) -> Result<()> {
    let variables = match (args.plan, args.number) {
        (Some(count), _) => workers::plan(count, args.prepared)?,
        (_, Some(number)) => workers::enter(number, args.replacement).map_err(|trouble| {
            Error::invalid(format!(
                "worker {number} runs no tests, because its database could not be made: {trouble}"
            ))
        })?,
        (None, None) => workers::note_failure().map(|()| Variables::new())?,
    };
    output::answer(&text::json_for_terminal(&variables))
}
