//! Sandboxes and containers on Linux. `default_folder` and `repository_lock` need only `unshare -r`. Nearly all
//! of the other tests need root.

mod agents;
mod default_folder;
mod domains;
mod repository_lock;
mod surroundings;

const CONTAINER: &str = "exec unshare --pid --fork --mount-proc --kill-child";
