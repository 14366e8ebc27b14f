//! The overview, and a workspace's own pages.

pub mod create;
pub mod frame;
pub mod guard;
pub mod overview;
pub mod settings;
pub mod source;
