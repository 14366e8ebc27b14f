//! kvplan gives Consul KV a plan and an apply. `docs/code-map.md` says what each module is for.
//!
//! There is no library beside this binary. A library keeps every trait's methods, used or not, and so builds more slowly.

mod app;
mod cli;
mod clients;
mod config;
mod domain;
mod edit;
mod features;
mod hcl;
mod http;
mod jobs;
mod model;
mod planner;
mod policy;
mod readers;
mod registry;
mod sharing;
mod store;
mod ui;

// The unit tests use only some of what the integration tests do.
#[cfg(test)]
#[allow(dead_code, unused_imports)]
#[path = "../tests/integration/support/servers/mod.rs"]
mod test_servers;

// A plan makes and frees several small values for each key, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
