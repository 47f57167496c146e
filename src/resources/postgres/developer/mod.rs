//! The developer's database: where its URL comes from, and which variables must point at a copy instead.

pub mod definitions;
mod dotenv;
pub mod url;

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use self::definitions::{Definition, Definitions, ENV_FILES};
use self::url::{DatabaseUrl, Locality};
use super::names::{FolderTag, RunName, Scope, hour_of};
use super::settings::{DatabaseSource, PostgresSettings};
use crate::environment::variable_for;
use crate::environment::{
    CALLERS_PREFIX, REMOVED_VARIABLES, Variables, callers_variable, variable,
};
use crate::error::{Error, Result};
use crate::project::workplace::Workplace;
use crate::record::Id;
use crate::resources::template::{Piece, Template};
use crate::sys::clock;
use crate::text;

/// The start of the name of the variable by which nested calls and workers find a resource's copy. Its value is the
/// copy's name, a space, and the developer's URL.
pub const COPY_VARIABLE_PREFIX: &str = "RUNLOCK_POSTGRES_";
/// Every `postgres` resource sets this. If there are several, the first one's value counts.
pub const DATABASE_VARIABLE: &str = "PGDATABASE";
/// The parameters of the URL that a bare `psql` needs, each with its variable.
pub const LIBPQ_VARIABLES: [(&str, &str); 4] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
];

/// The characters that would change the meaning of a URL if a user's name or a password contained them.
#[rustfmt::skip]
const UNSAFE_IN_LOGIN: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'/').add(b'?').add(b'#').add(b'@').add(b'[').add(b']');

#[derive(Clone)]
pub struct DeveloperDatabase {
    pub resource: String,
    pub url: DatabaseUrl,
    /// Says where the URL came from, as in "DATABASE_URL in /src/shop/.env".
    pub origin: String,
    /// The variable that holds the URL, if there is one.
    pub variable: Option<String>,
    /// The project, the folder of the resource's file within it, and the resource's name.
    pub identity: [String; 3],
    /// Every database that the variable names anywhere, such as `shop` in `.env` and `shop_test` in `.env.test`.
    aliases: Vec<DatabaseUrl>,
    /// Each variable that holds a URL for one of those databases.
    redirected: BTreeMap<String, DatabaseUrl>,
}

impl DeveloperDatabase {
    /// Finds the URL and checks it, without connecting. `folder` is the folder of the resource's file.
    pub fn find(
        resource: &str,
        settings: &PostgresSettings,
        folder: &Path,
        workplace: &Workplace,
    ) -> Result<Self> {
        let definitions = Definitions::read(folder, workplace)?;
        let refusal = |why: String| Error::invalid(format!("{}: postgres: {why}", settings.place));
        let (url, origin) = find_url(&settings.source, &definitions).map_err(refusal)?;
        check(&url, &origin, &settings.source).map_err(refusal)?;

        let source_variable = settings.source.variable();
        let mut aliases = vec![url.clone()];
        let elsewhere = source_variable
            .into_iter()
            .flat_map(|name| definitions.of(name));
        aliases.extend(elsewhere.filter_map(|definition| DatabaseUrl::parse(&definition.value)));
        // Inside another run, some variables already name that run's copy.
        let enclosing = enclosing_copy(resource);
        aliases.extend(
            enclosing.and_then(|(name, url)| DatabaseUrl::parse(&url.with_database(&name))),
        );

        let top = workplace.top()?.unwrap_or(folder);
        let project = workplace
            .project_identity()?
            .map_or_else(|| text::decode(folder), String::from);
        let mut found = Self {
            resource: resource.into(),
            url,
            origin,
            variable: source_variable.map(String::from),
            identity: [
                project,
                text::decode(folder.strip_prefix(top).unwrap_or(folder)),
                text::fold(resource),
            ],
            aliases,
            redirected: BTreeMap::new(),
        };
        for name in definitions.names() {
            if let Some(url) = found.url_to_redirect(&name, &definitions) {
                if let Some(parameter) = url.overriding_parameter() {
                    return Err(refusal(overriding(&name, parameter)));
                }
                found.redirected.insert(name, url);
            }
        }
        Ok(found)
    }

