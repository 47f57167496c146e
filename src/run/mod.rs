//! One call from start to finish. This is the only folder that combines the features.
//!
//! Start reading at `wrapper`, which takes a run or a hold through six numbered steps. `lease` does the same job for
//! `acquire` and `release`, and `turn` has the steps that the two share.

pub mod event;
pub mod lease;
pub mod options;
pub mod outer_run;
pub mod stop;
pub mod turn;
pub mod variables;
pub mod wrapper;
