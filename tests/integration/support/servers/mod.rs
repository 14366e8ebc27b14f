//! Throwaway servers on loopback. The crate's unit tests include this folder too.

mod consul;
mod gitea;
mod link;
mod postgres;
mod process;
mod proxy;
mod repository;
mod stand_in;

pub use consul::{Consul, ConsulCluster, Stored};
pub use gitea::Gitea;
pub use link::Link;
pub use postgres::{PgBouncer, Postgres};
pub use process::{Port, Process, eventually, http_client, program};
pub use proxy::{Action, Fault, Gate, Proxy, Seen};
pub use repository::Repository;
pub use stand_in::StandIn;
