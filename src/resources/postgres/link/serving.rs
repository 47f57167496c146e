//! The life of the link process: it carries out orders, and keeps its session open between them.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::Duration;

use serde::Serialize;

use super::{Assignment, Order, ROLE, Reply};
use crate::resources::postgres::Trouble;
use crate::resources::postgres::catalog::{BOUND, Catalog, Note};
use crate::resources::postgres::locks::Lock;
use crate::resources::postgres::names::{RunName, TemplateName, hour_of};
use crate::resources::postgres::retention::{Occasion, Policy, droppable};
use crate::resources::postgres::server::background::{Background, Task};
use crate::resources::postgres::server::session::Session;
use crate::sys::channel::{Receiver, Sender};
use crate::sys::fork::Environment;
use crate::sys::{Process, channel, clock, descriptors, fork, poll};

/// How often the link looks for other builds during its own, and tries to reconnect after it has lost its session.
const QUICK_TICK: Duration = Duration::from_millis(50);
const SLOW_TICK: Duration = Duration::from_secs(1);
const ATTEMPTS_WHEN_CROWDED: usize = 10;

pub type Result<T> = std::result::Result<T, Trouble>;

/// The state of the link.
pub struct Serving {
    pub assignment: Assignment,
    pub session: Session,
    pub background: Background,
    is_connected: bool,
    /// Whether this link holds the run's lock. In the later rounds of a watcher, the first round's link does.
    pub holds_run: bool,
    /// The latest catalog. Once the command has started, it is the baseline for what the command did.
    pub catalog: Catalog,
    pub template: Option<TemplateName>,
    pub build: Option<Build>,
    has_made_copy: bool,
    pub is_kept: bool,
}

/// A build that is under way. The session holds the locks `Build` and `AnyBuild` for it.
pub struct Build {
    pub template: TemplateName,
    /// A transaction that precedes everything that `setup` does.
    pub transaction: String,
    pub has_seen_other_build: bool,
}

/// If this process was started as a link, serves as one and exits.
pub fn serve_if_link(words: &[OsString]) {
    if !fork::was_started_anew(ROLE, words) {
        return;
    }
    fork::take_keepers_name();
    if fork::step_aside(Environment::Needed).is_ok()
        && let Ok((orders, replies)) = channel::of_standard_streams()
    {
        descriptors::detach_from_caller();
        serve(orders, &replies);
    }
    fork::exit_now(0)
}

fn serve(mut orders: Receiver<Order>, replies: &Sender<Reply>) {
    let Some(Order::Connect(assignment)) = orders.receive() else {
        return;
    };
    let connected = Serving::connect(*assignment);
    replies.send(&reply(connected.as_ref().map(drop).map_err(Trouble::clone)));
    let Ok(mut serving) = connected else {
        return;
    };
    loop {
        while !orders.has_news() {
            serving.idle(Some(&orders));
        }
        serving.reconnect_if_lost();
        let reply = match orders.receive() {
            // runlock was killed, but the suite may still be running. A later run drops the databases.
            None | Some(Order::Connect(_)) => return,
            Some(Order::FindTemplate {
                recipe,
                is_fresh,
                must_build_alone,
            }) => reply(serving.find_template(&recipe, is_fresh, must_build_alone)),
            Some(Order::DiscardBuild) => reply(serving.discard_build()),
            Some(Order::FinishBuild { has_setup }) => reply(serving.finish_build(has_setup)),
            Some(Order::MakeCopy { per_worker }) => reply(serving.make_copy(per_worker)),
            Some(Order::Start { unseen }) => reply(serving.start(&unseen)),
            Some(Order::Judge { has_failed }) => reply(serving.judge(has_failed)),
            Some(Order::Finish) => break,
        };
        replies.send(&reply);
    }
    match serving.watcher_to_outlast() {
        Some(watcher) => {
            replies.send(&reply(Ok(())));
            while !watcher.has_ended() {
                serving.idle(None);
            }
            serving.reconnect_if_lost();
            let _ = serving.finish();
        }
        None => {
            replies.send(&reply(serving.finish()));
        }
    }
}

fn reply(result: Result<impl Serialize>) -> Reply {
    result.map(|value| serde_json::to_value(value).expect("replies hold only text and numbers"))
}

