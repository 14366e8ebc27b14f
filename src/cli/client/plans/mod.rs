//! The commands that make, review and apply plans.

pub mod apply;
pub mod commands;
pub mod following;
pub mod overrides;
pub mod rollouts;
pub mod verification;
