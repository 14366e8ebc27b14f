//! Throwaway servers on loopback. The crate's unit tests include this folder too.

mod consul;
mod gitea;
mod link;
mod nomad;
mod postgres;
mod process;
mod proxy;
mod repository;
mod stand_in;
mod traefik;

pub use consul::{Consul, ConsulCluster, Stored};
pub use gitea::Gitea;
pub use link::Link;
pub use nomad::Nomad;
pub use postgres::{PgBouncer, Postgres};
pub use process::{Port, Process, eventually, http_client, program};
pub use proxy::{Action, Fault, Gate, Proxy, Seen};
pub use repository::Repository;
pub use stand_in::StandIn;
pub use traefik::Traefik;
