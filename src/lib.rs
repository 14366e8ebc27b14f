//! kvplan gives Consul KV a plan and an apply. `docs/code-map.md` says what each module is for.
//!
//! The product is the `kvplan` binary and its HTTP API. This library exists for the binary, and promises nothing else.

mod api;
mod cli;
mod config;
mod consul;
mod dashboard;
mod domain;
mod git;
mod hcl;
mod model;
mod oidc;
mod outbound;
mod planner;
mod policy;
mod secrets;
mod service;
mod sharing;
mod store;

// The unit tests use only some of what the integration tests do.
#[cfg(test)]
#[allow(dead_code, unused_imports)]
#[path = "../tests/integration/support/servers/mod.rs"]
mod test_servers;

pub use cli::run;
