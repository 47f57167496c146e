//! runlock's promises, put to the real binary. docs/guarantees.md says which test holds which.

mod support;

mod arguments;
mod capacity;
mod chaos;
mod docs;
mod doctor;
mod endings;
mod examples;
mod exclusion;
mod formats;
mod group_signals;
mod guards;
mod hold;
mod hook;
mod inputs;
mod invisibility;
mod layers;
mod leases;
mod library;
mod lifetime;
mod lock_file;
mod measuring;
mod needs;
mod nesting;
mod node;
mod postgres;
mod priority;
mod projects;
mod promises;
mod queue;
mod ready;
mod recipes;
mod records;
#[cfg(not(darwin_shim))]
mod release;
mod reports;
#[cfg(all(target_os = "linux", not(darwin_shim)))]
mod resource_pressure;
mod server;
mod settings;
mod sharing;
mod side_by_side;
mod stats;
mod status;
mod terminal;
mod troubleshooting;
mod trust;

#[cfg(darwin_shim)]
mod darwin;
#[cfg(all(
    target_os = "linux",
    target_arch = "x86_64",
    target_env = "gnu",
    not(darwin_shim)
))]
mod faults;
#[cfg(all(target_os = "linux", not(darwin_shim)))]
mod sandboxes;
