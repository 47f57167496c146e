//! Property tests on random servers. Each case is determined by its seed, which a failure prints.

use fastrand::Rng;

use super::*;
use crate::record::Id;
use crate::resources::postgres::catalog::{GrantedLock, Note};
use crate::resources::postgres::names::TemplateFingerprint;

const CASES: u64 = 600;
const NOW: u32 = 500_000;

struct Case {
    catalog: Catalog,
    scope: Scope,
    folder: FolderTag,
    protected: Vec<String>,
    unseen: Vec<RunName>,
    ended: Option<RunName>,
    is_clean: bool,
}

impl Case {
    fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scope = Scope::new("shop", "", "db");
        let others = [
            Scope::new("shop", "", "other"),
            Scope::new("blog", "", "db"),
        ];
        let mut case = Self {
            catalog: Catalog::default(),
            scope: scope.clone(),
            folder: FolderTag::new("here", "db"),
            protected: vec!["shop".into()],
            unseen: Vec::new(),
            ended: None,
            is_clean: rng.u8(..4) == 0,
        };
        for name in ["shop", "runlock_notes_test", "postgres"] {
            case.add(&mut rng, name.into(), Note::default());
        }
        for _ in 0..rng.usize(..40) {
            let scope = others.get(rng.usize(..10)).unwrap_or(&scope).clone();
            if rng.bool() {
                case.add_run(&mut rng, scope);
            } else {
                case.add_template(&mut rng, scope);
            }
        }
        case
    }

    fn add(&mut self, rng: &mut Rng, name: String, note: Note) {
        if rng.u8(..30) == 0 {
            self.protected.push(name.clone());
        }
        self.catalog.databases.push(Database {
            kind: Kind::of(&name),
            name,
            is_mine: rng.u8(..15) > 0,
            has_clients: rng.u8(..15) == 0,
            is_invalid: rng.u8(..30) == 0,
            note,
            ..Database::default()
        });
    }

    fn hold_sometimes(&mut self, rng: &mut Rng, lock: &Lock) {
        if rng.u8(..6) == 0 {
            self.catalog.locks.push(GrantedLock {
                key: lock.key(),
                pid: 1,
                is_exclusive: false,
            });
        }
    }

    fn add_run(&mut self, rng: &mut Rng, scope: Scope) {
        let run = RunName {
            scope,
            id: Id::from_bits(rng.u64(..)),
            folder: FolderTag::new(if rng.bool() { "here" } else { "there" }, "db"),
            hour: NOW + 2 - rng.u32(..50),
        };
        let kept = (rng.u8(..3) > 0).then(|| Kept {
            worktree: rng.u8(..14).to_string(),
            at: rng.f64(),
        });
        self.add(
            rng,
            run.copy(),
            Note {
                kept,
                ..Note::default()
            },
        );
        for name in [run.worker_copy(1), format!("test_{}_gw0", run.copy())] {
            if rng.bool() {
                self.add(rng, name, Note::default());
            }
        }
        self.hold_sometimes(rng, &Lock::Run(&run));
        if rng.bool() {
            self.unseen.push(run.clone());
        }
        if !self.is_clean && run.scope == self.scope && rng.u8(..20) == 0 {
            self.ended = Some(run);
        }
    }

    fn add_template(&mut self, rng: &mut Rng, scope: Scope) {
        let recipe = format!("{scope:?} {}", rng.u8(..30));
        let fingerprint = TemplateFingerprint::new(&recipe, "dev");
        let template = self
            .catalog
            .unused_template_name(&scope, &fingerprint, || Id::from_bits(rng.u64(..)));
        let used = (rng.u8(..10) > 0).then(|| rng.f64());
        if rng.u8(..10) > 0 {
            self.add(
                rng,
                template.template(),
                Note {
                    used,
                    ..Note::default()
                },
            );
        }
        for index in 0..rng.usize(..3) {
            self.add(rng, template.spare(index), Note::default());
        }
        self.hold_sometimes(rng, &Lock::Template(&template));
    }

    fn dropped(&self) -> Vec<&Database> {
        let during_run = Occasion::Run {
            folder: &self.folder,
            hour: NOW,
            ended: self.ended.as_ref(),
            new_spares: 1,
        };
        let policy = Policy {
            scope: &self.scope,
            occasion: if self.is_clean {
                Occasion::Clean
            } else {
                during_run
            },
            protected: &self.protected,
            unseen: &self.unseen,
        };
        droppable(&self.catalog, &policy)
    }

    /// The same server when nothing is in use, everything is the role's own, and no run has ended just now.
    fn at_rest(mut self) -> Self {
        self.catalog.locks.clear();
        self.protected.clear();
        self.ended = None;
        for database in &mut self.catalog.databases {
            (database.is_mine, database.has_clients) = (true, false);
        }
        self
    }

    fn survivors(&self) -> Vec<&Database> {
        let dropped = self.dropped();
        let in_scope =
            |database: &&Database| database.kind.as_ref().map(Kind::scope) == Some(&self.scope);
        let stays = |database: &&Database| dropped.iter().all(|gone| gone.name != database.name);
        self.catalog
            .databases
            .iter()
            .filter(in_scope)
            .filter(stays)
            .collect()
    }

    fn kept(&self, run: &RunName) -> Option<Kept> {
        self.catalog
            .of_run(run)
            .find_map(|database| database.note.kept.clone())
    }
}

