//! Thin clients of other services. None of them knows of a workspace or the database.

pub mod consul;
pub mod git;
pub mod nomad;
pub mod oidc;
pub mod outbound;
pub mod prometheus;
pub mod secrets;
pub mod traefik;
