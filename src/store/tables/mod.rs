//! The queries, one file for each group of tables. Methods are named noun first.

mod access;
mod audit;
mod claims;
mod cluster_pairs;
mod commit_checks;
mod history;
mod installation;
mod jobs;
mod known_readers;
mod plans;
mod registry;
mod rollouts;
mod submissions;
mod workspaces;

pub use audit::AuditFilter;
pub use history::{AppliedAt, Moment, path_hash};
pub(super) use installation::MARK_AS_BACKUP;
pub use jobs::Lease;
pub use plans::{OpenPlan, PlanFilter};
pub use registry::Registered;
