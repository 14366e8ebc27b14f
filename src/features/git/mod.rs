//! Configurations that come from git: syncing, previews of pull requests, and reports to the forge.

pub mod checks;
pub mod preview;
pub mod replan;
pub mod report;
pub mod sync;
