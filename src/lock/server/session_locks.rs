//! Takes and releases a session's advisory locks. They are taken all or none, and are never waited for in the
//! server's own lock queue. A waiter there would hold a snapshot for a long time, and would be granted the lock even
//! while it is suspended.

use std::time::{Duration, Instant};

use super::numbers;
use super::numbers::{FIRST_AWAITED, Role, Subject};
use super::question::Question;
use crate::lock::admission::contender::Place;
use crate::pg::connection::Connection;
use crate::record::{Limit, Slot};

/// The longest that one statement waits. A statement holds a snapshot, which blocks the holder's `CREATE INDEX
/// CONCURRENTLY`.
const LONGEST_WAIT: Duration = Duration::from_millis(900);

type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Copy, PartialEq)]
struct AdvisoryLock {
    number: i64,
    is_shared: bool,
}

impl AdvisoryLock {
    fn call(self, function: &str) -> String {
        format!(
            "{function}{}('{}'::int8)",
            if self.is_shared { "_shared" } else { "" },
            self.number
        )
    }
}

fn shared(subject: Subject, role: Role) -> AdvisoryLock {
    AdvisoryLock {
        number: numbers::number(subject, role),
        is_shared: true,
    }
}

fn exclusive(subject: Subject, role: Role) -> AdvisoryLock {
    AdvisoryLock {
        is_shared: false,
        ..shared(subject, role)
    }
}

pub struct SessionLocks {
    pub connection: Connection,
    place: Option<Place>,
    /// The locks that show others what this call waits for.
    announced: Vec<AdvisoryLock>,
    keys: Vec<Subject>,
}

impl SessionLocks {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            place: None,
            announced: Vec::new(),
            keys: Vec::new(),
        }
    }

    pub fn place(&self) -> Option<Place> {
        self.place
    }

    /// Calls `function` for each lock in one statement, and returns those for which it gave true.
    fn call(&self, function: &str, locks: &[AdvisoryLock]) -> Result<Vec<AdvisoryLock>> {
        if locks.is_empty() {
            return Ok(Vec::new());
        }
        let calls: Vec<String> = locks.iter().map(|lock| lock.call(function)).collect();
        let [results] = self
            .connection
            .row(&format!("SELECT ARRAY[{}]", calls.join(", ")))?;
        let results = results.trim_matches(['{', '}']).split(',');
        Ok(locks
            .iter()
            .zip(results)
            .filter(|(_, result)| *result == "t")
            .map(|(lock, _)| *lock)
            .collect())
    }

    /// Takes every key and leaves the queue, or else takes nothing. Returns whether it took the keys.
    pub fn try_take(&mut self, keys: &[Subject], limit: Limit, slot: Option<Slot>) -> Result<bool> {
        let gate = if limit == Limit::Exclusive {
            exclusive
        } else {
            shared
        };
        let mut wanted: Vec<AdvisoryLock> = keys.iter().map(|&key| gate(key, Role::Gate)).collect();
        if let (Limit::Slots(_), Some(slot)) = (limit, slot) {
            wanted.extend(keys.iter().map(|&key| exclusive(key, Role::Slot(slot))));
        }
        let taken = self.call("pg_try_advisory_lock", &wanted)?;
        if taken != wanted {
            self.call("pg_advisory_unlock", &taken)?;
            return Ok(false);
        }
        if self.place.take().is_some() {
            self.connection
                .set_where_known(&[("idle_session_timeout", 0)])?;
            let announced = std::mem::take(&mut self.announced);
            self.call("pg_advisory_unlock", &announced)?;
        }
        self.keys = keys.to_vec();
        Ok(true)
    }

    /// Shows other machines this call's place, what it waits for, and which runs it holds up. Returns whether
    /// anything new was announced.
    pub fn announce(
        &mut self,
        keys: &[Subject],
        question: &Question,
        wanted_place: Place,
    ) -> Result<bool> {
        let is_first = self.place.is_none();
        let place = match self.place {
            Some(place) => place,
            None => self.join_queue(wanted_place)?,
        };
        let inside = question
            .holds_up
            .iter()
            .map(|&run| shared(numbers::of_run(run), Role::Inside));
        let awaited = keys
            .iter()
            .map(|&key| shared(key, Role::Awaited(question.terms.limit)));
        let ticket = exclusive(numbers::of_place(place), Role::Place);
        let wanted: Vec<AdvisoryLock> = inside.chain(awaited).chain([ticket]).collect();
        let not_in = |all: &[AdvisoryLock], others: &[AdvisoryLock]| -> Vec<AdvisoryLock> {
            all.iter()
                .filter(|&lock| *lock != ticket && !others.contains(lock))
                .copied()
                .collect()
        };
        let new = not_in(&wanted, &self.announced);
        let stale = not_in(&self.announced, &wanted);
        self.call("pg_try_advisory_lock", &new)?;
        self.call("pg_advisory_unlock", &stale)?;
        self.announced = wanted;
        Ok(is_first || !new.is_empty())
    }

    /// Takes the first free place from `place` on.
    fn join_queue(&mut self, mut place: Place) -> Result<Place> {
        // With this timeout, the server removes the call from the queue even if the link itself is frozen.
        self.connection
            .set_where_known(&[("idle_session_timeout", 5000)])?;
        // Without this, a waiter that is killed stays in the queue for up to a second. Some servers refuse it.
        let _ = self
            .connection
            .set_where_known(&[("client_connection_check_interval", 250)]);
        loop {
            let lock = exclusive(numbers::of_place(place), Role::Place);
            if self.call("pg_try_advisory_lock", &[lock])? == [lock] {
                self.place = Some(place);
                return Ok(place);
            }
            place += 1;
        }
    }

    /// Waits until another session releases the lock `number`, for at most `LONGEST_WAIT`. Returns whether the lock
    /// was released.
    pub fn wait_a_moment_for(&self, number: i64) -> Result<bool> {
        let began = Instant::now();
        // The `DO` block catches the timeout error, which would otherwise fill the server's log.
        self.connection.rows(&format!(
            "DO $$ BEGIN SET LOCAL lock_timeout = {}; PERFORM pg_advisory_xact_lock_shared('{number}'::int8); \
             EXCEPTION WHEN lock_not_available THEN NULL; END $$",
            LONGEST_WAIT.as_millis()
        ))?;
        Ok(began.elapsed() < LONGEST_WAIT)
    }

    /// Proves that this is still the same session, and returns whether anybody waits for its keys.
    pub fn heartbeat(&self) -> Result<bool> {
        let keys: Vec<String> = self.keys.iter().map(ToString::to_string).collect();
        let [backend, is_awaited] = self.connection.row(&format!(
            "SELECT pg_backend_pid(), EXISTS (SELECT FROM pg_locks JOIN pg_database ON database = oid
                WHERE locktype = 'advisory' AND datname = current_database() AND objid::int8 & 65535 >= {FIRST_AWAITED}
                    AND (classid::int8 << 32 | objid::int8) & ~65535::int8 = ANY ('{{{}}}'::int8[]))",
            keys.join(",")
        ))?;
        if backend == self.connection.backend {
            Ok(is_awaited == "t")
        } else {
            Err(
                "the connection now reaches a different session from the one that took the locks"
                    .into(),
            )
        }
    }

    pub fn release(&self) -> Result<()> {
        self.connection.rows("SELECT pg_advisory_unlock_all()")?;
        self.connection.say_goodbye();
        Ok(())
    }
}
