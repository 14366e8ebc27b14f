//! The list of rollouts, and a rollout's page.

mod activity;
pub mod list;
mod review;
pub mod rollout;
mod stages;
