//! Taking samples of a run, and stopping one that is idle while another call waits.

use std::time::Instant;

use super::Supervisor;
use crate::run::outcome::StopReason;

impl Supervisor<'_, '_> {
    pub(super) fn measure(&mut self) {
        let Some(meter) = &self.meter else { return };
        if !meter.time_to_next_sample().is_zero() {
            return;
        }
        let was_idle = meter.idle_since();
        self.sample();
        let Some(meter) = &mut self.meter else { return };
        // A run is not idle while it waits for a call of its own that is in the queue.
        if meter.idle_since().is_some() && self.tenure.has_waiting_call() {
            meter.count_as_busy();
        }
        if meter.idle_since() != was_idle {
            self.tenure.show_idle(meter.idle_since());
        }
        let is_over_limit = self
            .run
            .options
            .idle_limit
            .is_some_and(|limit| meter.idle_for() >= limit);
        // If the queue cannot be read, nobody is known to wait, and the next sample asks again.
        if is_over_limit && self.tenure.must_give_way().unwrap_or(false) {
            self.stop(StopReason::Idle);
        }
    }

    pub(super) fn sample(&mut self) {
        let began = Instant::now();
        let members = self.membership.sample().ok();
        if let Some(meter) = &mut self.meter {
            meter.sample(members.as_deref(), began.elapsed());
        }
    }
}
