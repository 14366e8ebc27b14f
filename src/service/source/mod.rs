//! Configurations that come from git: repositories, syncing, previews of pull requests, and reports to the forge.

mod preview;
mod replan;
mod report;
mod repositories;
mod sync;

pub use repositories::RepositoryInput;
