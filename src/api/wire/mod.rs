//! The JSON of requests and answers. The command line reads the same types that the server writes.
//!
//! Scripts rely on these fields: add to them, and rename none.

mod admin;
mod blocker;
mod common;
mod config;
mod identity;
mod plan;
mod policy;
mod rollout;
mod sets;
mod setup;
mod state;
mod verification;
mod workspace;

pub use admin::*;
pub use blocker::*;
pub use common::*;
pub use config::*;
pub use identity::*;
pub use plan::*;
pub use policy::*;
pub use rollout::*;
pub use sets::*;
pub use setup::*;
pub use state::*;
pub use verification::*;
pub use workspace::*;
