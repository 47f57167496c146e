//! One lock across machines. A machine is a lock folder of its own; the server is a real PostgreSQL.

mod connecting;
mod deployments;
mod exclusion;
mod loss;

use crate::support::postgres::Postgres;
use crate::support::*;

struct Site {
    s: Sandbox,
    server: Postgres,
}

impl Site {
    fn new() -> Option<Self> {
        (!lacks("PostgreSQL's initdb", Postgres::programs().is_some())).then(|| Self {
            s: Sandbox::new(),
            server: Postgres::new(&[], ""),
        })
    }

    fn on(&self, machine: &str, more: &str) -> String {
        let name = if more.contains("--name") {
            ""
        } else {
            "--name db"
        };
        format!(
            "--server {} --dir machine-{machine} {name} {more}",
            self.server.url()
        )
    }

    #[track_caller]
    fn await_queue(&self, length: usize) {
        // A waiter counts once it has its place, and has also said which locks it waits for.
        let waiters = "SELECT count(*) FROM pg_locks
            WHERE locktype = 'advisory' AND objid::int8 & 65535 = 4 AND mode = 'ExclusiveLock'
            AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid::int8 & 65535 >= 8192)";
        wait_until("the server's queue", || {
            self.server.sql(waiters) == length.to_string()
        });
    }
}
