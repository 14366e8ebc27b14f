//! Fetches commits with the `git` command, verifies webhook deliveries, and reports back to the forges.

mod checkout;
mod command;
mod delivery;
mod error;
mod footprint;
mod forge_api;
mod history;
mod mirror;
mod module_ref;
mod remote;
mod snapshot;
#[cfg(test)]
mod tests;
mod version;

pub use delivery::{Delivery, verify_delivery};
pub use error::Error;
pub use footprint::Footprint;
pub use forge_api::{ForgeApi, Status, StatusState};
pub use history::History;
pub use mirror::{Commit, Mirror, Revision, check_readable};
pub use remote::{Forge, Remote, validate_branch};
pub use snapshot::Snapshot;
pub use version::check_version;
