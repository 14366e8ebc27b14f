//! The rules of a workspace and its plans. Nothing here does I/O or knows the time.
//!
//! The service locks a workspace, and hands it over as an [`Edit`]. A command changes the edit, and records what has
//! happened. [`conclude`] then works out what follows, and the service carries that out in the same transaction.
//!
//! The types that serialize are a stored format. Once released, a field is never renamed or given a new meaning, and
//! a new one has `#[serde(default)]`.

mod access;
pub mod after;
pub mod apply;
pub mod automatic_revert;
mod blob;
pub mod blockers;
pub mod checks;
pub mod conducting;
mod consequences;
pub mod desired;
mod diagnostics;
pub mod drift;
mod edit;
pub mod evidence;
pub mod failed_upstream;
pub mod gates;
pub mod health;
pub mod identity;
mod ids;
pub mod instances;
mod job;
mod journal;
pub mod judgment;
mod kind;
mod lifecycle;
pub mod lock;
pub mod order;
mod orders;
mod plan;
pub mod planning;
pub mod policy;
pub mod promotion;
mod reach;
mod refusal;
pub mod removal;
mod reverted;
pub mod review;
pub mod rollout;
mod secret;
pub mod sets;
mod settings;
pub mod source;
mod standing;
#[cfg(test)]
mod tests;
pub mod trust;
pub mod upgrade;
pub mod verification;
pub mod verify;
pub mod window;
mod workspace;

pub use access::{Actor, Grant, Permission, SYSTEM};
pub use blob::{Blob, Digest};
pub use consequences::{Effect, conclude};
pub use edit::{Edit, Event};
pub use ids::{PlanId, RolloutId, TokenId, WorkspaceId};
pub use job::{Announcement, Job, Lane, Topic};
pub use journal::{Batch, Journal};
pub use kind::{Goal, Kind};
pub use orders::Orders;
pub use plan::{Approval, Caution, Commit, Inputs, Outcome, Plan, Summary, Trouble, Variable, Variables};
pub use refusal::Refusal;
pub use reverted::Reverted;
pub use secret::Secret;
pub use settings::{Notification, Settings, SettingsPatch, Source};
pub use standing::Standing;
pub use workspace::{
    Applied, ConfigVersion, Drift, DriftPlans, Freeze, LastApply, ModuleCommit, Preview, RunningApply, SourceStatus,
    Workspace,
};
