//! The names of the databases that runlock creates.
//!
//! PostgreSQL cannot create a database and comment on it in one transaction, so the name carries everything that
//! safety depends on. Every name starts with a stem of 39 bytes, `runlock_SCOPE_BODY` followed by a checksum. The
//! checksum tells runlock's databases from any that a person has named.
//!
//! | Database | Name | Body |
//! | --- | --- | --- |
//! | A run's copy | `STEM_test` | The run's id, a tag of its lock folder, and the hour in which it started |
//! | The copy of worker 3 | `STEM_3_test` | The same |
//! | The database in which the run builds a template | `STEM_b_test` | The same |
//! | A template | `STEM_template` | Its fingerprint, and an edition that differs for each build |
//! | A spare copy of it | `STEM_0_spare` | The same |

use serde::{Deserialize, Serialize};

use crate::record::Id;
use crate::text;

const PREFIX: &str = "runlock_";
const PROJECT_LENGTH: usize = 5;
const SCOPE_LENGTH: usize = 8;
const BODY_LENGTH: usize = 18;
const FINGERPRINT_LENGTH: usize = 14;
/// The length of a checksum, an edition, an hour and the tag of a lock folder.
const TAG_LENGTH: usize = 4;
const STEM_LENGTH: usize = PREFIX.len() + SCOPE_LENGTH + 1 + BODY_LENGTH + TAG_LENGTH;
/// With this number, the name of a worker's copy has 48 bytes.
pub const MAX_WORKER: u16 = 999;

/// The first `length` characters of a digest of `value`, in the alphabet of ids. `length` is at most 20.
fn tag(length: usize, value: &impl Serialize) -> String {
    let digest = text::digest(text::json_line(value));
    let [low, high] = [digest, digest >> 64].map(|half| Id::from_bits(half as u64));
    format!("{low}{high}")[..length].into()
}

/// One resource of one project. The bounds on the number of databases apply to each scope.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope(String);

impl Scope {
    /// `folder` is the place of the resource's file within the project.
    pub fn new(project: &str, folder: &str, resource: &str) -> Self {
        let resource = tag(SCOPE_LENGTH - PROJECT_LENGTH, &(folder, resource));
        Self(tag(PROJECT_LENGTH, &project) + &resource)
    }

    /// The text that the names of all the project's databases contain.
    pub fn project_prefix(&self) -> String {
        format!("{PREFIX}{}", &self.0[..PROJECT_LENGTH])
    }

    fn stem(&self, kind: StemKind, body: &str) -> String {
        let checksum = tag(TAG_LENGTH, &(kind, &self.0, body));
        format!("{PREFIX}{}_{body}{checksum}", self.0)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum StemKind {
    Run,
    Template,
}

/// Identifies a lock folder. `key` is the folder's private key, so a folder that was wiped gets another tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FolderTag(String);

impl FolderTag {
    /// The resource is part of the tag, so that two resources of one run get different names even if their scopes
    /// happen to be equal.
    pub fn new(key: &str, resource: &str) -> Self {
        Self(tag(TAG_LENGTH, &(key, resource)))
    }
}

/// What the names of all of a run's databases have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunName {
    pub scope: Scope,
    pub id: Id,
    pub folder: FolderTag,
    /// The number of whole hours between 1970 and the start of the run.
    pub hour: u32,
}

pub fn hour_of(unix_time: f64) -> u32 {
    (unix_time / 3600.0) as u32
}

impl RunName {
    /// Finds the run that a database belongs to. A suite may add to the name at either end, as Django does in
    /// `test_NAME_gw0`.
    pub fn within(database: &str) -> Option<Self> {
        database.match_indices(PREFIX).find_map(|(start, _)| {
            let (scope, body, _) = split_stem(&database[start..], StemKind::Run)?;
            let (id, rest) = body.split_at(BODY_LENGTH - 2 * TAG_LENGTH);
            let (folder, hour) = rest.split_at(TAG_LENGTH);
            Some(Self {
                scope,
                id: id.parse().ok()?,
                folder: FolderTag(folder.into()),
                hour: format!("{hour:0>10}").parse::<Id>().ok()?.bits() as u32,
            })
        })
    }

    fn stem(&self) -> String {
        let hour = Id::from_bits(self.hour.into()).to_string();
        let hour = &hour[hour.len() - TAG_LENGTH..];
        let body = format!("{}{}{hour}", self.id, self.folder.0);
        self.scope.stem(StemKind::Run, &body)
    }

    pub fn copy(&self) -> String {
        format!("{}_test", self.stem())
    }

    pub fn worker_copy(&self, worker: u16) -> String {
        format!("{}_{worker}_test", self.stem())
    }

    pub fn is_worker_copy(&self, database: &str) -> bool {
        let number = database
            .get(STEM_LENGTH + 1..)
            .and_then(|rest| rest.strip_suffix("_test")?.parse().ok());
        number.is_some_and(|number| self.worker_copy(number) == database)
    }