    /// A variable that the environment sets has only that value. Otherwise any file's value counts, because runlock
    /// cannot know which files the project loads.
    fn url_to_redirect(&self, name: &str, definitions: &Definitions) -> Option<DatabaseUrl> {
        for Definition { value, file } in definitions.of(name) {
            let url = self.own_url(name, &value);
            if url.is_some() || file.is_none() {
                return url;
            }
        }
        None
    }

    /// Parses the value of the variable `name`, if it is a URL for the developer's database.
    fn own_url(&self, name: &str, value: &str) -> Option<DatabaseUrl> {
        let url = DatabaseUrl::parse(value)?;
        let known = self.variable.as_deref().unwrap_or_default();
        let is_same = |alias| is_same_database((known, alias), (name, &url));
        self.aliases.iter().any(is_same).then_some(url)
    }

    pub fn scope(&self) -> Scope {
        let [project, folder, resource] = &self.identity;
        Scope::new(project, folder, resource)
    }

    /// Names the databases of a run that starts now. `key` is the private key of its lock folder.
    pub fn name_run(&self, id: Id, key: &str) -> RunName {
        RunName {
            scope: self.scope(),
            id,
            folder: FolderTag::new(key, &self.resource),
            hour: hour_of(clock::unix_time()),
        }
    }

    /// The names of the databases that runlock must never change.
    pub fn protected_names(&self) -> Vec<String> {
        self.aliases.iter().map(DatabaseUrl::database).collect()
    }

    /// The names of the variables whose URLs are replaced.
    pub fn redirected_names(&self) -> impl Iterator<Item = &String> {
        self.redirected.keys()
    }

    /// If `value` is a URL for the developer's database, returns the same URL for `database`.
    pub fn redirect(&self, name: &str, value: &str, database: &str) -> Option<String> {
        Some(self.own_url(name, value)?.with_database(database))
    }

    /// The variables that certainly belong to this resource, pointed at `database`.
    pub fn own_variables(&self, database: &str) -> Variables {
        let named = self
            .variable
            .iter()
            .map(|name| (name.clone(), self.url.with_database(database)));
        let for_runlock = format!(
            "{database} {}",
            self.url.with_database(self.url.database_as_written())
        );
        named
            .chain([(copy_variable(&self.resource), for_runlock)])
            .collect()
    }

    /// The other variables that hold a URL for the developer's database, pointed at `database`.
    pub fn redirected_variables(&self, database: &str) -> Variables {
        let urls = self.redirected.iter();
        urls.map(|(name, url)| (name.clone(), url.with_database(database)))
            .collect()
    }

    /// The variables that lead a bare `psql` to `database`.
    pub fn libpq_variables(&self, database: &str) -> Variables {
        let written =
            |(parameter, name): (&str, &str)| Some((name.to_owned(), self.url.written(parameter)?));
        let mut variables: Variables = LIBPQ_VARIABLES.into_iter().filter_map(written).collect();
        variables.insert(DATABASE_VARIABLE.into(), database.into());
        // Save the caller's values, so that a nested call's own connections do not pick up those of the copy.
        let removed = REMOVED_VARIABLES
            .into_iter()
            .filter(|name| callers_variable(name).is_some());
        let changed: Vec<String> = variables
            .keys()
            .cloned()
            .chain(removed.map(String::from))
            .collect();
        for name in changed {
            let original = callers_variable(&name)
                .map(text::decode)
                .unwrap_or_default();
            variables.insert(format!("{CALLERS_PREFIX}{name}"), original);
        }
        variables
    }
}

/// Whether the `other` URL is for the same database as the `known` one. Each comes with the name of its variable.
pub fn is_same_database(known: (&str, &DatabaseUrl), other: (&str, &DatabaseUrl)) -> bool {
    let ((known_name, known), (other_name, other)) = (known, other);
    // A pooler has its own port, and perhaps its own host, for the same database.
    let suggests_pooler = |name: &str| name.contains("DIRECT") || name.contains("POOL");
    let is_pooling_pair =
        suggests_pooler(known_name) || suggests_pooler(other_name) || other.is_for_pooler();
    let is_same_server =
        known.port() == other.port() && known.locality().may_equal(&other.locality());
    known.database() == other.database() && (is_same_server || is_pooling_pair)
}

