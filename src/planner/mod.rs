//! From a declaration, a state and what is live, to a complete plan. Nothing here does I/O or knows the time.

mod batches;
mod blueprint;
mod declared;
mod diff;
pub mod difference;
mod drift;
pub mod erasure;
mod findings;
pub mod overrides;
mod ownership;
pub mod parcel;
mod preflight;
pub mod preview;
mod repair;
mod revert;
mod settle;
#[cfg(test)]
mod tests;
pub mod text;

pub use batches::{Batches, MARKER_BYTES, batches};
pub use blueprint::Blueprint;
pub use declared::check_declared;
pub use diff::{plan, prepare};
pub use drift::drift;
pub use findings::Findings;
pub use ownership::{Neighbour, check_allowed, check_neighbours, not_allowed};
pub use preflight::{preflight, written_by_content};
pub use repair::{Repairing, repair};
pub use revert::{Combined, Undone, revert};
pub use settle::state_after_failure;

use crate::model::{Limits, Live, Rules, State};

/// All that a plan is made from, besides what it is asked to reach.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub state: &'a State,
    pub live: &'a Live,
    pub rules: &'a Rules,
    pub limits: &'a Limits,
    /// The request allows it to take over prefixes that are in use.
    pub adopt: bool,
}
