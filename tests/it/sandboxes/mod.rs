//! Sandboxes and containers on Linux. Nearly all of these tests need root.

mod agents;
mod domains;
mod repository_lock;
mod surroundings;

const CONTAINER: &str = "exec unshare --pid --fork --mount-proc --kill-child";
