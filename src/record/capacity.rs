//! Amounts of memory and CPU, such as what a run needs, what is in use, or what the machine has.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub memory_bytes: u64,
    /// Thousandths of a core, so that sums are exact.
    pub millicpus: u64,
}

impl Capacity {
    pub const UNLIMITED: Self = Self {
        memory_bytes: u64::MAX,
        millicpus: u64::MAX,
    };

    pub fn plus(self, other: Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            millicpus: self.millicpus.saturating_add(other.millicpus),
        }
    }

    pub fn fits_in(self, budget: Self) -> bool {
        self.memory_bytes <= budget.memory_bytes && self.millicpus <= budget.millicpus
    }

    pub fn cpus(self) -> f64 {
        self.millicpus as f64 / 1000.0
    }
}
