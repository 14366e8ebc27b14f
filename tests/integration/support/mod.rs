//! What the tests stand on: real servers, the kvplan binary, a client for its API, and a proxy that injects faults.

mod api;
mod server;
mod servers;

pub use api::{Api, Reply};
pub use server::{ADMIN_TOKEN, Server};
pub use servers::*;