impl Serving {
    fn connect(assignment: Assignment) -> Result<Self> {
        let mut background = Background::new(&assignment.url, &assignment.run.scope);
        background.connect_ahead();
        let mut opened = Session::open(&assignment.url);
        // The session for the background may have taken the last connection, and the server needs a moment to free it.
        for _ in 0..ATTEMPTS_WHEN_CROWDED {
            if !matches!(opened, Err(Trouble::Crowded(_))) {
                break;
            }
            background.disconnect_idle();
            poll::pause(QUICK_TICK);
            opened = Session::open(&assignment.url);
        }
        let session = opened?;
        Ok(Self {
            holds_run: session.try_lock(&Lock::Run(&assignment.run))?,
            assignment,
            session,
            background,
            is_connected: true,
            catalog: Catalog::default(),
            template: None,
            build: None,
            has_made_copy: false,
            is_kept: false,
        })
    }

    pub fn read_catalog(&self) -> Result<Catalog> {
        let Assignment { run, protected, .. } = &self.assignment;
        Ok(self.session.catalog(&run.scope, protected)?)
    }

    /// Waits for a moment, or until there is an order.
    fn idle(&mut self, orders: Option<&Receiver<Order>>) {
        let mut alarms = Vec::from_iter(orders.map(AsFd::as_fd));
        alarms.extend(self.is_connected.then(|| self.session.alarm()));
        let is_busy = self.build.is_some() || !self.is_connected;
        poll::readable(&alarms, if is_busy { QUICK_TICK } else { SLOW_TICK });
        self.reconnect_if_lost();
        self.look_for_other_builds();
    }

    /// Opens a new session if the server has ended the old one, and takes the locks again that protect the run.
    fn reconnect_if_lost(&mut self) {
        if self.is_connected && poll::readable(&[self.session.alarm()], Duration::ZERO)[0] {
            self.is_connected = self.session.rows("SELECT").is_ok();
        }
        if !self.is_connected
            && let Ok(session) = Session::open(&self.assignment.url)
        {
            let has_run_lock = !self.holds_run
                || session
                    .try_lock(&Lock::Run(&self.assignment.run))
                    .unwrap_or(false);
            self.is_connected = has_run_lock
                && self
                    .template
                    .iter()
                    .all(|name| session.use_template(name).is_ok());
            self.session = session;
        }
    }

    fn make_copy(&mut self, per_worker: Option<bool>) -> Result<Vec<RunName>> {
        let copy = self.assignment.run.copy();
        let template = self
            .template
            .as_ref()
            .expect("the template is found or built first");
        // The copy exists already in the later rounds of a watcher.
        if self.assignment.watcher.is_none() || self.catalog.get(&copy).is_none() {
            let note = Note {
                template: Some(template.template()),
                per_worker,
                ..Note::default()
            };
            self.session
                .make_copy(template, &copy, &note, &self.catalog)?;
            self.has_made_copy = true;
        }
        Ok(self.catalog.runs_without_session())
    }

    /// Starts a spare for the next run, and drops what earlier runs have left.
    fn start(&mut self, unseen: &[RunName]) -> Result<()> {
        self.catalog = self.read_catalog()?;
        let drops = self.replenish(self.has_made_copy.into(), unseen, false);
        self.background.drop_all(&drops);
        Ok(())
    }

    /// Starts up to `wanted` spares, as the bound allows. Returns the drops that are due according to the latest catalog.
    pub fn replenish(
        &mut self,
        wanted: usize,
        unseen: &[RunName],
        is_own_run_over: bool,
    ) -> Vec<Task> {
        let (catalog, run) = (&self.catalog, &self.assignment.run);
        let mut new_spares = 0;
        if let Some(template) = self
            .template
            .as_ref()
            .filter(|name| catalog.template(&name.fingerprint) == Some(name))
        {
            new_spares = wanted.min(BOUND - catalog.spare_count(template));
            self.background.make_spares(template, new_spares);
        }
        let policy = Policy {
            scope: &run.scope,
            occasion: Occasion::Run {
                folder: &run.folder,
                hour: hour_of(clock::unix_time()),
                ended: is_own_run_over.then_some(run),
                new_spares,
            },
            protected: &self.assignment.protected,
            unseen,
        };
        let chosen = droppable(catalog, &policy).into_iter();
        chosen
            .map(|database| Task::dropping(database, Some(run)))
            .collect()
    }

    /// The watcher whose databases this link must keep after its own round has ended.
    fn watcher_to_outlast(&self) -> Option<Process> {
        let has_copy =
            self.has_made_copy || self.catalog.get(&self.assignment.run.copy()).is_some();
        self.assignment
            .watcher
            .filter(|_| self.holds_run && has_copy)
    }
}
