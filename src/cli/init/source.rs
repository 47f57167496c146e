//! Chooses the variable that holds the URL of the developer's database.

use std::path::Path;

use crate::error::Result;
use crate::project::workplace::Workplace;
use crate::resources::postgres::developer::definitions::Definitions;
use crate::resources::postgres::developer::is_same_database;
use crate::resources::postgres::developer::url::{DatabaseUrl, Locality};

const USUAL_VARIABLE: &str = "DATABASE_URL";

/// `twins` are the variables that differ from `variable` only by the word `TEST`, and name another database. Any
/// second URL for such a database, such as Prisma's `DIRECT_URL`, counts as a twin too. They must all point at the
/// copy. Otherwise `setup` might migrate one database while the tests use the other.
pub enum Source {
    Local {
        variable: String,
        twins: Vec<Override>,
    },
    Remote {
        variable: String,
        twins: Vec<Override>,
        host: String,
    },
    Missing,
}

/// A variable that the file has to set in `env`.
#[derive(Clone)]
pub struct Override {
    pub name: String,
    /// The variable's own scheme, if it names another driver than `{url}` would.
    pub scheme: Option<String>,
}

impl Source {
    pub fn overrides(&self) -> Vec<Override> {
        let plain = |name: &str| Override {
            name: name.into(),
            scheme: None,
        };
        match self {
            Self::Local { twins, .. } => twins.clone(),
            Self::Remote {
                variable, twins, ..
            } => [plain(variable)].into_iter().chain(twins.clone()).collect(),
            Self::Missing => vec![plain(USUAL_VARIABLE)],
        }
    }
}

/// The variables that a `.runlock.toml` in some folder would see.
pub struct Urls(Definitions);

impl Urls {
    pub fn read(folder: &Path, workplace: &Workplace) -> Result<Self> {
        Definitions::read(folder, workplace).map(Self)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.all() == other.all()
    }

    /// Every definition that is a PostgreSQL URL, as a name and a value.
    fn all(&self) -> Vec<(String, String)> {
        let mut all = Vec::new();
        for name in self.0.names() {
            all.extend(self.0.of(&name).map(|found| (name.clone(), found.value)));
        }
        all.retain(|(_, value)| DatabaseUrl::parse(value).is_some());
        all
    }

    fn url_in(&self, name: &str) -> Option<DatabaseUrl> {
        DatabaseUrl::parse(&self.0.of(name).next()?.value)
    }

    /// Prefers `DATABASE_URL` and its twins, then a local server, and then a variable that is meant for tests.
    pub fn choose(&self) -> Source {
        let names = self.0.names();
        let urls = names
            .iter()
            .filter_map(|name| Some((name.clone(), self.url_in(name)?)));
        let best = urls.min_by_key(|(name, url)| {
            let stem = without_test(name);
            (
                stem != USUAL_VARIABLE,
                matches!(url.locality(), Locality::Remote(_)),
                name != USUAL_VARIABLE,
                stem == *name,
            )
        });
        let Some((variable, url)) = best else {
            return Source::Missing;
        };
        let is_related = |name: &String| without_test(name) == without_test(&variable);
        let related = Vec::from_iter(names.iter().filter(|name| is_related(name)));
        let mut twins = names.clone();
        twins.retain(|name| {
            let is_second_url = related.iter().any(|other| self.agree(other, name));
            *name != variable && (is_related(name) || is_second_url)
        });
        if let Locality::Remote(host) = url.locality() {
            return Source::Remote {
                variable,
                twins: self.overrides(twins, &url),
                host,
            };
        }
        // runlock replaces a second URL for the same database by itself, and then keeps that URL's driver.
        twins.retain(|name| !self.agree(&variable, name));
        Source::Local {
            variable,
            twins: self.overrides(twins, &url),
        }
    }

    fn overrides(&self, names: Vec<String>, chosen: &DatabaseUrl) -> Vec<Override> {
        let with_scheme = |name: String| {
            let own = self
                .url_in(&name)
                .filter(|own| own.driver() != chosen.driver());
            Override {
                scheme: own.map(|own| own.scheme().to_owned()),
                name,
            }
        };
        names.into_iter().map(with_scheme).collect()
    }

    /// Whether two variables hold URLs for the same database.
    fn agree(&self, known: &str, other: &str) -> bool {
        let urls = self.url_in(known).zip(self.url_in(other));
        urls.is_some_and(|(first, second)| is_same_database((known, &first), (other, &second)))
    }
}

fn without_test(name: &str) -> String {
    let words: Vec<&str> = name.split('_').filter(|word| *word != "TEST").collect();
    words.join("_")
}
