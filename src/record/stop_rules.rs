//! The rules for ending a run. They are stored in its record, because a caller that finds the run killed has to end
//! its leftovers in the same way.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What becomes of the processes that outlive the command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leftovers {
    #[default]
    Stop,
    Keep,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopRules {
    grace_ms: u64,
    pub leftovers: Leftovers,
}

impl StopRules {
    pub fn new(grace: Duration, leftovers: Leftovers) -> Self {
        Self {
            grace_ms: grace.as_millis() as u64,
            leftovers,
        }
    }

    /// The time from a stop's first signal to its SIGKILL.
    pub fn grace(self) -> Duration {
        Duration::from_millis(self.grace_ms)
    }

    /// How long leftovers get to exit by themselves before they are signalled. For example, `tee` needs a moment to
    /// finish writing.
    pub fn silent_moment(self) -> Duration {
        self.grace().min(Duration::from_secs(2))
    }
}

impl Default for StopRules {
    fn default() -> Self {
        Self::new(Duration::from_secs(10), Leftovers::default())
    }
}