/// Checks a property of every dropped database, and that the cases drop enough for the check to mean something.
fn for_each_dropped(property: impl Fn(&Case, &Database) -> bool) {
    let mut count = 0;
    for seed in 0..CASES {
        let case = Case::random(seed);
        for database in case.dropped() {
            assert!(property(&case, database), "seed {seed}: {database:?}");
            count += 1;
        }
    }
    assert!(count > CASES);
}

#[test]
fn only_the_roles_own_databases_of_this_project_are_dropped() {
    for_each_dropped(|case, database| {
        let Some(scope) = database.kind.as_ref().map(Kind::scope) else {
            return false;
        };
        let is_projects = scope.project_prefix() == case.scope.project_prefix();
        database.is_mine
            && (*scope == case.scope || (case.is_clean && is_projects))
            && !case.protected.contains(&database.name)
    });
}

#[test]
fn nothing_that_another_call_or_a_person_is_using_is_dropped() {
    for_each_dropped(|case, database| match &database.kind {
        Some(Kind::OfRun(run)) if case.ended.as_ref() == Some(run) => true,
        Some(Kind::OfRun(run)) => {
            !case.catalog.is_held(&Lock::Run(run))
                && case.catalog.of_run(run).all(|member| !member.has_clients)
        }
        Some(Kind::Template(name)) => {
            !database.has_clients && !case.catalog.is_held(&Lock::Template(name))
        }
        _ => !database.has_clients,
    });
}

#[test]
fn a_copy_is_abandoned_only_if_this_folder_saw_its_run_end_or_it_is_a_day_old() {
    for_each_dropped(|case, database| match database.run() {
        Some(run) if case.ended.as_ref() != Some(run) && case.kept(run).is_none() => {
            case.unseen.contains(run)
                && (case.is_clean || run.folder == case.folder || run.hour + 24 < NOW)
        }
        _ => true,
    });
}

#[test]
fn a_kept_database_goes_only_for_a_later_failure_of_its_worktree_or_of_eight_others() {
    for_each_dropped(|case, database| {
        let run = database
            .run()
            .filter(|run| !case.is_clean && case.ended.as_ref() != Some(run));
        let Some(own) = run.and_then(|run| case.kept(run)) else {
            return true;
        };
        let runs = case.catalog.databases.iter().filter_map(Database::run);
        let kept = runs
            .filter(|run| run.scope == case.scope)
            .filter_map(|run| case.kept(run));
        let later: BTreeSet<String> = kept
            .filter(|kept| kept.at > own.at)
            .map(|kept| kept.worktree)
            .collect();
        later.contains(&own.worktree) || later.len() >= 8
    });
}

#[test]
fn a_server_at_rest_is_brought_within_the_bounds_and_keeps_the_latest_templates() {
    let mut full_cases = 0;
    for seed in 0..CASES {
        let case = Case {
            is_clean: false,
            ..Case::random(seed).at_rest()
        };
        let left = case.survivors();
        let count = |is_counted: fn(&Database) -> bool| {
            left.iter().filter(|database| is_counted(database)).count()
        };
        let templates = count(|database| matches!(database.kind, Some(Kind::Template(_))));
        let spares = count(|database| matches!(database.kind, Some(Kind::Spare(_))));
        let failed_runs = count(|database| database.note.kept.is_some());
        assert!(
            templates <= 8 && spares <= 7 && failed_runs <= 8,
            "seed {seed}"
        );
        full_cases += usize::from(templates == 8 && spares == 7 && failed_runs == 8);

        let staying: Vec<_> = left
            .iter()
            .filter_map(|database| database.as_usable_template())
            .collect();
        for (gone, gone_at) in case
            .dropped()
            .iter()
            .filter_map(|database| database.as_usable_template())
        {
            let later: Vec<_> = staying.iter().filter(|(_, at)| *at > gone_at).collect();
            let is_replaced = later
                .iter()
                .any(|(name, _)| name.fingerprint == gone.fingerprint);
            assert!(is_replaced || later.len() == 8, "seed {seed}");
        }
    }
    assert!(full_cases > 0);
}

#[test]
fn a_template_that_is_being_dropped_does_not_push_another_one_out() {
    let mut case = Case::random(0).at_rest();
    case.is_clean = false;
    let names = Vec::from_iter((0..=BOUND).map(|index| {
        TemplateName::new(
            case.scope.clone(),
            TemplateFingerprint::new(&index.to_string(), "dev"),
            Id::from_bits(0),
        )
    }));
    let template = |(index, name): (usize, &TemplateName)| Database {
        name: name.template(),
        kind: Kind::of(&name.template()),
        is_mine: true,
        note: Note {
            used: Some(index as f64),
            ..Note::default()
        },
        ..Database::default()
    };
    case.catalog.databases = names.iter().enumerate().map(template).collect();
    case.catalog.locks.push(GrantedLock {
        key: Lock::Template(&names[0]).key(),
        pid: 1,
        is_exclusive: true,
    });
    assert!(case.dropped().is_empty());
}

#[test]
fn clean_leaves_only_the_copies_of_runs_that_may_be_alive() {
    for seed in 0..CASES {
        let case = Case {
            is_clean: true,
            ..Case::random(seed).at_rest()
        };
        let may_be_alive = |run| !case.unseen.contains(run) && case.kept(run).is_none();
        for database in case.survivors() {
            assert!(
                database.run().is_some_and(may_be_alive),
                "seed {seed}: {database:?}"
            );
        }
    }
}
