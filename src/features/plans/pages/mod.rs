//! A plan's page, and a workspace's list of plans.

pub mod list;
pub mod plan;
pub mod request;
pub mod review;
pub mod shared;