fn copy_variable(resource: &str) -> String {
    variable_for(COPY_VARIABLE_PREFIX, resource)
}

/// Parses the value of a variable whose name starts with `COPY_VARIABLE_PREFIX`.
pub fn parse_copy(value: &str) -> Option<(String, DatabaseUrl)> {
    let (name, url) = value.split_once(' ')?;
    Some((name.into(), DatabaseUrl::parse(url)?))
}

/// The name of the copy that an enclosing run or worker has for this resource, and that run's developer's URL.
pub fn enclosing_copy(resource: &str) -> Option<(String, DatabaseUrl)> {
    parse_copy(&text::decode(variable(&copy_variable(resource))?))
}

/// Returns the URL, and a description of where it came from.
fn find_url(
    source: &DatabaseSource,
    definitions: &Definitions,
) -> std::result::Result<(DatabaseUrl, String), String> {
    let missing = |name: &str| {
        format!(
            "{name} is not set, and no readable file among {} defines it; set it to the URL of your development database, such as \
             postgresql://USER:PASSWORD@localhost/DATABASE",
            ENV_FILES.join(", ")
        )
    };
    let (value, origin) = match source {
        DatabaseSource::Variable(name) => {
            let Definition { value, file } =
                definitions.of(name).next().ok_or_else(|| missing(name))?;
            let place = file.map_or("the environment".into(), text::decode);
            (value, format!("{name} in {place}"))
        }
        DatabaseSource::Url(template) => {
            let in_login = variables_in_login(template);
            let value_of = |name: &str| {
                let value = definitions.of(name).next()?.value;
                Some(match in_login.contains(&name) {
                    true => utf8_percent_encode(&value, UNSAFE_IN_LOGIN).to_string(),
                    false => value,
                })
            };
            let missing_part = |name: &str| match source.variable() {
                Some(_) => missing(name),
                None => format!(
                    "{name} is blank or not set, in the environment and in {}; set it, or write {{env:{name}:-}} if \
                     it may be empty",
                    ENV_FILES.join(", ")
                ),
            };
            let filled = template.with_variables(|name| Ok(value_of(name)), missing_part)?;
            (
                filled.to_string(),
                source
                    .variable()
                    .unwrap_or("the value of `postgres`")
                    .to_owned(),
            )
        }
    };
    let url = DatabaseUrl::parse(&value).ok_or_else(|| {
        format!("{origin} is not a PostgreSQL URL; it should look like postgresql://USER:PASSWORD@localhost/DATABASE")
    })?;
    Ok((url, origin))
}

/// The variables that give the user or the password, in a URL that is put together from parts.
fn variables_in_login(template: &Template) -> Vec<&str> {
    let pieces = template.pieces();
    let position_of = |mark| {
        let has_mark = |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(mark));
        pieces.iter().position(has_mark)
    };
    let login = position_of("://")
        .zip(position_of("@"))
        .and_then(|(start, end)| pieces.get(start..end));
    let pieces = login.into_iter().flatten();
    pieces.filter_map(Piece::variable).collect()
}

fn check(
    url: &DatabaseUrl,
    origin: &str,
    source: &DatabaseSource,
) -> std::result::Result<(), String> {
    if let Some(parameter) = url.overriding_parameter() {
        return Err(overriding(origin, parameter));
    }
    if let (DatabaseSource::Variable(name), Locality::Remote(host)) = (source, url.locality()) {
        return Err(format!(
            "{origin} names the host {host}, which is not local and may be a production server; if runlock should \
             create test databases there, write postgres = \"{{env:{name}}}\""
        ));
    }
    url.address()
        .map(drop)
        .map_err(|error| format!("{origin}: {error}"))
}

fn overriding(origin: &str, parameter: &str) -> String {
    format!(
        "{origin} has a `{parameter}` parameter, which would override the name of the run's database; remove it, and \
         name the database in the path of the URL"
    )
}
