//! Work that no run waits for: making spares and dropping databases.
//!
//! The server finishes a statement after its client has gone. So each session here sends its last statement and
//! disconnects, and no process has to stay behind. Failures are ignored, because a later run does whatever is still due.

use std::sync::mpsc;
use std::thread::JoinHandle;

use tokio_postgres::error::SqlState;

use super::copies::create_copy;
use super::dropping::drop_statement;
use super::literal;
use super::session::{Result, Session};
use crate::resources::postgres::catalog::{BOUND, Database};
use crate::resources::postgres::developer::url::DatabaseUrl;
use crate::resources::postgres::locks::Lock;
use crate::resources::postgres::names::{Kind, RunName, Scope, TemplateName};

/// Drops are shared among at most this many sessions, so that runlock does not use up the server's connections.
const MAX_DROPPING_SESSIONS: usize = 8;

#[derive(Clone)]
pub enum Task {
    MakeSpare(TemplateName),
    /// Drops a database of the calling run to which something is still connected.
    DropOwn(String),
    /// Drops a template, unless a run has begun to use it in the meantime.
    DropTemplate(TemplateName),
    /// Drops any other database. The server refuses if somebody has connected to it in the meantime.
    Drop(String),
}

impl Task {
    /// The task that drops a database which `retention` has chosen. `own` is the calling run.
    pub fn dropping(database: &Database, own: Option<&RunName>) -> Self {
        match &database.kind {
            Some(Kind::Template(name)) => Self::DropTemplate(name.clone()),
            Some(Kind::OfRun(run)) if Some(run) == own && database.has_clients => {
                Self::DropOwn(database.name.clone())
            }
            _ => Self::Drop(database.name.clone()),
        }
    }

    /// Prepares the task, for example by taking its lock, and returns its statement. The result is `None` if it must be skipped.
    fn statement(&self, session: &Session) -> Result<Option<String>> {
        Ok(match self {
            Self::MakeSpare(template) => {
                reserve_spare(template, session)?.map(|spare| create_copy(template, &spare))
            }
            Self::DropOwn(name) => {
                session.vacate(name)?;
                Some(drop_statement(name))
            }
            Self::DropTemplate(name) => session
                .try_lock(&Lock::Template(name))?
                .then(|| drop_statement(&name.template())),
            Self::Drop(name) => Some(drop_statement(name)),
        })
    }
}

impl Session {
    /// Does a task and waits for it. Returns false if the database turned out to be in use.
    pub fn try_task(&self, task: &Task) -> Result<bool> {
        let Some(statement) = task.statement(self)? else {
            return Ok(false);
        };
        let done = self.execute(&statement);
        // A run that has just chosen this template must not have to wait for this session's other tasks.
        if let Task::DropTemplate(name) = task {
            self.unlock(&Lock::Template(name))?;
        }
        match done {
            Err(failure) if failure.is(&SqlState::OBJECT_IN_USE) => Ok(false),
            done => done.map(|()| true),
        }
    }
}

/// Finds a name for a new spare that no other call is making.
fn reserve_spare(template: &TemplateName, session: &Session) -> Result<Option<String>> {
    for spare in (0..BOUND).map(|index| template.spare(index)) {
        let is_reserved = session.is_true(&format!(
            "SELECT CASE WHEN NOT EXISTS (SELECT FROM pg_database WHERE datname = {}) THEN pg_try_advisory_lock({}) END",
            literal(&spare),
            Lock::MakingSpare(&spare)
        ))?;
        if is_reserved {
            return Ok(Some(spare));
        }
    }
    Ok(None)
}

/// Does the tasks in order, and leaves the last one running.
fn work_off(session: Session, scope: &Scope, tasks: &[Task]) -> Result<()> {
    let Some((last, earlier)) = tasks.split_last() else {
        session.close();
        return Ok(());
    };
    for task in earlier {
        let _ = session.try_task(task);
    }
    let Some(statement) = last.statement(&session)? else {
        session.close();
        return Ok(());
    };
    let announce = format!(
        "SELECT pg_advisory_lock_shared({})",
        Lock::Background(&scope.project_prefix())
    );
    session.leave_running(&announce, &statement)
}

/// A thread with a session of its own. It connects at once, and then waits for one list of tasks.
struct Lane {
    tasks: mpsc::Sender<Vec<Task>>,
    /// The thread returns its tasks if it could not connect.
    thread: JoinHandle<Vec<Task>>,
}

pub struct Background {
    url: DatabaseUrl,
    scope: Scope,
    idle: Vec<Lane>,
    busy: Vec<JoinHandle<Vec<Task>>>,
}

impl Background {
    pub fn new(url: &DatabaseUrl, scope: &Scope) -> Self {
        Self {
            url: url.clone(),
            scope: scope.clone(),
            idle: Vec::new(),
            busy: Vec::new(),
        }
    }

    /// Opens a session now, so that a later task does not have to wait for the login.
    pub fn connect_ahead(&mut self) {
        let (url, scope) = (self.url.clone(), self.scope.clone());
        let (sender, receiver) = mpsc::channel::<Vec<Task>>();
        let work = move || {
            let session = Session::open(&url);
            let tasks = receiver.recv().unwrap_or_default();
            let Ok(session) = session else {
                return tasks;
            };
            let _ = work_off(session, &scope, &tasks);
            Vec::new()
        };
        if let Ok(thread) = std::thread::Builder::new().spawn(work) {
            self.idle.push(Lane {
                tasks: sender,
                thread,
            });
        }
    }

    /// Closes the sessions that were opened ahead.
    pub fn disconnect_idle(&mut self) {
        for Lane { tasks, thread } in self.idle.drain(..) {
            drop(tasks);
            let _ = thread.join();
        }
    }

    fn start(&mut self, tasks: Vec<Task>) {
        if self.idle.is_empty() {
            self.connect_ahead();
        }
        if let Some(lane) = self.idle.pop() {
            let _ = lane.tasks.send(tasks);
            self.busy.push(lane.thread);
        }
    }

    pub fn make_spares(&mut self, template: &TemplateName, count: usize) {
        for _ in 0..count {
            self.start(vec![Task::MakeSpare(template.clone())]);
        }
    }

    pub fn drop_all(&mut self, tasks: &[Task]) {
        for share in tasks.chunks(tasks.len().div_ceil(MAX_DROPPING_SESSIONS).max(1)) {
            self.start(share.to_vec());
        }
    }

    /// Returns once the server has been sent every task. `session` does `own_tasks`, and any drops for which the server
    /// had no connection left.
    pub fn finish(mut self, session: Session, own_tasks: Vec<Task>) {
        self.disconnect_idle();
        let threads = self.busy.into_iter();
        let mut tasks: Vec<Task> = threads
            .flat_map(|thread| thread.join().unwrap_or_default())
            .collect();
        tasks.retain(|task| !matches!(task, Task::MakeSpare(_)));
        tasks.extend(own_tasks);
        let _ = work_off(session, &self.scope, &tasks);
    }
}
