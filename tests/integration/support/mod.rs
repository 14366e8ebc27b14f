//! What the tests stand on: real servers, the kvplan binary, a client for its API, and a proxy that injects faults.

mod api;
mod people;
mod receiver;
mod rig;
mod server;
mod servers;

pub use api::{Api, Reply};
pub use people::Visitor;
pub use receiver::Receiver;
pub use rig::{APP, BATCH, Rig, codes, create_app, numbered, owning};
pub use server::{ADMIN_TOKEN, Server};
pub use servers::*;

#[track_caller]
pub fn assert_holds(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}
