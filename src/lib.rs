//! kvplan gives Consul KV a plan and an apply. `docs/code-map.md` says what each module is for.
//!
//! The product is the `kvplan` binary and its HTTP API. This library exists for the binary, and promises nothing else.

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

pub use cli::run;