    /// This ends in `_test` too, because a project may check for that in `setup` as well.
    pub fn build(&self) -> String {
        format!("{}_b_test", self.stem())
    }
}

/// A digest of everything that decides what a template contains.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TemplateFingerprint(String);

impl TemplateFingerprint {
    pub fn new(recipe: &str, role: &str) -> Self {
        Self(tag(FINGERPRINT_LENGTH, &(recipe, role)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TemplateName {
    pub scope: Scope,
    pub fingerprint: TemplateFingerprint,
    /// This differs for each build, so that `--fresh` can replace a template while other runs are still copying it,
    /// and a spare of the old build is never taken for a spare of the new one.
    edition: String,
}

impl TemplateName {
    pub fn new(scope: Scope, fingerprint: TemplateFingerprint, edition: Id) -> Self {
        Self {
            scope,
            fingerprint,
            edition: tag(TAG_LENGTH, &edition),
        }
    }

    fn stem(&self) -> String {
        let body = format!("{}{}", self.fingerprint.0, self.edition);
        self.scope.stem(StemKind::Template, &body)
    }

    pub fn template(&self) -> String {
        format!("{}_template", self.stem())
    }

    pub fn spare(&self, index: usize) -> String {
        format!("{}_{index}_spare", self.stem())
    }
}

/// What a database is, according to its name.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Template(TemplateName),
    Spare(TemplateName),
    /// A run's copy, a worker's copy, a template that is being built, or a database that the suite named after one.
    OfRun(RunName),
}

impl Kind {
    /// Returns `None` for a database that is not runlock's.
    pub fn of(database: &str) -> Option<Self> {
        let Some((scope, body, suffix)) = split_stem(database, StemKind::Template) else {
            return RunName::within(database).map(Self::OfRun);
        };
        let (fingerprint, edition) = body.split_at(FINGERPRINT_LENGTH);
        let template = TemplateName {
            scope,
            fingerprint: TemplateFingerprint(fingerprint.into()),
            edition: edition.into(),
        };
        match (suffix, suffix.strip_suffix("_spare").map(str::as_bytes)) {
            ("_template", _) => Some(Self::Template(template)),
            (_, Some([b'_', b'0'..=b'9'])) => Some(Self::Spare(template)),
            _ => None,
        }
    }

    pub fn scope(&self) -> &Scope {
        match self {
            Self::Template(template) | Self::Spare(template) => &template.scope,
            Self::OfRun(run) => &run.scope,
        }
    }
}

/// If `name` starts with a valid stem of this kind, returns its scope, its body and the rest of the name.
fn split_stem(name: &str, kind: StemKind) -> Option<(Scope, &str, &str)> {
    let (stem, rest) = name.split_at_checked(STEM_LENGTH)?;
    let (scope, tail) = stem.strip_prefix(PREFIX)?.split_once('_')?;
    if !stem.is_ascii() || scope.len() != SCOPE_LENGTH {
        return None;
    }
    let (scope, body) = (Scope(scope.into()), &tail[..BODY_LENGTH]);
    (scope.stem(kind, body) == stem).then_some((scope, body, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run() -> RunName {
        RunName {
            scope: Scope::new("example.org/shop", "backend", "db"),
            id: "0123456789".parse().unwrap(),
            folder: FolderTag::new("key", "db"),
            hour: 500_000,
        }
    }

    #[test]
    fn a_copys_name_has_the_promised_form() {
        for name in [run().copy(), run().build(), run().worker_copy(MAX_WORKER)] {
            assert!(name.starts_with("runlock_") && name.ends_with("_test") && name.len() <= 48);
            assert_eq!(Kind::of(&name), Some(Kind::OfRun(run())));
        }
    }

    #[test]
    fn a_database_named_after_a_copy_belongs_to_its_run() {
        let copy = run().copy();
        for name in [
            format!("test_{copy}_gw0"),
            format!("é{copy}-1"),
            format!("runlock_{copy}"),
        ] {
            assert_eq!(RunName::within(&name), Some(run()));
            assert!(!run().is_worker_copy(&name));
        }
        assert!(run().is_worker_copy(&run().worker_copy(7)));
    }

    #[test]
    fn templates_and_spares_are_recognised_only_by_their_exact_names() {
        let template = TemplateName::new(
            run().scope,
            TemplateFingerprint::new("recipe", "dev"),
            run().id,
        );
        assert_eq!(
            Kind::of(&template.template()),
            Some(Kind::Template(template.clone()))
        );
        assert_eq!(
            Kind::of(&template.spare(7)),
            Some(Kind::Spare(template.clone()))
        );
        assert_eq!(Kind::of(&format!("{}_backup", template.template())), None);
        assert_eq!(Kind::of(&format!("my_{}", template.spare(0))), None);
    }

    #[test]
    fn a_name_with_any_character_of_its_stem_changed_is_not_runlocks() {
        let copy = run().copy();
        for index in 0..STEM_LENGTH {
            for other in ["u", "é"] {
                let mut name = copy.clone();
                name.replace_range(index..=index, other);
                assert!(name == copy || Kind::of(&name).is_none(), "{name}");
            }
        }
        assert_eq!(Kind::of("runlock_notes_test"), None);
    }
}
