//! When a lease ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys;
use crate::sys::{Domain, clock};

/// The end of a lease, on two clocks. The boot clock is used whenever the boot is the same, because it counts time
/// spent in sleep and never steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct Expiry {
    boot: String,
    boot_clock_s: f64,
    unix_time: f64,
}

/// What has become of a lease since it was granted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseState {
    Until(Expiry),
    Released,
}

impl Expiry {
    pub fn after(ttl: Duration, here: &Domain) -> sys::Result<Self> {
        Ok(Self {
            boot: here.boot.clone(),
            boot_clock_s: (clock::since_boot()? + ttl).as_secs_f64(),
            unix_time: ((clock::unix_time() + ttl.as_secs_f64()) * 1000.0).round() / 1000.0,
        })
    }

    pub fn unix_time(&self) -> f64 {
        self.unix_time
    }

    /// Returns the time until the lease lapses, which is negative once it has lapsed.
    pub fn seconds_left(&self, here: &Domain) -> sys::Result<f64> {
        let is_same_boot = self.boot == here.boot && !here.boot.is_empty();
        if is_same_boot {
            Ok(self.boot_clock_s - clock::since_boot()?.as_secs_f64())
        } else {
            Ok(self.unix_time - clock::unix_time())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_wall_clock_moves_no_expiry_of_this_boot() {
        let here = Domain::current().unwrap();
        let stepped = Expiry {
            unix_time: 0.0,
            ..Expiry::after(Duration::from_secs(1000), &here).unwrap()
        };
        assert!(stepped.seconds_left(&here).unwrap() > 0.0);
        let elsewhere = Domain {
            boot: "another".into(),
            ..here
        };
        assert!(stepped.seconds_left(&elsewhere).unwrap() < 0.0);
    }
}
